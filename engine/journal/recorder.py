"""Writes one run's events while this process owns the run."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress

from treadle.engine.core import events
from treadle.engine.journal.codec import KINDS, Packer
from treadle.engine.journal.database import Database
from treadle.grammars.errors import TreadleError

_AT_ONCE = (events.Decoded, events.Checked, events.ToolStarted, events.ToolFinished)
_LATEST_SECONDS = 0.1
_MOST_WAITING = 2000
_LARGE, _BULKY = 100_000, 4_000_000


class Recorder:
    """Writes one run's events to the store.

    An event that cost a model or tool call is committed at once. Others can be worked out again, so they can wait.
    """

    def __init__(
        self, database: Database, name: str, key: int | Callable[[sqlite3.Connection], int], number: int = 0
    ) -> None:
        """`key` is the run's row, or for a new run a function that makes the row in its first events' transaction."""
        self._database = database
        self.name = name
        self._key = key
        self._number = number
        self._packer = Packer()
        self._rows: list[tuple[int, float, str, str, bytes]] = []
        self._timer: asyncio.TimerHandle | None = None

    def hold(self, event: events.Event, at: float) -> None:
        self._rows.append((self._number, round(at, 5), type(event).__name__, event.path, self._packer.event(event)))
        self._number += 1

    def add(self, event: events.Event, at: float) -> None:
        if type(event).__name__ not in KINDS:
            return
        self.hold(event, at)
        if isinstance(event, events.RunResumed):
            self.flush("running")
        elif isinstance(event, _AT_ONCE) or len(self._rows) >= _MOST_WAITING:
            self.flush(sync=isinstance(event, events.ToolStarted) and not event.repeatable)
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LATEST_SECONDS, self._flush_if_possible)

    def finish(self, event: events.RunFinished, at: float, cut_off: bool) -> None:
        """Commits the run's last event and its status.

        A run that was `cut_off` did not end by its own doing or its user's wish, so a server may take it up.
        """
        self.hold(event, at)
        self.flush(event.result.status, cut_off=cut_off)

    def _flush_if_possible(self) -> None:
        with suppress(TreadleError):  # the rows stay, and the next commit that the run waits for reports it
            self.flush()

    def flush(self, status: str | None = None, sync: bool = False, cut_off: bool = False) -> None:
        """Commits the events that are waiting.

        With a `status` other than running, this process stops owning the run. On StoreError nothing is written.
        """
        if self._timer:
            self._timer.cancel()
            self._timer = None
        blobs = self._packer.blobs
        bulky = sum(map(len, blobs.values())) > _BULKY
        with self._database.transaction(write=True, sync=sync, bulky=bulky) as connection:
            key = self._key if isinstance(self._key, int) else self._key(connection)
            if blobs:
                known = "SELECT 1 FROM blobs WHERE hash = ?"  # binding a large value copies it, even if it is ignored
                new = [
                    item
                    for item in blobs.items()
                    if len(item[1]) < _LARGE or not connection.execute(known, item[:1]).fetchone()
                ]
                connection.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", new)
                connection.executemany("INSERT OR IGNORE INTO uses VALUES (?, ?)", [(key, name) for name in blobs])
            connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", [(key, *row) for row in self._rows])
            if status:
                owner = self._database.owner() if status == "running" else None
                connection.execute(
                    "UPDATE runs SET status = ?, owner = ?, cut_off = ? WHERE key = ?", (status, owner, cut_off, key)
                )
        self._key = key
        self._rows.clear()
        blobs.clear()
