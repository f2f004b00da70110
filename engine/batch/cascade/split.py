"""Splits a job's rows between the classifier and the model."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from treadle.engine.batch.cascade import bound
from treadle.engine.batch.cascade.classifier import Guesses
from treadle.engine.batch.cascade.learning import FEW, ROUND, Learner, is_hopeless
from treadle.engine.core.threads import in_thread

_POOL, _CHUNK = 30_000, 10_000
"""The most rows that training picks from, and the rows that are scored at a time."""
_TOLERABLE_LOSS = 0.2


class Rows(Protocol):
    """The rows that the classifier might answer, by their index."""

    count: int

    def texts(self) -> Iterator[str]: ...

    def hold(self, indexes: NDArray[np.intp]) -> list[str]:
        """Keeps these rows at hand for `ask`, and gives their texts."""

    async def ask(self, indexes: NDArray[np.intp]) -> NDArray[np.intp]:
        """The index of the model's label for each of these rows, or -1 where it gave none."""


class Split(NamedTuple):
    labels: NDArray[np.intp]
    """The classifier's label for each row, or -1 where the model answers."""
    trained: int
    sampled: int
    at_risk: list[int]
    """The labels that the classifier may be missing, since they are rare or the sample shows that."""


async def split(rows: Rows, hints: Sequence[tuple[str, int]], budget: int, seed: int) -> Split:
    """With 95% confidence, at most `budget` of the classifier's labels are not what the model would give."""
    random = np.random.default_rng(seed)
    learner, trained = await train(rows, hints, budget, random)
    guesses, contents = await in_thread(guess, rows, learner)
    # A copy of a row that the model has answered costs nothing there.
    is_open = (learner.given[guesses.labels] >= FEW) & ~np.isin(contents, contents[trained])
    ranked = np.flatnonzero(is_open)[np.argsort(-guesses.margins[is_open], kind="stable")]
    labels = np.full(rows.count, -1)
    if len(ranked) <= budget or is_hopeless(learner.risks(guesses.margins[ranked])):
        return Split(labels, len(trained), 0, [])
    places = random.permutation(len(ranked))[: bound.sample_size(len(ranked), budget)]
    await in_thread(rows.hold, sample := ranked[places])
    answers = await rows.ask(sample)
    disagrees = answers != guesses.labels[sample]
    kept = ranked[: (end := bound.certified(len(ranked), places, disagrees, budget))]
    labels[kept] = guesses.labels[kept]
    labels[np.isin(contents, contents[sample])] = -1
    count = len(learner.given)
    missed = np.bincount(answers[disagrees & (places < end) & (answers >= 0)], minlength=count)
    lost = missed * (len(ranked) / len(sample) - 1)
    found = learner.given + np.bincount(guesses.labels[~np.isin(np.arange(rows.count), trained)], minlength=count)
    is_at_risk = (learner.given < FEW) | (lost > _TOLERABLE_LOSS * (found + lost))
    return Split(labels, len(trained), len(sample), np.flatnonzero(is_at_risk).tolist() if end else [])


async def train(
    rows: Rows, hints: Sequence[tuple[str, int]], budget: int, random: np.random.Generator
) -> tuple[Learner, NDArray[np.intp]]:
    """The trained learner, and the rows that the model was asked for it."""
    pool = random.permutation(rows.count)[:_POOL]
    texts, asked = await in_thread(rows.hold, pool), [np.arange(min(ROUND, len(pool)))]
    sampled = bound.sample_size(rows.count, budget)
    allowed = max(bound.tolerated(rows.count, sampled, budget) + 1, 0.5) / sampled
    making = asyncio.ensure_future(in_thread(Learner, texts, hints, allowed, int(random.integers(2**32))))
    try:
        while len(asked[-1]):
            answers = await rows.ask(pool[asked[-1]])
            asked.append(await in_thread((await making).learn, asked[-1], answers))
    finally:
        making.cancel()
    return await making, pool[np.concatenate(asked)]


def guess(rows: Rows, learner: Learner) -> tuple[Guesses, NDArray[np.int64]]:
    """The classifier's guess for every row, and a hash of each row's text."""
    texts, parts = rows.texts(), []
    while chunk := list(islice(texts, _CHUNK)):
        parts.append((*Guesses.of(learner.classifier.scores(learner.features.of(chunk))), list(map(hash, chunk))))
    labels, margins, contents = map(np.concatenate, zip(*parts, strict=True))
    return Guesses(labels, margins), contents
