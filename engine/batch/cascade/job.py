"""The part of a job with `agreement` that comes before its output: training, the sample and the certificate."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import aclosing
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from treadle.engine.batch.ahead import Ahead
from treadle.engine.batch.cascade.bound import CONFIDENCE, budget_of
from treadle.engine.batch.cascade.split import split
from treadle.engine.batch.items import BatchConfig, BatchItem
from treadle.engine.batch.job import LEAST_ROWS, Batch, Result
from treadle.engine.batch.summary import Certificate
from treadle.engine.core.threads import in_thread
from treadle.engine.data.passages import as_text
from treadle.grammars import jsontext


class _Rows:
    """The job's rows of data after the first `finished`."""

    def __init__(
        self, batch: Batch, ahead: Ahead, scope: str, again: bool, finished: int, report: Callable[[int], None]
    ) -> None:
        self._batch, self._ahead, self._scope, self._again = batch, ahead, scope, again
        self._finished, self._report, self._asked = finished, report, 0
        self._indexes = {jsontext.dump(label): index for index, label in enumerate(batch.config.choices)}
        self._held: dict[int, BatchItem] = {}
        self.names = np.fromiter(((item.number, item.digest) for item in self._items()), "i8,S16")
        """Each row's number and digest."""
        self.count = len(self.names)

    def _items(self) -> Iterator[BatchItem]:
        items = islice(self._batch.items(), self._finished, None)
        return (item for item in items if item.request and not item.is_request)

    def _text(self, item: BatchItem) -> str:
        return as_text(self._batch.config.subject(item.row))

    def texts(self) -> Iterator[str]:
        return map(self._text, self._items())

    def hold(self, indexes: NDArray[np.intp]) -> list[str]:
        if not (wanted := set(indexes.tolist())) <= self._held.keys():
            self._held = {index: item for index, item in enumerate(self._items()) if index in wanted}
        return [self._text(self._held[index]) for index in indexes.tolist()]

    def _label(self, result: Result) -> int:
        return self._indexes.get(jsontext.dump(result["answer"]), -1) if result["status"] == "done" else -1

    async def ask(self, indexes: NDArray[np.intp]) -> NDArray[np.intp]:
        items, answers = (self._held[index] for index in indexes.tolist()), list[int]()
        async with aclosing(self._batch.results(items, self._scope, self._again)) as groups:
            async for group in groups:
                self._ahead.put((item.number, item.digest, result) for item, result, _ in group)
                answers += (self._label(result) for _, result, _ in group)
                self._report(self._finished + self._asked + len(answers))
        self._asked += len(answers)
        return np.array(answers, np.intp)


def hints_of(config: BatchConfig) -> list[tuple[str, int]]:
    """What the job itself tells of its labels: their names, their descriptions and the examples."""
    labels, notes = config.choices, config.descriptions
    named = [f"{jsontext.unquoted(label).replace('_', ' ')} {notes.get(label, '')}" for label in labels]
    shown = [(as_text(e.input), labels.index(e.answer)) for e in config.examples if e.answer in labels]
    return [*((text, index) for index, text in enumerate(named)), *shown]


async def certify(
    batch: Batch, scope: str, again: bool, finished: int, total: int, report: Callable[[int], None]
) -> None:
    """Puts the classifier's answers and their certificate into `batch.ahead`, if any can be certified.

    The `scope` seeds every draw, so a job that is started again asks for the same rows, and finds their answers there.
    """
    ahead, labels, target = batch.ahead, batch.config.choices, batch.config.agreement
    assert ahead and target
    rows = await in_thread(_Rows, batch, ahead, scope, again, finished, report)
    if rows.count < LEAST_ROWS or not (budget := budget_of(target, total)):
        return
    found = await split(rows, hints_of(batch.config), budget, zlib.crc32(scope.encode()))
    if not found.sampled:
        return
    answered = np.flatnonzero(found.labels >= 0)
    certificate = Certificate(
        target=target,
        confidence=CONFIDENCE,
        rows=total,
        disagreements=min(budget, len(answered)),
        trained=found.trained,
        sampled=found.sampled,
        labels_at_risk=[labels[index] for index in found.at_risk],
    )
    results = [{"status": "done", "answer": label, "answered_by": "classifier"} for label in labels]
    named = zip(rows.names[answered], found.labels[answered], strict=True)
    ahead.put(((int(number), digest.decode(), results[label]) for (number, digest), label in named), certificate)
