"""Search, scans, long material, sources and "not found"."""

import re

import pytest
from helpers import leaf, loop, read, ret, write

from treadle import UsageError
from treadle.engine import events
from treadle.testing import last_turn

CONTEXT = 2048
FACT = "The vault code is 4417."


def haystack(paragraphs, facts):
    lines = [f"Entry {n} records an ordinary day at the mill, with flour and rain." for n in range(paragraphs)]
    for index, fact in facts.items():
        lines[index] = fact
    return "\n\n".join(lines)


def reader(prompt):
    """Answers like a model that reads well."""
    turn = last_turn(prompt)
    found = re.search(r"The vault code is (\d+)\.", turn)
    return found and (found[0] if "Copy the sentence" in turn else found[1])


def ask(find):
    return [read("log", find=find, into="found"), leaf("What opens the safe?", ["found"])]


def test_search_ranks_passages_and_the_answer_carries_its_source(scripted):
    runtime = scripted(answers=reader)
    result = runtime.run(program=ask("codes for vaults"), inputs={"log": haystack(3000, {2000: FACT})})
    assert (result.answer, len(runtime.engine.prompts)) == ("4417", 1)
    assert [source.model_dump() for source in result.sources] == [{"input": "log", "place": "line 4001", "quote": FACT}]


def test_a_source_is_found_across_a_line_break_and_never_for_an_invented_answer(scripted):
    runtime, inputs = (
        scripted(answers=["14 euros a metre", "John Smith"]),
        {"t": "Hello. Storage costs 14 euros\na metre."},
    )
    assert runtime.run(program=[leaf("Storage?", ["t"])], inputs=inputs).sources[0].quote.startswith("Storage costs")
    assert runtime.run(program=[leaf("Who runs storage?", ["t"])], inputs=inputs).sources == []


def test_search_works_on_chinese(scripted):
    documents = [
        {"name": "天气", "text": "今天北京下雨，明天转晴。"},
        {"name": "售后", "text": "商品的退款期限是三十天。"},
    ]
    result = scripted().run(program=[read("docs", find="退款期限是多久？")], inputs={"docs": documents})
    assert result.answer == [{"place": "售后", "text": "商品的退款期限是三十天。"}]


@pytest.mark.parametrize("find", ["safe combination", "ordinary flour"], ids=["no match", "wrong matches"])
def test_an_input_100_times_the_context_is_scanned_when_search_misses(scripted, find):
    runtime, text, seen = scripted(answers=reader, context=CONTEXT), haystack(6000, {5000: FACT}), []
    assert len(runtime.engine.chat.vocabulary.encode(text)) > 100 * CONTEXT
    result = runtime.run(program=ask(find), inputs={"log": text}, on_event=seen.append)
    assert (result.answer, result.sources[0].place) == ("4417", "line 10001")
    assert max(len(event.prompt) for event in seen if isinstance(event, events.Decoded)) < CONTEXT
    assert len(set(re.findall(r"Entry (\d+) records", "".join(runtime.engine.prompts)))) == 5999


def test_a_scan_keeps_only_what_the_text_really_says(scripted):
    runtime = scripted(answers=lambda prompt: "The safe opens with a silver key.")
    assert runtime.run(program=ask("safe combination"), inputs={"log": haystack(50, {})}).not_found


@pytest.mark.parametrize("returns", [int, str, ["a", "b"]])
def test_a_question_that_the_input_does_not_answer_is_not_found(scripted, returns):
    steps = [read("log", find="flour"), leaf("What opens the safe?", ["passages"]), ret("answer")]
    result = scripted(steps, reader).run("What opens the safe?", inputs={"log": haystack(200, {})}, returns=returns)
    assert (result.status, result.answer, result.not_found, result.sources) == ("done", None, True, [])


@pytest.mark.parametrize(("text", "answer"), [("The mill is shut.", None), ("The default is null.", "null")])
def test_a_null_in_quotes_is_not_found_unless_the_text_has_the_word(scripted, tmp_path, text, answer):
    runtime = scripted(answers=["null"], store=tmp_path / "runs.db")
    result = runtime.run(program=[leaf("What is the default?", ["t"])], inputs={"t": text})
    assert (result.answer, result.not_found) == (answer, answer is None) and runtime.replay(result.id).same


def test_a_null_that_no_search_gave_is_a_type_error(scripted):
    assert scripted().run(program=[ret("None")], returns=int).status == "failed"


def test_a_leaf_over_a_long_text_is_split_and_merged_in_code(scripted):
    result = scripted(answers=reader, context=CONTEXT).run(
        program=[leaf("Code?", ["log"])], inputs={"log": haystack(6000, {77: FACT})}
    )
    assert (result.answer, result.sources[0].quote) == ("4417", FACT)
    runtime = scripted(answers=lambda prompt: re.findall(r"Entry (\d+)", last_turn(prompt)), context=CONTEXT)
    assert runtime.run(program=[leaf("Entries?", ["log"], "list")], inputs={"log": haystack(900, {})}).answer == list(
        map(str, range(900))
    )


def test_answers_from_many_chunks_are_reduced_recursively(scripted):
    def count(prompt):
        turn = last_turn(prompt)
        return turn.count("Entry") or sum(map(int, re.findall(r"^(?:Text: )?- (\d+)$", turn, re.MULTILINE)))

    seen = []
    program = [leaf("How many entries?", ["log"], "integer")]
    result = scripted(answers=count, context=1024).run(
        program=program, inputs={"log": haystack(6000, {})}, on_event=seen.append
    )
    assert result.answer == 6000
    assert [event.path for event in seen if isinstance(event, events.LoopStarted)][:2] == ["0", "0+"]


def test_a_loop_over_a_text_covers_it_and_reports_what_was_not_found(scripted):
    runtime, text = scripted(answers=reader, context=CONTEXT), haystack(200, {150: FACT})
    assert runtime.run(
        program=[loop("log", write("item"), "parts"), ret("''.join(parts) == log")], inputs={"log": text}
    ).answer
    result = runtime.run(program=[loop("log", leaf("Code?"))], inputs={"log": text})
    [report] = result.loops
    assert [result.answer[n] for n in range(report.items) if n not in report.not_found] == ["4417"]
    assert (result.skipped, result.not_found, result.sources[0].place) == ([], False, "line 301")


def test_pages(scripted):
    runtime, rows = scripted(), [{"n": n} for n in range(5)]
    assert runtime.run(program=[read("rows", page=2)], inputs={"rows": rows}).answer == [
        {"place": "row 5", "text": '{"n": 4}'}
    ]
    assert "only 2 pages" in runtime.run(program=[read("rows", page=3)], inputs={"rows": rows}).error
    assert (
        runtime.run(program=[read("pdf", find="b2")], inputs={"pdf": "a1\fb2"}).answer[0]["place"] == "page 2, line 1"
    )


def test_a_leaf_has_examples_descriptions_and_one_field(scripted):
    labels = {
        "team": {
            "labels": {"billing": "about money", "tech": ""},
            "examples": [{"input": "It crashed", "answer": "tech"}],
        }
    }
    steps = [loop("rows", leaf("Which team?", returns=["billing", "tech"]), field="text"), ret("results")]
    rows = [{"id": "secret-1", "answer": 0, "text": "Refund me"}, {"id": "secret-2", "answer": 0, "text": "It froze"}]
    runtime = scripted(steps, {"Refund": "billing", "froze": "tech"})
    result = runtime.run("Sort them", inputs={"rows": rows}, labels=labels)
    first, second = runtime.engine.prompts[1:3]
    assert "billing: about money" in first and "It crashed" in first and "secret" not in first
    assert first.partition("Refund me")[0] == second.partition("It froze")[0]
    assert result.loops[0].counts == {"billing": 1, "tech": 1}
    assert result.loops[0].table()[0] == {**rows[0], "treadle_answer": "billing", "probability": 1.0, "note": None}


@pytest.mark.parametrize(("task", "listed"), [("Is it formal or informal?", False), ("Is it informal?", True)])
def test_labels_are_listed_after_a_question_unless_it_names_them_all(scripted, task, listed):
    runtime = scripted(answers=["formal"])
    runtime.run(program=[leaf(task, ["t"], ["formal", "informal"])], inputs={"t": "Dear all"})
    assert ('"formal" or "informal"' in runtime.engine.prompts[0]) is listed


def test_declared_labels_are_the_only_ones_that_the_model_can_use(scripted):
    runtime = scripted([loop("rows", leaf("Which?", returns=["up", "down"])), ret("results")], ["in"])
    result = runtime.run("Sort", inputs={"rows": ["a"]}, labels={"t": ["in", "out"]})
    assert result.loops[0].counts == {"in": 1, "out": 0}


@pytest.fixture
def folder(tmp_path):
    (granted := tmp_path / "papers").mkdir()
    (granted / "deep").mkdir()
    (granted / "deep/vault.md").write_text(FACT)
    (granted / ".env").write_text("hidden treasure")
    (granted / "photo.png").write_bytes(b"\x89PNG\0")
    (tmp_path / "outside.txt").write_text("outside treasure")
    (granted / "link.txt").symlink_to(tmp_path / "outside.txt")
    (granted / "up").symlink_to(tmp_path)
    return granted


def test_a_granted_folder_is_searched_as_it_is_now(scripted, folder):
    runtime = scripted(
        [read("papers", find="vault"), leaf("Code?", ["passages"]), ret("answer")], reader, read=[folder]
    )
    assert [(source.input, source.place) for source in runtime.run("Code?").sources] == [("papers", "deep/vault.md")]
    (folder / "new.txt").write_text("fresh")
    assert runtime.run(program=[read("papers", file="./new.txt")]).answer == "fresh"
    assert "treasure" not in str(runtime.run(program=[read("papers", find="hidden outside treasure vault")]).answer)


@pytest.mark.parametrize(
    "file", ["../outside.txt", "deep/../../outside.txt", "link.txt", "up/outside.txt", ".env", None]
)
def test_nothing_outside_a_granted_folder_can_be_read(scripted, folder, file):
    result = scripted(read=[folder]).run(program=[read("papers", file=file or str(folder.parent / "outside.txt"))])
    assert result.status == "failed" and "has no file" in result.error


def test_a_folder_needs_a_grant(scripted):
    with pytest.raises(UsageError, match="papers is not a variable"):
        scripted().run(program=[read("papers", file="a.txt")])
