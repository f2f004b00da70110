"""Keeps a window of rows in flight, and hands their results on in the order of the input."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from treadle.engine.batch.ahead import Ahead, InOrder
from treadle.engine.batch.checkpoint import new_scope
from treadle.engine.batch.documents import FILE
from treadle.engine.batch.items import BatchConfig, BatchItem
from treadle.engine.batch.sources import Source
from treadle.engine.batch.workers import BadRow, Worker, refusal
from treadle.engine.core.results import Effect
from treadle.engine.data.tables.readers import Row
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line

_LOOKAHEAD = 16
"""How many times its width a job may run ahead of its slowest row before the finished rows wait on disk."""
_SURVEYED = 256
LEAST_ROWS = 1000
"""With fewer, training and testing a classifier would take most of the rows."""
Result = dict[str, Any]


def _repeating(rows: Sequence[Row]) -> list[str]:
    """The columns whose values repeat, from the one with the fewest. First in a prompt, they stay in the cache."""
    values: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for name, value in row.values.items():
            values[name].append(jsontext.fingerprint(value))
    counts = {name: len(set(found)) for name, found in values.items() if 2 * len(set(found)) <= len(found)}
    return sorted(counts, key=counts.__getitem__)


def _stands(result: Result, retry: bool) -> bool:
    return result["status"] == "done" or not retry


@dataclass
class Batch:
    """One batch job: its rows, what is asked of them, and the worker that runs them."""

    source: Source
    config: BatchConfig
    worker: Worker
    first: int | None = None
    """How many rows to run from the start of the source. None runs them all."""
    ahead: Ahead | None = None
    """Results that are taken in place of running their rows."""

    def may_skip(self, rows: int) -> bool:
        """Whether a classifier is tried, with so many rows to go."""
        return bool(self.config.agreement) and self.first is None and rows >= LEAST_ROWS

    def items(self) -> Iterator[BatchItem]:
        """Yields each row as an item, refusing a request whose id was already used.

        The ids seen so far are kept on disk, since they would be the one thing that grows.
        """
        rows = self.source.rows()
        # Examples have their own order of columns, which the rows must match.
        head = list(islice(rows, _SURVEYED if self.config.is_leaf and not self.config.examples else 0))
        leading = _repeating(head)
        with closing(sqlite3.connect("", check_same_thread=False)) as seen:
            seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, line) WITHOUT ROWID")
            for number, row in enumerate(islice(chain(head, rows), self.first), 1):
                if documents := self.source.documents:
                    yield BatchItem(number, row, row.cells[FILE], documents.digest(row.cells[FILE]), None, None)
                    continue
                item = self.config.item(number, row, self.source.columns is not None, leading)
                if item.is_openai or (item.is_request and row.values.get("id") is not None):
                    query = "INSERT INTO ids VALUES (?, ?) ON CONFLICT DO UPDATE SET line = line RETURNING line"
                    if (line := seen.execute(query, (str(item.id), row.line)).fetchone()[0]) != row.line:
                        problem = f"line {row.line}: the id {jsontext.dump(item.id)} is already used in line {line}"
                        item = item._replace(request=None, problem=problem)
                yield item

    async def _execute(self, item: BatchItem, scope: str, again: bool, before: Result | None, retry: bool) -> Result:
        """Runs one row to its result. `before` is the result of an earlier try at the row."""
        own = {"id": str(item.id), "line": item.row.line}
        if early := self.ahead and self.ahead.get(item.number, item.digest):
            if _stands(before := early, retry):
                return (early if "usage" in early else refusal("", []) | {"error": None} | early) | own
        made = [Effect.model_validate(effect) for effect in (before or {}).get("effects", ())]
        notes: list[str] = []
        if documents := self.source.documents:
            try:
                text, notes = await asyncio.to_thread(documents.read, item.id)
                item = item._replace(request=self.config.about_document(item.id, text))
            except (UsageError, ValueError) as error:
                item = item._replace(problem=one_line(error))
        try:
            name = f"{item.number}-{item.digest[:8]}"
            result = (
                await self.worker.execute(scope, name, item.request, again, made)
                if item.request
                else refusal(str(item.problem), made)
            )
        except BadRow as error:
            result = refusal(f"line {item.row.line}: {error}", made)
        by = {"answered_by": "model"} if self.config.agreement else {}
        return result | own | by | {"notes": [*result["notes"], *notes]}

    async def results(
        self,
        items: Iterable[BatchItem],
        scope: str = "",
        again: bool = False,
        known: Callable[[BatchItem], Result | None] = lambda item: None,
        retry: bool = False,
        keeps: bool = False,
    ) -> AsyncGenerator[list[tuple[BatchItem, Result, bool]]]:
        """Yields each item, its result and whether the result was `known`, in groups that are ready together.

        With `retry`, a known result that is not done does not count. With `keeps`, results that wait far behind
        a slow row are also put into `ahead`.
        """
        scope, waiting, moved = scope or new_scope(), enumerate(items), asyncio.Event()
        finished = InOrder[tuple[BatchItem, Result, bool]](_LOOKAHEAD * self.worker.width)
        running: set[asyncio.Task[None]] = set()
        failures: list[BaseException] = []

        async def run(place: int, item: BatchItem, before: Result | None) -> None:
            result = await self._execute(item, scope, again, before, retry)
            if finished.put(place, (item._replace(request=None), result, False)) and keeps and self.ahead:
                self.ahead.put([(item.number, item.digest, result)])

        def ended(task: asyncio.Task[None]) -> None:
            running.discard(task)
            moved.set()
            if not task.cancelled() and (error := task.exception()):
                failures.append(error)

        try:
            while True:
                begun = list(islice(waiting, 0 if failures else max(self.worker.width - len(running), 0)))
                for place, item in begun:
                    if (result := known(item)) and _stands(result, retry):
                        finished.put(place, (item._replace(request=None), result, True))
                    else:
                        running.add(task := asyncio.create_task(run(place, item, result)))
                        task.add_done_callback(ended)
                if ready := finished.take():
                    yield ready
                if ready or begun:
                    await asyncio.sleep(0)
                elif running:  # after a failure, too, so that no tool is cut off halfway
                    moved.clear()
                    await moved.wait()
                elif failures:
                    raise failures[0]
                else:
                    return
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
            finished.close()
