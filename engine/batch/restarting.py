"""A job that writes to a file, and that the same command finishes however it was stopped.

A row goes into the ledger first and the file second, so the file is always the start of what the ledger holds.
"""

import time
from collections.abc import Callable
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from treadle.engine.batch.job import Batch, Result
from treadle.engine.batch.ledger import Finished, Identity, Ledger, ledger_for
from treadle.engine.batch.orders import Order
from treadle.engine.batch.output import Layout, Output, cells_of, changed
from treadle.engine.batch.summary import BatchSummary, Tally
from treadle.engine.threads import in_thread
from treadle.grammars.errors import Conflict, UsageError


class Progress(NamedTuple):
    finished: int
    failed: int
    total: int
    earlier: int


async def write(
    batch: Batch, path: Path, identity: Identity, retry: bool, stored: bool, report: Callable[[Progress], None] | None
) -> BatchSummary:
    """Writes the rows that `path` lacks, and with `retry` those that are not done.

    Unless the job is `stored`, the ledger is left without the rows' content once the file has all of them.
    """
    layout = Layout(path, (), batch.source.delimiter)
    with ledger_for(path, identity) as ledger:
        if not await in_thread(ledger.unseal, path, layout.result):
            raise changed(path)
        job = _Job(batch, path, ledger, retry)
        try:
            target = await in_thread(job.prepare)
            with closing(Output(target)) as output:
                summary = await job.fill(output, report)
            job.publish(target)
        finally:
            if not stored:
                ledger.seal(path)
    return summary


@dataclass
class _Job:
    batch: Batch
    path: Path
    ledger: Ledger
    retry: bool

    def prepare(self) -> Path:
        """Checks the input and the output against the ledger, before any work. Gives the file to write to."""
        ledger, source = self.ledger, self.batch.source
        columns, self._total, failed = dict.fromkeys(source.columns or ()), 0, False
        unseen = self.batch.brief.expected
        for order in self.batch.orders():
            self._total += 1
            columns |= dict.fromkeys(cells_of(order))
            unseen = None if unseen in order.row.cells else unseen
            if old := ledger.get(order.number):
                failed |= not old.is_done
                if old.digest != order.digest and (old.is_done or not self.retry):
                    advice = "choose another file" if old.is_done else "add --retry-failed"
                    raise Conflict(f"line {order.row.line} is not the row that {self.path} has a result for: {advice}")
        if unseen and self._total:
            raise UsageError(f"no row has the known answer {unseen!r}")
        if self._total < ledger.count:
            raise Conflict(f"{self.path} has {ledger.count} rows, and the input {self._total}: choose another file")
        self._layout = Layout(self.path, list(columns), source.delimiter)
        if not ledger.rewriting:
            with closing(Output(self.path)) as output:
                for line in ledger.lines():
                    output.write(line)
                output.check_end()
        if not (ledger.rewriting or (failed and self.retry) or (ledger.count and ledger.header != self._layout.header)):
            ledger.mark(self._layout.header, rewriting=False)
            return self.path
        ledger.mark(self._layout.header, rewriting=True)
        (draft := self.path.with_name(f".{self.path.name}.part")).unlink(missing_ok=True)
        draft.touch(self.path.stat().st_mode)
        return draft

    def _known(self, order: Order) -> Result | None:
        old = self.ledger.get(order.number)
        return old.result if old else None

    async def fill(self, output: Output, report: Callable[[Progress], None] | None) -> BatchSummary:
        batch, ledger, header = self.batch, self.ledger, self._layout.header
        tally, began = Tally(), time.perf_counter()
        async with aclosing(
            batch.results(batch.orders(), ledger.scope, not ledger.is_new, self._known, self.retry)
        ) as groups:
            async for group in groups:
                rows = [Finished(o.number, o.digest, result, self._layout.line(o, result)) for o, result, _ in group]
                ledger.put(
                    [row for row, (*_, earlier) in zip(rows, group, strict=True) if ledger.rewriting or not earlier]
                )
                output.write(header + b"".join(row.line for row in rows))
                header = b""
                for order, result, earlier in group:
                    tally.add(result, order.row.values.get(batch.brief.expected or ""), earlier)
                if report:
                    finished = tally.statuses.total()
                    report(Progress(finished, finished - tally.statuses["done"], self._total, tally.earlier))
        return tally.summary(time.perf_counter() - began)

    def publish(self, target: Path) -> None:
        if target != self.path:
            target.replace(self.path)
            self.ledger.mark(self._layout.header, rewriting=False)
