"""Trains the classifier in rounds, on the rows that it is least sure of, which the model would get anyway.

Its estimates decide only how long it trains. The guarantee does not rest on them.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from treadle.engine.batch.cascade.classifier import Classifier, Features, Guesses

FEW = 10
"""The classifier gives no label that the model has given fewer times."""
ROUND = 256
_RANDOM_SHARE, _GROWTH, _WORTH_A_ROUND, _MOST_RISK = 0.2, 0.25, 0.75, 0.4
_RARE_SHARE, _HUNTED, _LAST_HUNTS, _PATIENCE = 0.005, 12, 8, 6 * ROUND
_PRIOR = ([0.0, 0.0, 3.0], [True, False, False])
"""Margins and outcomes that keep the estimate of the risk defined, whatever was seen."""


def is_hopeless(risks: NDArray[np.float64]) -> bool:
    """Whether the classifier does little better than guess, on nearly all rows."""
    return bool(np.mean(risks > _MOST_RISK) > 0.9)


class Learner:
    """Learns from rows in a random order. `hints` are texts with known labels, at least one for each label."""

    def __init__(self, texts: Sequence[str], hints: Sequence[tuple[str, int]], allowed: float, seed: int) -> None:
        self.features = Features([*texts, *(text for text, _ in hints)])
        self._size, self._allowed, self._random = len(texts), allowed, np.random.default_rng(seed)
        self._labels = np.array([*[-1] * len(texts), *(label for _, label in hints)])
        self._count = int(self._labels.max()) + 1
        self._open = np.arange(len(self._labels)) < len(texts)
        self._seen: list[tuple[NDArray[np.float64], NDArray[np.bool_]]] = []
        self._guesses: Guesses | None = None
        self._hunted: dict[int, NDArray[np.intp]] = {}
        self._last_hunts = 0

    def learn(self, rows: NDArray[np.intp], answers: NDArray[np.intp]) -> NDArray[np.intp]:
        """Takes the model's answers, with -1 for none. Gives the rows to ask next, or none when it has finished."""
        if self._guesses:
            self._seen.append((self._guesses.margins[rows], self._guesses.labels[rows] != answers))
        margins, wrong = map(np.concatenate, zip(_PRIOR, *self._seen[-2:], strict=True))
        self._risk = LogisticRegression(alpha=0.01).fit(margins[:, None], wrong)
        self._labels[rows], self._open[rows] = answers, False
        known = self._labels >= 0
        self.given = np.bincount(self._labels[: self._size][known[: self._size]], minlength=self._count)
        """How often the model has given each label."""
        self.classifier = Classifier(self.features.known[known], self._labels[known], self._count)
        scores = self.classifier.scores(self.features.known)
        self._guesses = guesses = Guesses.of(scores)
        left = np.flatnonzero(self._open)
        if not len(left):
            return left
        unsure = self._unsure(left[np.argsort(guesses.margins[left], kind="stable")], guesses)
        self._last_hunts += not len(unsure)
        if self._last_hunts > _LAST_HUNTS:
            return unsure
        return np.unique(np.concatenate([unsure, *self._hunt(left, scores, guesses, bool(len(unsure)))]))

    def risks(self, margins: NDArray[np.float64]) -> NDArray[np.float64]:
        """The estimated chance of a disagreement at each margin."""
        return np.asarray(self._risk.predict_proba(margins[:, None])[:, 1])

    def _unsure(self, ranked: NDArray[np.intp], guesses: Guesses) -> NDArray[np.intp]:
        """The next round: the least sure rows, and some at random to show the risk of the others."""
        asked, risks = self._size - len(ranked), self.risks(guesses.margins[ranked])
        needed = int((np.cumsum(risks[::-1]) > self._allowed * self._size).sum())
        is_enough = needed < max(ROUND, asked * _GROWTH) * _WORTH_A_ROUND or asked > self._size / 2
        if self._seen and (self._last_hunts or is_enough or (asked >= _PATIENCE and is_hopeless(risks))):
            return ranked[:0]
        size = max(ROUND, min(int(asked * _GROWTH), needed // 2))
        drawn = self._random.permutation(ranked)[: int(ROUND * _RANDOM_SHARE)]
        return np.concatenate([ranked[: size - len(drawn)], drawn])

    def _hunt(
        self, left: NDArray[np.intp], scores: NDArray[np.float64], guesses: Guesses, goes_on: bool
    ) -> list[NDArray[np.intp]]:
        """For each rare label, the rows that are most like it and would be lost. It goes on while it finds some."""
        sizes = self.given + np.bincount(guesses.labels[left], minlength=self._count)
        hunted = {}
        for label in map(int, np.flatnonzero((sizes < _RARE_SHARE * self._size) | (self.given < FEW))):
            last = self._hunted.get(label)
            if last is None or label in self._labels[last] or (goes_on and self.given[label] < FEW):
                others = left if self.given[label] < FEW else left[guesses.labels[left] != label]
                hunted[label] = others[np.argsort(-scores[others, label], kind="stable")]
        each = max(min(_HUNTED, ROUND // max(len(hunted), 1)), 1)
        self._hunted |= (hunted := {label: rows[:each] for label, rows in hunted.items()})
        return list(hunted.values())
