"""Keeps a window of rows in flight, and hands their results on in the order of the input."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from treadle.engine.batch.checkpoint import new_scope
from treadle.engine.batch.documents import FILE
from treadle.engine.batch.items import BatchConfig, BatchItem
from treadle.engine.batch.sources import Source
from treadle.engine.batch.workers import BadRow, Worker, refusal
from treadle.engine.core.results import Effect
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line

_LOOKAHEAD = 16
"""How many times its width a job may run ahead of its slowest row."""
Result = dict[str, Any]


@dataclass
class Batch:
    """One batch job: its rows, what is asked of them, and the worker that runs them."""

    source: Source
    config: BatchConfig
    worker: Worker
    first: int | None = None
    """How many rows to run from the start of the source. None runs them all."""

    def items(self) -> Iterator[BatchItem]:
        """Yields each row as an item, refusing a request whose id was already used.

        The ids seen so far are kept on disk, since they would be the one thing that grows.
        """
        with closing(sqlite3.connect("", check_same_thread=False)) as seen:
            seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, line) WITHOUT ROWID")
            for number, row in enumerate(islice(self.source.rows(), self.first), 1):
                if documents := self.source.documents:
                    yield BatchItem(number, row, row.cells[FILE], documents.digest(row.cells[FILE]), None, None)
                    continue
                item = self.config.item(number, row, self.source.columns is not None)
                if item.is_openai or (item.is_request and row.values.get("id") is not None):
                    query = "INSERT INTO ids VALUES (?, ?) ON CONFLICT DO UPDATE SET line = line RETURNING line"
                    if (line := seen.execute(query, (str(item.id), row.line)).fetchone()[0]) != row.line:
                        problem = f"line {row.line}: the id {jsontext.dump(item.id)} is already used in line {line}"
                        item = item._replace(request=None, problem=problem)
                yield item

    async def _execute(self, item: BatchItem, scope: str, again: bool, before: Result | None) -> Result:
        """Runs one row to its result. `before` is the result of an earlier try at the row."""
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
        return result | {"id": str(item.id), "line": item.row.line, "notes": [*result["notes"], *notes]}

    async def results(
        self,
        items: Iterable[BatchItem],
        scope: str = "",
        again: bool = False,
        known: Callable[[BatchItem], Result | None] = lambda item: None,
        retry: bool = False,
    ) -> AsyncGenerator[list[tuple[BatchItem, Result, bool]], None]:
        """Yields each item, its result and whether the result was `known`, in groups that are ready together.

        With `retry`, a known result that is not done does not count.
        """
        scope, width, loop = scope or new_scope(), self.worker.width, asyncio.get_running_loop()
        window: deque[tuple[BatchItem, asyncio.Future[Result], bool]] = deque()
        running: set[asyncio.Future[Result]] = set()
        failures: list[BaseException] = []
        waiting, moved = iter(items), asyncio.Event()

        def ended(task: asyncio.Future[Result]) -> None:
            running.discard(task)
            moved.set()
            if not task.cancelled() and (error := task.exception()):
                failures.append(error)

        try:
            while True:
                while (
                    not failures
                    and len(running) < width
                    and len(window) < _LOOKAHEAD * width
                    and (item := next(waiting, None))
                ):
                    result = known(item)
                    if stands := bool(result and (result["status"] == "done" or not retry)):
                        (future := loop.create_future()).set_result(result)
                    else:
                        running.add(future := asyncio.create_task(self._execute(item, scope, again, result)))
                        future.add_done_callback(ended)
                    window.append((item, future, stands))
                ready = []
                while window and window[0][1].done() and not window[0][1].exception():
                    item, future, was_known = window.popleft()
                    ready.append((item, future.result(), was_known))
                if ready:
                    yield ready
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
