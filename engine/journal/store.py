"""The stored runs: listing, reading, claiming and deleting them."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

from platformdirs import user_data_path

from treadle.engine.core import collector, events
from treadle.engine.core.results import Record, Result, Status
from treadle.engine.core.settings import Settings
from treadle.engine.core.setup import Setup
from treadle.engine.journal.codec import Unpacker
from treadle.engine.journal.database import Database
from treadle.engine.journal.history import History, Stored
from treadle.engine.journal.recorder import Recorder
from treadle.grammars.errors import Conflict, StoreError, UnknownRun, UsageError, one_line

_TITLE = 200


class Listed(Record):
    id: str
    status: Status
    created: datetime
    title: str


class _Row(NamedTuple):
    key: int
    name: str
    title: str
    created: float
    status: Status
    owner: str | None


_SELECT = f"SELECT {', '.join(_Row._fields)} FROM runs"


def scoped(scope: str, run_id: str) -> str:
    """A run's name in the store. Ids are unique only within a scope, which is a batch job or an API key."""
    return f"{scope}/{run_id}" if scope else run_id


class Store:
    """The stored runs, in one SQLite file.

    The file is `path`, or else TREADLE_STORE, or else one in the user's data folder. It is opened on first use.
    """

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = Path(path or Settings().store or user_data_path("treadle") / "runs.db").expanduser().absolute()
        self._database = Database(self.path)
        self._working: set[str] = set()

    def _is_live(self, row: _Row) -> bool:
        """Whether a process is working on the run.

        A run of this process whose end could not be written is not live, although its owner is.
        """
        if row.owner and row.owner == self._database.own_name:
            return row.name in self._working
        return self._database.is_alive(row.owner)

    def _find(self, connection: sqlite3.Connection, name: str) -> _Row:
        if not (found := connection.execute(f"{_SELECT} WHERE name = ?", (name,)).fetchone()):
            raise self._unknown(name)
        return _Row(*found)

    def _unknown(self, name: str) -> UnknownRun:
        return UnknownRun(f"there is no run {name} in {self.path}; `treadle runs` lists them")

    def _listed(self, row: _Row) -> Listed:
        status = "cancelled" if row.status == "running" and not self._is_live(row) else row.status
        return Listed(id=row.name, status=status, created=datetime.fromtimestamp(row.created, UTC), title=row.title)

    def runs(self, count: int | None = None, scope: str | None = None, skip: int = 0) -> list[Listed]:
        """Lists the stored runs, the newest first."""
        if not self.path.exists():
            return []
        where, values = ("", ()) if scope is None else ("WHERE scope = ?", (scope,))
        query = f"{_SELECT} {where} ORDER BY key DESC LIMIT ? OFFSET ?"
        with self._database.transaction() as connection:
            rows = connection.execute(query, (*values, -1 if count is None else count, skip)).fetchall()
        return [self._listed(_Row(*row)) for row in rows]

    def interrupted(self, scope: str) -> list[str]:
        """The runs that stopped with their process or its engine, the oldest first."""
        with self._database.transaction() as connection:
            query = f"{_SELECT} WHERE scope = ? AND (cut_off OR status = 'running') ORDER BY key"
            return [row.name for row in map(_Row._make, connection.execute(query, (scope,))) if not self._is_live(row)]

    def named(self, prefix: str) -> list[str]:
        """The names that start with `prefix`, the oldest run's first."""
        with self._database.transaction() as connection:
            query = "SELECT name FROM runs WHERE name >= ? AND name < ? ORDER BY key"
            return [name for (name,) in connection.execute(query, (prefix, f"{prefix}\U0010ffff"))]

    def resolve(self, run_id: str) -> str:
        """The name of the run with this name, or else of the one run that has this id in some scope."""
        if not self.path.exists() or self.status(run_id):
            return run_id
        with self._database.transaction() as connection:
            query = "SELECT name FROM runs WHERE name = scope || '/' || ? ORDER BY key LIMIT 5"
            names: list[str] = [name for (name,) in connection.execute(query, (run_id,))]
        if len(names) > 1:
            raise UsageError(f"several runs have the id {run_id}; give a whole name, such as {' or '.join(names)}")
        return names[0] if names else run_id

    def check(self) -> None:
        """Raises StoreError unless the file is sound and can be written."""
        self._database.check()

    def status(self, name: str) -> Status | None:
        """A run's status, or None if there is no such run."""
        with self._database.transaction() as connection:
            found = connection.execute(f"{_SELECT} WHERE name = ?", (name,)).fetchone()
        return self._listed(_Row(*found)).status if found else None

    @collector.paused()
    def history(self, name: str, since: int = 0, kinds: Sequence[str] = ()) -> History:
        """A run's events from the one numbered `since`: all of them, or those of some `kinds`."""
        if not self.path.exists():
            raise self._unknown(name)
        with self._database.transaction() as connection:
            row = self._find(connection, name)
            only = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
            query = f"SELECT number, at, kind, path, data FROM events WHERE run = ? AND number >= ? {only} ORDER BY 1"

            def blob(digest: str) -> bytes:
                data: bytes = connection.execute("SELECT data FROM blobs WHERE hash = ?", (digest,)).fetchone()[0]
                return data

            unpack = Unpacker(blob).event
            try:
                found = [
                    Stored(n, at, unpack(*rest)) for n, at, *rest in connection.execute(query, (row.key, since, *kinds))
                ]
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise self._database.damaged(f"the run {name} cannot be read: {one_line(error)}") from None
        if (not kinds and found[-1].number + 1 != since + len(found)) if found else not since:
            raise self._database.damaged(f"events of the run {name} are missing")
        if row.owner and not (live := self._is_live(row)) and self._has_ended(row):  # since these were read
            return self.history(name, since, kinds)
        return History(name, found, bool(row.owner) and live)

    def _has_ended(self, row: _Row) -> bool:
        with self._database.transaction() as connection:
            return self._find(connection, row.name).owner != row.owner

    def setup(self, name: str) -> Setup:
        """What a run last ran with."""
        return self.history(name, kinds=("RunStarted", "RunResumed")).setup

    def result(self, name: str) -> Result:
        return self.history(name).completed()

    def export(self, name: str, routine: str | None = None) -> dict[str, Any]:
        """A finished run's steps as a program, which is a routine if `routine` gives it a name."""
        return self.history(name).completed().export(routine)

    @contextmanager
    def creating(self, scope: str, start: events.RunStarted) -> Iterator[Recorder]:
        """Gives the recorder of a new run.

        Nothing is written until the recorder's first flush, which raises Conflict if the id is taken.
        """
        name, request = scoped(scope, start.id), start.request
        taken = Conflict(f"a run with the id {start.id} is already stored: resume it, delete it or choose another id")

        def insert(connection: sqlite3.Connection) -> int:
            row = (name, scope, request.title[:_TITLE], time.time(), "running", self._database.owner())
            try:
                return connection.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)", row).lastrowid or 0
            except sqlite3.IntegrityError:
                raise taken from None

        if name in self._working:
            raise taken
        with self._working_on(name):
            yield Recorder(self._database, name, insert)

    @contextmanager
    def claiming(self, name: str) -> Iterator[tuple[History, Recorder]]:
        """Makes this process the run's only writer. Raises Conflict if another is."""
        if not self.path.exists():
            raise self._unknown(name)
        with self._database.transaction(write=True) as connection:
            row = self._idle(self._find(connection, name))
            connection.execute("UPDATE runs SET owner = ? WHERE key = ?", (self._database.owner(), row.key))
        with self._working_on(name):
            try:
                history = self.history(name)
                history.live = False
                yield history, Recorder(self._database, name, row.key, len(history.everything))
            finally:
                with suppress(StoreError), self._database.transaction(write=True) as connection:
                    release = "UPDATE runs SET owner = NULL WHERE key = ? AND owner = ?"
                    connection.execute(release, (row.key, self._database.owner()))

    def _idle(self, row: _Row) -> _Row:
        if self._is_live(row):
            raise Conflict(f"the run {row.name} is still running")
        return row

    @contextmanager
    def _working_on(self, name: str) -> Iterator[None]:
        self._working.add(name)
        try:
            yield
        finally:
            self._working.discard(name)

    def delete(self, *names: str, older_than: timedelta | None = None) -> int:
        """Deletes and overwrites the named runs, and idle ones that began over `older_than` ago. Says how many."""
        if not names and older_than is None:
            raise UsageError("give the id of a run, or an age")
        if not self.path.exists():
            if names:
                raise self._unknown(names[0])
            return 0
        with self._database.transaction(write=True) as connection:
            rows = [self._idle(self._find(connection, name)) for name in names]
            if older_than is not None:
                old = connection.execute(f"{_SELECT} WHERE created < ?", (time.time() - older_than.total_seconds(),))
                rows += [row for row in map(_Row._make, old) if not self._is_live(row)]
            keys = {(row.key,) for row in rows}
            used = {found for key in keys for found in connection.execute("SELECT hash FROM uses WHERE run = ?", key)}
            for table, column in (("events", "run"), ("uses", "run"), ("runs", "key")):
                connection.executemany(f"DELETE FROM {table} WHERE {column} = ?", keys)
            unshared = "DELETE FROM blobs WHERE hash = ? AND NOT EXISTS (SELECT 1 FROM uses WHERE hash = blobs.hash)"
            connection.executemany(unshared, used)
        self._database.scrub()
        return len(keys)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
