"""Writes one run's events while this process owns the run."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_json

from treadle.engine.core import events
from treadle.engine.journal import segments
from treadle.engine.journal.codec import KINDS, Deferred, Packer, digest
from treadle.engine.journal.database import HIDDEN
from treadle.engine.journal.writer import Writer
from treadle.grammars.errors import Conflict, TreadleError

_LATEST_SECONDS = 0.1
_MOST_WAITING, _MANY = 2000, 200
_LARGE, _STEP_BYTES = 100_000, 2_000_000


class NewRun(NamedTuple):
    """What the store lists of a run that it does not hold yet."""

    id: str
    scope: str
    title: str


class _Segment(NamedTuple):
    last: int
    """The number of its last event."""
    common: str | None
    data: bytes
    context: bytes


def cannot_wait(event: events.Event) -> bool:
    """Whether an event must be committed before its run goes on. All others can be worked out again."""
    if isinstance(event, events.ToolStarted):
        return not event.repeatable
    return isinstance(event, events.Decoded | events.Checked | events.ToolFinished)


def taken(run_id: str) -> Conflict:
    return Conflict(f"a run with the id {run_id} is already stored: resume it, delete it or choose another id")


class Recorder:
    """Writes one run's events to the store: all that it has when the run asks, and otherwise within a moment."""

    def __init__(
        self, writer: Writer, name: str, run: int | NewRun, number: int = 0, common: segments.Common | None = None
    ) -> None:
        """`run` is the key of a stored run, which has `number` events. Only a batch's rows have a `common`."""
        self._writer, self.name, self._common = writer, name, common
        self._key: int | None = run if isinstance(run, int) else None
        self._new: NewRun | None = None if isinstance(run, int) else run
        self._committed = number
        self._packer = Packer(in_bulk=bool(common))
        self._rows: list[Any] = []
        self._to_sync = 0
        """How many of the run's events must survive a power cut."""
        self._status: tuple[str, bool] | None = None
        self._context: bytes | None = None
        self._writing = asyncio.Lock()
        self._timer: asyncio.Handle | None = None
        self._unasked: asyncio.Task[None] | None = None

    def hold(self, event: events.Event, at: float) -> None:
        row = (round(at, 5), type(event).__name__, event.path, self._packer.event(event))
        self._rows.append(row if self._packer.deferred else to_json(row))
        if isinstance(event, events.RunResumed):
            self._status = ("running", False)
        elif isinstance(event, events.ToolStarted) and not event.repeatable:
            self._to_sync = self._committed + len(self._rows)

    def add(self, event: events.Event, at: float) -> None:
        if type(event).__name__ in KINDS:
            self.hold(event, at)
            if len(self._rows) == _MOST_WAITING:
                self._commit_unasked()
            elif not self._timer:
                self._timer = asyncio.get_running_loop().call_later(_LATEST_SECONDS, self._commit_unasked)

    async def finish(self, event: events.RunFinished, at: float, cut_off: bool) -> None:
        """Commits the run's last event and its status, after which this process no longer owns the run.

        A run that was `cut_off` did not end by its own doing or its user's wish, so a server may take it up.
        """
        for unasked in (self._timer, self._unasked):  # nothing may be written once this has failed
            if unasked:
                unasked.cancel()
        self.hold(event, at)
        self._status = (event.result.status, cut_off)
        await self._commit_even_if_cancelled()

    async def _commit_even_if_cancelled(self) -> None:
        try:
            await self.commit()
        except asyncio.CancelledError:
            await self._commit_even_if_cancelled()
            raise

    def _commit_unasked(self) -> None:
        async def commit() -> None:
            with suppress(TreadleError):  # the events stay, and the next commit that the run waits for reports it
                await self.commit()

        self._unasked = asyncio.create_task(commit())

    async def commit(self) -> None:
        """Returns once all events so far are committed. On StoreError none of them is, and they are kept."""
        due = self._committed + len(self._rows)
        async with self._writing:
            if self._committed < due:
                await self._write()

    async def _write(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        packer, rows, status, sync = self._packer, self._rows[:], self._status, self._to_sync > self._committed
        blobs, deferred = dict(packer.blobs), packer.deferred[:]
        if deferred or len(rows) > _MANY:
            segment = await asyncio.to_thread(self._segment, rows, deferred, blobs)
        else:
            segment = self._segment(rows, deferred, blobs)
        *earlier, last = _steps(blobs)
        for step in earlier:
            commit = self._writer.commit(partial(self._put, step, None, None), bulky=True)
            try:
                await commit
            finally:
                self._key = commit.result() if commit.succeeded else self._key
        commit = self._writer.commit(partial(self._put, last, segment, status), sync, bool(earlier))
        try:
            await commit
        finally:  # also if the run was cancelled meanwhile
            if commit.succeeded:
                self._key, self._new, self._context = commit.result(), None, segment.context
                self._committed, self._status = segment.last + 1, None if self._status is status else self._status
                del self._rows[: len(rows)]
                packer.written(blobs, len(deferred))

    def _segment(self, rows: list[Any], deferred: list[Deferred], blobs: dict[str, Any]) -> _Segment:
        """Makes a segment of these rows, and adds what it refers to to `blobs`."""
        for value in deferred:
            value.pack(blobs)
        text = b",".join(row if isinstance(row, bytes) else to_json(row) for row in rows)
        last = self._committed + len(rows) - 1
        if self._context is not None:
            return _Segment(last, None, segments.compress(text, self._context), self._context)
        name, common = "", self._common.of(text) if self._common else b""
        if common:
            blobs[name := digest(common)] = common
        return _Segment(last, name, segments.compress(text, common), segments.context_of(text))

    def _put(
        self,
        blobs: Mapping[str, Any],
        segment: _Segment | None,
        status: tuple[str, bool] | None,
        connection: sqlite3.Connection,
    ) -> int:
        key = self._register(connection, self._new, bool(segment)) if self._new else self._key
        assert key
        if blobs:
            known = "SELECT 1 FROM blobs WHERE hash = ?"  # binding a large value copies it, even if it is ignored
            new = [b for b in blobs.items() if len(b[1]) < _LARGE or not connection.execute(known, b[:1]).fetchone()]
            connection.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", new)
            connection.executemany("INSERT OR IGNORE INTO uses VALUES (?, ?)", [(key, name) for name in blobs])
        if segment:
            values = (segments.key_of(key, segment.last), segment.common, segment.data)
            connection.execute("INSERT INTO segments VALUES (?, ?, ?)", values)
        if status:
            owner = self._writer.database.owner() if status[0] == "running" else None
            connection.execute(
                "UPDATE runs SET status = ?, cut_off = ?, owner = ? WHERE key = ?", (*status, owner, key)
            )
        return key

    def _register(self, connection: sqlite3.Connection, run: NewRun, has_events: bool) -> int | None:
        """Writes a new run's row. That is hidden while its large values go ahead of its first events."""
        if has_events:
            listed: tuple[Any, ...] = (self.name, run.scope, run.title)
        elif self._key:
            return self._key
        else:
            listed = (os.urandom(8), HIDDEN, self.name)
        try:
            if self._key:
                connection.execute("UPDATE runs SET name = ?, scope = ?, title = ? WHERE key = ?", (*listed, self._key))
                return self._key
            values = (*listed, time.time(), self._writer.database.owner())
            return connection.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, 'running', ?, 0)", values).lastrowid
        except sqlite3.IntegrityError:
            raise taken(run.id) from None


def _steps(blobs: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Large values in portions for one transaction each, so that other runs can commit in between."""
    step: dict[str, Any] = {}
    size = 0
    for name, data in blobs.items():
        if size > _STEP_BYTES:
            yield step
            step, size = {}, 0
        step[name], size = data, size + len(data)
    yield step
