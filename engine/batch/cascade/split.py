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


class Ranking(NamedTuple):
    """What a trained classifier makes of all the rows."""

    guesses: Guesses
    order: NDArray[np.intp]
    """The rows that it may answer, from the one that it is surest of. There are none if it does little but guess."""
    trained: NDArray[np.intp]
    contents: NDArray[np.int64]
    """A hash of each row's text."""
    given: NDArray[np.intp]
    """How often the model gave each label in training."""


async def split(rows: Rows, hints: Sequence[tuple[str, int]], budget: int, seed: int) -> Split:
    """With 95% confidence, at most `budget` of the classifier's labels are not what the model would give."""
    random = np.random.default_rng(seed)
    return await decide(rows, await rank(rows, hints, budget, random), budget, random)


async def rank(rows: Rows, hints: Sequence[tuple[str, int]], budget: int, random: np.random.Generator) -> Ranking:
    learner, trained = await _train(rows, hints, budget, random)
    guesses, contents = await in_thread(_guess, rows, learner)
    # A copy of a row that the model has answered costs nothing there.
    is_open = (learner.given[guesses.labels] >= FEW) & ~np.isin(contents, contents[trained])
    order = np.flatnonzero(is_open)[np.argsort(-guesses.margins[is_open], kind="stable")]
    is_useful = len(order) > budget and not is_hopeless(learner.risks(guesses.margins[order]))
    return Ranking(guesses, order if is_useful else order[:0], trained, contents, learner.given)


async def decide(rows: Rows, ranking: Ranking, budget: int, random: np.random.Generator) -> Split:
    """Has the model answer one random sample of the ranked rows, which sets how far down the classifier may go."""
    guesses, order, trained, contents, given = ranking
    labels = np.full(rows.count, -1)
    if not len(order):
        return Split(labels, len(trained), 0, [])
    places = random.permutation(len(order))[: bound.sample_size(len(order), budget)]
    await in_thread(rows.hold, sample := order[places])
    answers = await rows.ask(sample)
    disagrees = answers != guesses.labels[sample]
    kept = order[: (end := bound.certified(len(order), places, disagrees, budget))]
    labels[kept] = guesses.labels[kept]
    labels[np.isin(contents, contents[sample])] = -1
    missed = np.bincount(answers[disagrees & (places < end) & (answers >= 0)], minlength=len(given))
    lost = missed * (len(order) / len(sample) - 1)
    found = given + np.bincount(np.delete(guesses.labels, trained), minlength=len(given))
    is_at_risk = (given < FEW) | (lost > _TOLERABLE_LOSS * (found + lost))
    return Split(labels, len(trained), len(sample), np.flatnonzero(is_at_risk).tolist() if end else [])


async def _train(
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


def _guess(rows: Rows, learner: Learner) -> tuple[Guesses, NDArray[np.int64]]:
    """The classifier's guess for every row, and a hash of each row's text."""
    texts, parts = rows.texts(), []
    while chunk := list(islice(texts, _CHUNK)):
        parts.append((*Guesses.of(learner.classifier.scores(learner.features.of(chunk))), list(map(hash, chunk))))
    labels, margins, contents = map(np.concatenate, zip(*parts, strict=True))
    return Guesses(labels, margins), contents
