import csv
import random
from collections import Counter

import numpy as np
import pytest
from helpers import leaf
from lib.batch.replays import SavedRows

from treadle import BackendError, UsageError
from treadle.engine.batch.cascade import bound
from treadle.engine.batch.cascade.split import split
from treadle.serving import summaries
from treadle.testing import last_turn

JOB = {"task": "Good or bad?", "returns": ["good", "bad"], "agreement": 0.9}
TEXTS = [f"{word} box {n}" for word in ("awful", "fine") for n in range(550)]


def mood(prompt):
    return "bad" if "awful" in last_turn(prompt) else "good"


@pytest.mark.parametrize("wrong", [range(0, 2000, 8), range(101), range(1890, 2000), range(900, 1200)])
def test_the_bound_fails_in_at_most_one_sample_of_twenty(wrong):
    rows, budget, chance, failures = 2000, 100, np.random.default_rng(0), 0
    disagrees = np.isin(np.arange(rows), wrong)
    for _ in range(400):
        places = chance.permutation(rows)[: bound.sample_size(rows, budget)]
        end = bound.certified(rows, places, disagrees[places], budget)
        failures += np.delete(disagrees, places)[: end - (places < end).sum()].sum() > budget
    assert failures <= 28  # 20, and two standard deviations


def test_a_clean_sample_certifies_every_row_and_a_tiny_one_none():
    assert bound.certified(2000, np.arange(300), np.zeros(300, bool), 100) == 2000
    assert bound.certified(2000, np.arange(5), np.zeros(5, bool), 100) == 0


def test_a_stopped_job_on_sorted_rows_goes_on_and_says_who_answered(scripted, tmp_path):
    asked, out = Counter(), tmp_path / "out.csv"

    def model(prompt):
        asked[last_turn(prompt)] += 1
        if asked.total() == 300:
            raise BackendError("the engine died")
        return mood(prompt)

    with pytest.raises(BackendError):
        scripted(answers=model, concurrency=4).batch(TEXTS, out, **JOB)
    summary = (runtime := scripted(answers=model)).batch(TEXTS, out, **JOB)
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [(row["text"], row["answer"]) for row in rows] == [(text, mood(text)) for text in TEXTS]
    found = summary.agreement
    assert Counter(row["answered_by"] for row in rows) == {"model": len(asked), "classifier": found.classifier_rows}
    assert found.classifier_rows > 300 and found.bound >= 0.9 and asked.total() - len(asked) <= 5
    assert "with 95% confidence, at least 90.0%" in "\n".join(summaries.lines(summary))
    assert runtime.batch(TEXTS, out, **JOB).agreement == found
    with pytest.raises(UsageError, match=r"begun with --agreement 0\.9"):
        runtime.batch(TEXTS, out, **JOB | {"agreement": 0.99})


def test_a_program_that_gives_a_label_can_have_a_classifier_too(scripted):
    program = {"instructions": [leaf("Which?", ["text"], JOB["returns"])], "returns": JOB["returns"]}
    results = scripted(answers=mood).batch(iter(TEXTS), program=program, agreement=0.9)
    assert [result.answer for result in results] == list(map(mood, TEXTS))
    assert {result.answered_by for result in results} == {"model", "classifier"}


async def test_answers_that_cannot_be_learned_stay_within_the_budget():
    answers = np.random.default_rng(0).integers(4, size=1500)
    found = await split(
        SavedRows([f"row {n}" for n in range(1500)], answers), list(zip("abcd", range(4), strict=True)), 15, 0
    )
    assert ((found.labels >= 0) & (found.labels != answers)).sum() <= 15


async def test_a_rare_label_goes_to_the_model_and_is_named():
    chance = random.Random(0)
    answers = np.array([2] * 4 + [chance.randrange(2) for _ in range(2000)])
    texts = [f"{['awful', 'fine', 'fine but fraud'][label]} box {n}" for n, label in enumerate(answers)]
    found = await split(SavedRows(texts, answers), [("bad", 0), ("good", 1), ("fraud", 2)], 100, 0)
    assert list(found.labels[:4]) == [-1] * 4 and found.at_risk == [2] and (found.labels >= 0).sum() > 1000


def test_a_small_job_is_left_to_the_model_and_other_jobs_are_refused(scripted, tmp_path):
    runtime = scripted(answers=mood)
    summary = runtime.batch(TEXTS[:3], tmp_path / "out.jsonl", **JOB)
    assert (summary.agreement.bound, summary.agreement.model_rows) == (1.0, 3)
    for wrong in ({"returns": "text"}, {"agreement": 95}, {"plan": True}, {"evidence": True}, {"mode": "reason"}):
        with pytest.raises(UsageError, match="--agreement is"):
            runtime.batch(TEXTS, **JOB | wrong)
