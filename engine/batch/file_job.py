"""A job that writes to a file, and that the same command finishes however it was stopped.

A row goes into the checkpoint first and the file second, so the file is always the start of what the checkpoint holds.
"""

import time
from collections.abc import Callable
from contextlib import aclosing, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from treadle.engine.batch.accuracy import Scorer
from treadle.engine.batch.checkpoint import Checkpoint, Finished, Identity, open_checkpoint
from treadle.engine.batch.columnar import file_hash, write_results
from treadle.engine.batch.items import BatchItem
from treadle.engine.batch.job import Batch, Result
from treadle.engine.batch.output import Layout, OutputFile, cells_of, changed
from treadle.engine.batch.summary import BatchSummary, Tally
from treadle.engine.core.threads import in_thread
from treadle.engine.data.writing import draft_of
from treadle.grammars.errors import Conflict, UsageError


class Progress(NamedTuple):
    """A job's counts of rows so far, as `on_progress` gets them."""

    finished: int
    failed: int
    total: int
    earlier: int


async def write(
    batch: Batch, path: Path, identity: Identity, retry: bool, stored: bool, report: Callable[[Progress], None] | None
) -> BatchSummary:
    """Writes the rows that `path` lacks, and with `retry` those that are not done.

    Unless the job is `stored`, the checkpoint is left without the rows' content once the file has all of them.
    """
    layout = Layout(path, (), batch.source.delimiter, batch.config.columns)
    with open_checkpoint(path, identity) as checkpoint:
        if (certificate := checkpoint.ahead.certificate) and certificate.target != batch.config.agreement:
            raise Conflict(f"{path} was begun with --agreement {certificate.target}: give that, or choose another file")
        if not await in_thread(checkpoint.unseal, path, layout.result):
            raise changed(path)
        job = _Job(replace(batch, ahead=checkpoint.ahead), path, checkpoint, retry, stored)
        if layout.is_columnar:
            return await job.write_columnar(report)
        try:
            target = await in_thread(job.prepare)
            with closing(OutputFile(target)) as output:
                summary = await job.fill(output, report)
            job.publish(target)
        finally:
            if not stored:
                checkpoint.seal(path)
    return summary


@dataclass
class _Job:
    batch: Batch
    path: Path
    checkpoint: Checkpoint
    retry: bool
    stored: bool

    def _check_rows(self) -> bool:
        """Checks the input against the checkpoint, and says whether any of its finished rows is not done."""
        checkpoint, source = self.checkpoint, self.batch.source
        columns, self._total, failed = dict.fromkeys(source.columns or ()), 0, False
        unseen, added = set(self.batch.config.known), self.batch.config.columns
        is_openai = False
        for item in self.batch.items():
            self._total += 1
            is_openai |= item.is_openai
            columns |= dict.fromkeys(cells_of(item))
            unseen -= item.row.cells.keys()
            if item.is_request and item.row.values.keys() & {"returns", "program"}:
                added = replace(added, shape=None)
            if old := checkpoint.get(item.number):
                failed |= not old.is_done
                if old.digest != item.digest and (old.is_done or not self.retry):
                    advice = "choose another file" if old.is_done else "add --retry-failed"
                    raise Conflict(f"line {item.row.line} is not the row that {self.path} has a result for: {advice}")
        if unseen and self._total:
            raise UsageError(f"no row has the known answer {min(unseen)!r}")
        certificate = checkpoint.ahead.certificate
        if self._total < (count := max(checkpoint.count, certificate.rows if certificate else 0)):
            raise Conflict(f"{self.path} has {count} rows, and the input {self._total}: choose another file")
        self._layout = Layout(self.path, list(columns), source.delimiter, added, is_openai)
        return failed

    def prepare(self) -> Path:
        """Checks the input and the output against the checkpoint, before any work. Gives the file to write to."""
        checkpoint, failed = self.checkpoint, self._check_rows()
        if not checkpoint.rewriting:
            with closing(OutputFile(self.path)) as output:
                for line in checkpoint.lines():
                    output.write(line)
                output.check_end()
        if not (
            checkpoint.rewriting
            or (failed and self.retry)
            or (checkpoint.count and checkpoint.header != self._layout.header)
        ):
            checkpoint.mark(self._layout.header, rewriting=False)
            return self.path
        checkpoint.mark(self._layout.header, rewriting=True)
        (draft := draft_of(self.path)).unlink(missing_ok=True)
        draft.touch(self.path.stat().st_mode)
        return draft

    async def write_columnar(self, report: Callable[[Progress], None] | None) -> BatchSummary:
        """Finishes the rows in the checkpoint, and then writes the file. Without a store, the checkpoint then goes."""
        await in_thread(self._check_rows)
        if (
            self.path.exists()
            and self.path.stat().st_size
            and file_hash(self.path) not in self.checkpoint.header.split()
        ):
            raise changed(self.path)
        self.path.touch()
        summary = await self.fill(None, report)
        self.checkpoint.count = summary.rows
        finished = ((item, self._known(item) or {}) for item in self.batch.items())
        await in_thread(write_results, self.path, self.batch.source, self._layout.added, finished, self._publishing)
        if not self.stored:
            self.checkpoint.clear()
        return summary

    def _publishing(self, draft: Path) -> None:
        """Notes the hashes of the present file and of the one that is about to replace it, as both are this job's."""
        self.checkpoint.mark(b" ".join(map(file_hash, (self.path, draft))), rewriting=False)

    def _known(self, item: BatchItem) -> Result | None:
        old = self.checkpoint.get(item.number)
        return old.result if old else None

    async def fill(self, output: OutputFile | None, report: Callable[[Progress], None] | None) -> BatchSummary:
        batch, checkpoint, header = self.batch, self.checkpoint, self._layout.header
        tally, scorer, began, again = Tally(), Scorer(batch.config), time.perf_counter(), not checkpoint.is_new

        def asked(rows: int) -> None:
            if report:
                report(Progress(rows, 0, self._total, checkpoint.count))

        if batch.may_skip(self._total - checkpoint.count) and not checkpoint.ahead.certificate:
            from treadle.engine.batch.cascade.job import certify

            await certify(batch, checkpoint.scope, again, checkpoint.count, self._total, asked)
        async with aclosing(
            batch.results(batch.items(), checkpoint.scope, again, self._known, self.retry, self.stored)
        ) as groups:
            async for group in groups:
                rows = [
                    (earlier and not (checkpoint.rewriting and self._layout.header) and checkpoint.get(item.number))
                    or Finished(item.number, item.digest, result, self._layout.line(item, result))
                    for item, result, earlier in group
                ]
                checkpoint.put(
                    [row for row, (*_, earlier) in zip(rows, group, strict=True) if checkpoint.rewriting or not earlier]
                )
                if output:
                    output.write(header + b"".join(row.line for row in rows))
                header = b""
                for item, result, earlier in group:
                    tally.add(result, earlier)
                    scorer.add(item, result)
                if report:
                    finished = tally.statuses.total()
                    report(Progress(finished, finished - tally.statuses["done"], self._total, tally.earlier))
        seconds, figures = time.perf_counter() - began, scorer.figures()
        if batch.first == self._total:
            figures["estimate"] = tally.estimate(await in_thread(sum, (1 for _ in batch.source.rows())))
        if batch.config.agreement:
            figures["agreement"] = tally.agreement(checkpoint.ahead.certificate)
        return tally.summary(seconds, **figures)

    def publish(self, target: Path) -> None:
        if target != self.path:
            target.replace(self.path)
            self.checkpoint.mark(self._layout.header, rewriting=False)
