"""Deleting runs in short transactions, which need little free space and keep no other writer waiting.

A run is first hidden, which deletes it for all purposes. What an interrupted deletion leaves, the next one removes.
"""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress

from treadle.engine.journal import segments
from treadle.engine.journal.database import HIDDEN, PAGE, Database
from treadle.grammars.errors import StoreError

_LEAST_BYTES, _MOST_BYTES = 8 * PAGE, 1000 * PAGE
_SHARE_OF_FREE = 8
_STEP_SECONDS, _PAUSE_SECONDS, _READER_SECONDS = 0.015, 0.006, 0.1


def hide(connection: sqlite3.Connection, key: int) -> None:
    query = "UPDATE runs SET name = randomblob(8), scope = ?, title = '', owner = NULL WHERE key = ?"
    connection.execute(query, (HIDDEN, key))


class Deletion:
    """One call of `delete`. Each step writes only as much to the log as the disk has room for."""

    def __init__(self, database: Database) -> None:
        self._database = database
        with suppress(StoreError):  # on a full disk, the log may hold the only room that there is
            database.empty_log(_READER_SECONDS)
        self._room = self._measure_room()
        self._touched: set[str] = set()

    def _measure_room(self) -> int:
        return max(_LEAST_BYTES, min(shutil.disk_usage(self._database.path).free // _SHARE_OF_FREE, _MOST_BYTES))

    def removals(self, connection: sqlite3.Connection, key: int) -> Iterator[int]:
        """Removes a hidden run row by row, and yields about how many bytes each removal adds to the log."""
        query = "SELECT key, length(data) FROM segments WHERE key BETWEEN ? AND ?"
        for segment, size in connection.execute(query, segments.keys_of(key)).fetchall():
            yield self._delete(connection, size, "DELETE FROM segments WHERE key = ?", segment)
        for number, size in connection.execute(
            "SELECT number, length(data) FROM events WHERE run = ?", (key,)
        ).fetchall():
            yield self._delete(connection, size, "DELETE FROM events WHERE run = ? AND number = ?", key, number)
        unshared = "SELECT length(data) FROM blobs WHERE hash = ?1 AND NOT EXISTS (SELECT 1 FROM uses WHERE hash = ?1)"
        for (name,) in connection.execute("SELECT hash FROM uses WHERE run = ?", (key,)).fetchall():
            connection.execute("DELETE FROM uses WHERE run = ? AND hash = ?", (key, name))
            if found := connection.execute(unshared, (name,)).fetchone():
                yield 3 * PAGE + self._delete(connection, found[0], "DELETE FROM blobs WHERE hash = ?", name)
            elif name not in self._touched:
                self._touched.add(name)
                yield PAGE
        connection.execute("DELETE FROM runs WHERE key = ?", (key,))
        yield PAGE

    def _delete(self, connection: sqlite3.Connection, size: int, query: str, *values: object) -> int:
        """A row that is too large to be zeroed in one step has its pages overwritten or cut off as the file shrinks."""
        if size <= self._room:
            connection.execute(query, values)
            return size
        connection.execute("PRAGMA secure_delete = FAST")
        try:
            connection.execute(query, values)
        finally:
            connection.execute("PRAGMA secure_delete = ON")
        return size

    def carry_out(self, removals: Iterator[int]) -> None:
        """Goes through `removals`, always within a transaction, and gives the space back as it goes."""
        while self._step(removals):
            self._shrink()
            self._make_way()
        self._shrink()
        if not self._database.empty_log():
            path = self._database.path
            raise StoreError(f"deleted, but a process that is reading {path} keeps copies in its log until it ends")

    def _step(self, removals: Iterator[int]) -> bool:
        """Says whether there may be more to remove."""
        self._touched.clear()
        with self._database.transaction(write=True):
            written, due = 0, time.monotonic() + _STEP_SECONDS
            for size in removals:
                if (written := written + size) >= self._room or time.monotonic() > due:
                    return True
        return False

    def _shrink(self) -> None:
        """Moves pages from the end of the file into the free ones. A move also changes the pages that point to it."""
        free = self._database.free_pages()
        while free > 0:
            self._make_way()
            self._database.shrink(pages := self._room // PAGE // 2)
            free -= pages

    def _make_way(self) -> None:
        """Keeps the log short, and lets other writers in."""
        if self._database.log_bytes() >= self._room:
            self._database.empty_log(_READER_SECONDS)
            self._room = self._measure_room()
        time.sleep(_PAUSE_SECONDS)
