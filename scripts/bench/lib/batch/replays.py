"""Replays a job with --agreement over saved answers, with no model, beside the `bargain` package."""

import time
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.engine.batch.cascade.bound import CONFIDENCE, budget_of
from treadle.engine.batch.cascade.split import Ranking, decide, rank

Indexes = NDArray[np.intp]


class SavedRows:
    """Rows whose answers are known, for the cascade to ask."""

    def __init__(self, texts: Sequence[str], answers: Indexes) -> None:
        self._texts, self.answers, self.count = texts, answers, len(texts)

    def texts(self) -> Iterator[str]:
        return iter(self._texts)

    def hold(self, indexes: Indexes) -> list[str]:
        return [self._texts[index] for index in indexes]

    async def ask(self, indexes: Indexes) -> Indexes:
        return self.answers[indexes]


def with_bargain(rows: SavedRows, ranking: Ranking, budget: int, seed: int) -> Indexes:
    """The label that BARGAIN_A leaves to the same classifier for each row, or -1. It has the same budget of errors."""
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    order, labels = ranking.order, np.full(rows.count, -1)

    class Classifier(Proxy):
        def get_preds_and_scores(self, indexes: Any, records: Any) -> Any:
            return ranking.guesses.labels[records], ranking.guesses.margins[records]

    class Model(Oracle):
        def get_pred(self, records: Any, indexes: Any = None) -> Any:
            return rows.answers[records]

        def is_answer_correct(self, indexes: Any, records: Any, guessed: Any) -> Any:
            return rows.answers[records] == guessed

    if len(order):
        peer = BARGAIN_A(Classifier(), Model(), 1 - budget / len(order), 1 - CONFIDENCE, verbose=False, seed=seed)
        kept = order[~np.array(peer.process(order, return_oracle_usage=True)[1])]
        labels[kept] = ranking.guesses.labels[kept]
    return labels


async def replay(
    rows: SavedRows, hints: Sequence[tuple[str, int]], target: float, trainings: int, samples: int, peers: int
) -> dict[str, Any]:
    """Trains some classifiers, and draws many samples for each: the guarantee must hold whatever the classifier is."""
    budget, ours, theirs, seconds = budget_of(target, rows.count), [], [], 0.0
    for seed in range(trainings):
        random, began = np.random.default_rng(seed), time.process_time()
        ranking = await rank(rows, hints, budget, random)
        seconds += time.process_time() - began
        ours += [(await decide(rows, ranking, budget, random)).labels for _ in range(samples)]
        theirs += [with_bargain(rows, ranking, budget, seed * peers + n) for n in range(peers)]

    def figures(name: str, replays: list[Indexes]) -> dict[str, Any]:
        wrong = [int(((labels >= 0) & (labels != rows.answers)).sum()) for labels in replays]
        return {
            f"{name}rows_to_model": round(fmean((labels < 0).sum() for labels in replays)),
            f"{name}agreement_percent": 100 * (1 - fmean(wrong) / rows.count),
            f"{name}below_bound": f"{sum(count > budget for count in wrong)} of {len(wrong)}",
        }

    found = {"rows": rows.count, **figures("", ours), "training_cpu_seconds": seconds / trainings}
    return found | (figures("bargain_", theirs) if theirs else {})
