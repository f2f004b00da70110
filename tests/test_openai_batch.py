"""OpenAI's Batch files."""

import json

import pytest
from openai.types.chat import ChatCompletion

from treadle import BackendError, UsageError
from treadle.testing import last_turn

NOW = {"type": "function", "function": {"name": "now"}}


def line(name, text, url="/v1/chat/completions", **body):
    body = {"model": "org/model", "messages": [{"role": "user", "content": text}], **body}
    return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body})


@pytest.fixture
def job(tmp_path):
    def run(runtime, lines, output="out.jsonl", **options):
        (source := tmp_path / "in.jsonl").write_text("\n".join(lines))
        summary = runtime.batch(source, tmp_path / output, **options)
        return summary, [json.loads(text) for text in (tmp_path / output).read_text().splitlines()]

    return run


def message(row):
    return ChatCompletion.model_validate(row["response"]["body"]).choices[0].message


def test_each_line_gets_a_response_or_an_error(scripted, job):
    runtime = scripted(answers={"text": "Hello", "json": {"a": 1}})
    lines = [
        line("a", "text", temperature=0.7),
        line("b", "json", response_format={"type": "json_object"}),
        line("c", "call", tools=[NOW], tool_choice="required"),
        line("a", "text"),
        line("d", "text", url="/v1/embeddings"),
        line("e", "text", n=2),
        "{broken",
    ]
    summary, rows = job(runtime, lines)
    assert summary.statuses == {"done": 3, "failed": 4}
    assert [row["custom_id"] for row in rows] == ["a", "b", "c", "a", "d", "e", None]
    assert [message(row).content for row in rows[:3]] == ["Hello", '{"a": 1}', None]
    assert message(rows[2]).tool_calls[0].function.name == "now"
    completion = rows[2]["response"]["body"]
    stored = runtime.store.result(completion["id"])
    assert stored.tool_calls[0].name == "now" and stored.turn_tokens[0] == completion["usage"]["prompt_tokens"]
    for row, problem in zip(rows[3:], ("already used", "/v1/chat/completions", "`n`", "line 7"), strict=True):
        assert row["response"] is None and problem in row["error"]["message"]
    with pytest.raises(UsageError, match=r"must be a \.jsonl file"):
        job(runtime, lines, "out.csv")


@pytest.mark.parametrize("stored", [True, False])
def test_a_stopped_job_goes_on_and_failed_lines_can_be_mended(scripted, job, stored):
    asked = []

    def answer(prompt):
        asked.append(last_turn(prompt))
        if asked == ["one", "two"]:
            raise BackendError("the engine died")
        return asked[-1].upper()

    runtime = scripted(answers=answer, concurrency=1)
    lines = [line("a", "one"), line("b", "two"), line("c", "three", n=2)]
    with pytest.raises(BackendError):
        job(runtime, lines, store=stored)
    summary, before = job(runtime, lines, store=stored)
    assert (summary.earlier, summary.statuses) == (1, {"done": 2, "failed": 1})
    _, rows = job(runtime, [*lines[:2], line("c", "three")], store=stored, retry_failed=True)
    assert [message(row).content for row in rows] == ["ONE", "TWO", "THREE"] and rows[:2] == before[:2]
    assert asked == ["one", "two", "two", "three"]
