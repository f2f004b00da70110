"""What a batch job tells of itself, and the work that it saves without changing an answer."""

from helpers import leaf, loop

from treadle.engine.batch.accuracy import interval
from treadle.serving import arguments, summaries
from treadle.testing import last_turn

MOOD = {"task": "Good or bad?", "returns": ["good", "bad"]}


def mood(prompt):
    return "bad" if "awful" in last_turn(prompt) else "good"


def test_accuracy_comes_with_its_interval_a_confusion_table_and_the_worst_rows(scripted, tmp_path):
    known = {"fine": "Good", "awful": "bad", "poor": "bad", "new": None}
    rows = [{"text": text, "gold": gold} for text, gold in known.items()]
    summary = scripted(answers=mood).batch(rows, tmp_path / "out.csv", **MOOD, expected="gold")
    assert (summary.compared, summary.interval) == (3, interval(2, 3)) and interval(81, 100) == (0.7222, 0.8749)
    assert summary.fields["answer"].confusion == {"bad": {"bad": 1, "good": 1}, "good": {"good": 1}}
    text = "\n".join(summaries.lines(summary))
    assert "accuracy 66.7% on 3 rows" in text and "line 3: answer is good at 1.00, expected bad" in text


def test_each_field_is_scored_against_its_own_column(scripted, tmp_path):
    fields = {"mood": {"enum": ["good", "bad"]}, "stars": {"type": "integer"}}
    job = {"task": "Rate it.", "returns": {"type": "object", "properties": fields, "required": list(fields)}}
    rows = [{"text": "fine", "mood": "good", "stars": 5}, {"text": "so so", "mood": "good", "stars": 3}]
    runtime = scripted(answers=lambda prompt: {"mood": "good", "stars": 5})
    summary = runtime.batch(rows, tmp_path / "out.csv", **job, expected=["mood", "stars"])
    assert {name: score.accuracy for name, score in summary.fields.items()} == {"mood": 1.0, "stars": 0.5}
    assert summary.accuracy == 0.5 and last_turn(runtime.engine.prompts[0]).startswith("Text: fine\n")


def test_a_labelled_file_gives_examples_as_it_is_and_none_is_scored_against_itself(scripted, tmp_path):
    (file := tmp_path / "known.csv").write_text("id,gold,text,site\n1,good,fine,a\n2,bad,awful,b\n3,,new,a\n")
    labels = arguments.labels(None, [f"mood={file}"], {}, ["text"], ["gold"])
    assert labels["mood"]["examples"] == [{"input": "fine", "answer": "good"}, {"input": "awful", "answer": "bad"}]
    job = {"task": "Which?", "labels": labels, "columns": ["text"], "expected": "gold"}
    summary = scripted(answers=mood).batch(file, tmp_path / "out.csv", **job)
    assert (summary.accuracy, summary.examples) == (None, 2) and "not scored" in "\n".join(summaries.lines(summary))


def test_the_first_rows_estimate_the_whole_job(scripted, tmp_path):
    rows, runtime = [f"row {n}" for n in range(100, 140)], scripted(answers=mood, concurrency=1)
    estimate = runtime.batch(rows, tmp_path / "out.csv", **MOOD, first=8).estimate
    usages = [result.usage for result in scripted(answers=mood, concurrency=1).batch(rows, **MOOD)]
    tokens = sum(usage.prompt_tokens - usage.cached_tokens + usage.decoded_tokens for usage in usages)
    assert estimate.rows == 40 and 0.9 < estimate.tokens / tokens < 1.1


def test_identical_rows_and_identical_leaves_are_asked_once(scripted):
    texts, runtime = ["fine", "awful"] * 20, scripted(answers=mood)
    assert [result.answer for result in runtime.batch(texts, **MOOD)] == ["good", "bad"] * 20
    result = runtime.run(program=[loop("xs", leaf("Which?", returns=["good", "bad"]))], inputs={"xs": texts})
    assert result.answer == ["good", "bad"] * 20 and len(runtime.engine.prompts) == 4


def test_columns_whose_values_repeat_come_first(scripted):
    runtime = scripted(answers=mood)
    runtime.batch([{"text": f"t{n}", "shop": n % 2, "site": "yelp"} for n in range(4)], **MOOD)
    assert 'Text: {"site": "yelp", "shop": 0, "text": "t0"}' in runtime.engine.prompts[0]
