import json
import re
from dataclasses import replace

import pytest
from helpers import call, treadle

from treadle import UsageError
from treadle.engine.batch.tuning.cases import MOST_SCORED, Case, folds_of
from treadle.engine.batch.tuning.recipes import Outcome, keywords, thresholds
from treadle.engine.batch.tuning.search import wins
from treadle.serving import summaries
from treadle.testing import ScriptedEngine, last_turn

TEAMS = {"refund": "billing", "parcel": "shipping"}
ROWS = [{"id": n, "text": f"{word} <{n}>", "team": team} for n, (word, team) in enumerate([*TEAMS.items()] * 9)]
JOB = {"task": "Which team?", "expected": "team"}


def team(prompt):
    return "shipping" if "parcel <" in last_turn(prompt) else "billing"


def learns_from_examples(prompt):
    return team(prompt) if len(re.findall(r"<\d+>", prompt)) > 1 else "billing"


def test_examples_that_win_on_rows_held_out_become_a_program_for_batch_run_and_routines(scripted, tmp_path):
    runtime, heard = scripted(answers=learns_from_examples), []
    tuned = runtime.tune(ROWS, file := tmp_path / "team.json", **JOB, on_trial=heard.append)
    assert [(trial.change, trial.accuracy) for trial in heard if trial.kept] == [("untuned", 0.5), ("10 examples", 1.0)]
    assert summaries.trial_line(tuned.best).endswith("9 rows gained, 0 lost: kept")
    assert summaries.tuned_line(tuned).endswith("from 50.0% to 100.0%")
    assert len(runtime.engine.prompts) <= 5 * len(ROWS) and json.loads(file.read_text()) == tuned.program
    for prompt in runtime.engine.prompts:
        assert len(ids := re.findall(r"<\d+>", prompt)) == len(set(ids)), "a row was its own example"
    summary = runtime.batch(ROWS, tmp_path / "out.csv", program=file, expected="team")
    assert (summary.accuracy, summary.compared, summary.examples) == (1.0, 8, 10)
    assert runtime.run(program=file, inputs={"text": "parcel <99>"}).answer == "shipping"
    granted = scripted(answers=learns_from_examples, routines=file)
    assert granted.run(program=[call("team", text="parcel <99>")]).answer == "shipping"
    with pytest.raises(UsageError, match="already exists"):
        runtime.tune(ROWS, file, **JOB)


@pytest.mark.parametrize("more", [{}, {"Unit price": 2}], ids=["one column", "two columns"])
def test_with_no_win_the_program_asks_what_the_untuned_job_asks(scripted, more):
    rows, runtime = [more | row for row in ROWS[:12]], scripted(answers=team)
    tuned = runtime.tune(rows, **JOB)
    assert "no change won" in summaries.tuned_line(tuned)
    runtime.batch(rows[:1], program=tuned.program, expected="team")
    runtime.batch(rows[:1], **JOB, returns=["billing", "shipping"])
    assert runtime.engine.prompts[-1] == runtime.engine.prompts[-2]


def test_typical_words_are_added_to_the_users_descriptions(scripted):
    runtime = scripted(answers=lambda prompt: team(prompt) if "Typical words: parcel" in prompt else "billing")
    tuned = runtime.tune(ROWS[:12], **JOB, labels={"labels": {"billing": "Money.", "shipping": "", "other": ""}})
    [leaf] = tuned.program["instructions"]
    assert leaf["descriptions"] == {"billing": "Money. Typical words: refund.", "shipping": "Typical words: parcel."}
    assert "examples" not in leaf and leaf["returns"] == ["billing", "shipping", "other"]


def test_a_label_that_the_model_leans_to_gets_a_threshold(scripted):
    class Leaning(ScriptedEngine):
        """Always prefers billing, but only just for a parcel."""

        async def generate(self, request):
            vocabulary = self.chat.vocabulary
            is_parcel = "parcel" in last_turn(vocabulary.decode(request.prompt))
            async for chunk in super().generate(request):
                odds = dict.fromkeys(request.allowed or (), -0.5 if is_parcel else -5.0)
                yield replace(chunk, logprobs=odds | {chunk.tokens[0]: 0.0})

    runtime = scripted(engine=Leaning(answers=lambda prompt: "billing"))
    tuned = runtime.tune(ROWS[:12], **JOB)
    assert (tuned.best.change, tuned.best.accuracy) == ("thresholds against label bias", 1.0)
    results = runtime.batch(["a parcel", "a refund"], program=tuned.program)
    assert [result.answer for result in results] == ["shipping", "billing"]


def test_thresholds_need_more_than_one_mistake_and_spare_right_answers():
    seen = [("a", 0.4, False), ("a", 0.5, False), ("a", 0.7, True), ("a", 0.8, False), ("b", 0.3, False)]
    seen += [("c", 0.6, False), ("c", 0.6, False), ("c", 0.6, True), (None, None, False)]
    assert thresholds(Outcome(*entry) for entry in seen) == {"a": 0.6}
    assert [wins(*counts) for counts in ((0, 0), (1, 0), (2, 0), (12, 10), (20, 10))] == [0, 0, 1, 0, 1]


def test_a_large_file_is_scored_on_a_part_and_keywords_are_a_labels_own():
    cases = [Case({"text": f"the {'ab'[n % 2] * 3} {n}"}, "ab"[n % 2]) for n in range(1000)]
    folds = folds_of(cases)
    assert sum(len(fold.held_out) for fold in folds) == MOST_SCORED
    assert all(len({case.text for case in [*fold.training, *fold.held_out]}) == 1000 for fold in folds)
    assert keywords(cases) == {"a": ["aaa"], "b": ["bbb"]}


@pytest.mark.parametrize(
    ("rows", "options", "problem"),
    [
        (ROWS[:5] * 5, {}, "needs 12 different rows"),
        (ROWS, {"expected": "gold"}, "no column 'gold'"),
        (ROWS, {"columns": ["team"]}, "holds the known answers"),
        (ROWS, {"labels": ["Billing", "sales"]}, 'line 2 has "shipping"'),
        (ROWS, {"labels": "billing"}, "labels are not valid"),
        ([*ROWS, 7], {}, "line 19 is neither"),
        (ROWS, {"output": "team.csv"}, "must be a .json file"),
        (ROWS, {"output": "no/such/team.json"}, "folder is missing"),
    ],
)
def test_mistakes_are_refused_before_the_model_is_asked(scripted, rows, options, problem):
    with pytest.raises(UsageError, match=problem):
        (runtime := scripted()).tune(rows, **JOB | options)
    assert not runtime.engine.prompts


def test_the_command_reads_the_file_before_it_starts_a_model(tmp_path):
    (rows := tmp_path / "rows.csv").write_text("text,team\nrefund,sales\n")
    done = treadle("tune", rows, "--task", "Which?", "--expected", "team", "--labels", "a,b", "-o", tmp_path / "t.json")
    assert done.returncode == 2 and 'line 2 has "sales"' in done.stderr
