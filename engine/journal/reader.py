"""Reads one run's events: first those that a store of format 1 or 2 holds one to a row, and then its segments."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from pydantic_core import from_json

from treadle.engine.core.setup import Setup
from treadle.engine.journal import segments
from treadle.engine.journal.codec import Unpacker
from treadle.engine.journal.database import Database
from treadle.engine.journal.history import Stored
from treadle.engine.journal.segments import Row
from treadle.grammars.errors import one_line

_WITH_SETUP = ("RunStarted", "RunResumed")


class Reader:
    """One run within one transaction. Its methods raise StoreError for a run that is damaged."""

    def __init__(self, database: Database, connection: sqlite3.Connection, key: int, name: str) -> None:
        self._database, self._connection, self._key, self._name = database, connection, key, name
        self._unpacker = Unpacker(self._blob)

    def _blob(self, name: str) -> bytes:
        data: bytes = self._connection.execute("SELECT data FROM blobs WHERE hash = ?", (name,)).fetchone()[0]
        return data

    def _single(self, condition: str) -> Iterator[Row]:
        query = f"SELECT number, at, kind, path, data FROM events WHERE run = ? AND {condition} ORDER BY number"
        for number, at, kind, path, data in self._connection.execute(query, (self._key,)):
            yield Row(number, at, kind, path, from_json(data))

    def _segmented(self, since: int) -> Iterator[Row]:
        if self._database.has_segments(self._connection):
            yield from segments.rows(self._connection, self._key, since, self._unpacker.checked)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
            raise self._database.damaged(f"the run {self._name} cannot be read: {one_line(error)}") from None

    def events(self, since: int) -> list[Stored]:
        with self._reading():
            rows = chain(self._single(f"number >= {since:d}"), self._segmented(since))
            found = [Stored(row.number, row.at, self._unpacker.event(row.kind, row.path, row.fields)) for row in rows]
        if found[-1].number + 1 != since + len(found) if found else not since:
            raise self._database.damaged(f"events of the run {self._name} are missing")
        return found

    def setup(self) -> Setup:
        """What the run last ran with. Neither its inputs nor its steps are read."""
        with self._reading():
            rows = self._single(f"kind IN {_WITH_SETUP}")
            if self._database.has_segments(self._connection):
                rows = chain(rows, segments.opening_rows(self._connection, self._key, self._unpacker.checked))
            return self._unpacker.setup([row for row in rows if row.kind in _WITH_SETUP][-1].fields)
