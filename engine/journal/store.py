"""The stored runs: listing, reading, claiming and deleting them."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

from platformdirs import user_data_path

from treadle.engine.core import collector, events
from treadle.engine.core.results import Record, Result, Status
from treadle.engine.core.settings import Settings
from treadle.engine.core.setup import Setup
from treadle.engine.journal.database import HIDDEN, Database
from treadle.engine.journal.deletion import Deletion, hide
from treadle.engine.journal.history import History
from treadle.engine.journal.reader import Reader
from treadle.engine.journal.recorder import NewRun, Recorder, taken
from treadle.engine.journal.segments import Common
from treadle.engine.journal.writer import Writer
from treadle.grammars.errors import Conflict, StoreError, UnknownRun, UsageError

_TITLE, _TITLE_IN_BULK = 200, 70
_BATCHES = 8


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


def _still_running(name: str) -> Conflict:
    return Conflict(f"the run {name} is still running")


class Store:
    """The stored runs, in one SQLite file.

    The file is `path`, or else TREADLE_STORE, or else one in the user's data folder. It is opened on first use.
    """

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = Path(path or Settings().store or user_data_path("treadle") / "runs.db").expanduser().absolute()
        self._database = Database(self.path)
        self._writer = Writer(self._database)
        self._working: set[str] = set()
        self._common = lru_cache(_BATCHES)(lambda scope: Common())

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
        where, values = ("+scope != ?", (HIDDEN,)) if scope is None else ("scope = ?", (scope,))
        query = f"{_SELECT} WHERE {where} ORDER BY key DESC LIMIT ? OFFSET ?"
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
    def history(self, name: str, since: int = 0) -> History:
        """A run's events from the one numbered `since`."""
        with self._reading(name) as (row, reader):
            found = reader.events(since)
        if row.owner and not (live := self._is_live(row)) and self._has_ended(row):  # since these were read
            return self.history(name, since)
        return History(name, found, bool(row.owner) and live)

    @contextmanager
    def _reading(self, name: str) -> Iterator[tuple[_Row, Reader]]:
        if not self.path.exists():
            raise self._unknown(name)
        with self._database.transaction() as connection:
            row = self._find(connection, name)
            yield row, Reader(self._database, connection, row.key, name)

    def _has_ended(self, row: _Row) -> bool:
        with self._database.transaction() as connection:
            return self._find(connection, row.name).owner != row.owner

    def setup(self, name: str) -> Setup:
        """What a run last ran with."""
        with self._reading(name) as (_, reader):
            return reader.setup()

    def result(self, name: str) -> Result:
        return self.history(name).completed()

    def export(self, name: str, routine: str | None = None) -> dict[str, Any]:
        """A finished run's steps as a program, which is a routine if `routine` gives it a name."""
        return self.history(name).completed().export(routine)

    @contextmanager
    def creating(self, scope: str, start: events.RunStarted, in_bulk: bool = False) -> Iterator[Recorder]:
        """Gives the recorder of a new run, which is a row of a batch if it is `in_bulk`.

        Nothing is written until the recorder's first commit, which raises Conflict if the id is taken.
        """
        if (name := scoped(scope, start.id)) in self._working:
            raise taken(start.id)
        run = NewRun(start.id, scope, start.request.title[: _TITLE_IN_BULK if in_bulk else _TITLE])
        with self._working_on(name):
            yield Recorder(self._writer, name, run, common=self._common(scope) if in_bulk else None)

    @asynccontextmanager
    async def claiming(self, name: str) -> AsyncIterator[tuple[History, Recorder]]:
        """Makes this process the run's only writer. Raises Conflict if another is."""
        if not self.path.exists():
            raise self._unknown(name)
        if name in self._working:
            raise _still_running(name)

        def claim(connection: sqlite3.Connection) -> int:
            if (row := self._find(connection, name)).owner != (owner := self._database.owner()):
                connection.execute("UPDATE runs SET owner = ? WHERE key = ?", (owner, self._idle(row).key))
            return row.key

        def release(connection: sqlite3.Connection) -> None:
            connection.execute(
                "UPDATE runs SET owner = NULL WHERE name = ? AND owner = ?", (name, self._database.owner())
            )

        with self._working_on(name):
            try:
                key = await self._writer.commit(claim)
                history = await asyncio.to_thread(self.history, name)
                history.live = False
                yield history, Recorder(self._writer, name, key, len(history.everything))
            finally:
                with suppress(StoreError):
                    await self._writer.commit(release)

    def _idle(self, row: _Row) -> _Row:
        if self._is_live(row):
            raise _still_running(row.name)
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
        deletion = Deletion(self._database)
        try:
            with self._database.transaction(write=True) as connection:
                named = {self._idle(self._find(connection, name)).key for name in names}
                for key in named:
                    hide(connection, key)
        except UnknownRun:  # perhaps because it is hidden, and its deletion was interrupted
            self._remove(deletion, None)
            raise
        return len(named) + self._remove(deletion, older_than)

    def _remove(self, deletion: Deletion, older_than: timedelta | None) -> int:
        """Removes the hidden runs and the old ones, unless they are live. Says how many of the old ones."""
        with self._database.transaction() as connection:
            keys = connection.execute("SELECT key FROM runs WHERE scope = ?", (HIDDEN,)).fetchall()
            if older_than is not None:
                query = "SELECT key FROM runs WHERE +scope != ? AND created < ?"
                keys += connection.execute(query, (HIDDEN, time.time() - older_than.total_seconds()))
        count = 0

        def removals() -> Iterator[int]:
            nonlocal count
            for (key,) in keys:
                if not (found := connection.execute(f"{_SELECT} WHERE key = ?", (key,)).fetchone()):
                    continue
                is_hidden = isinstance((row := _Row(*found)).name, bytes)
                if not self._is_live(row._replace(name=row.title) if is_hidden else row):
                    if not is_hidden:
                        hide(connection, key)
                        count += 1
                    yield from deletion.removals(connection, key)

        if keys:
            deletion.carry_out(removals())
        return count

    def close(self) -> None:
        self._writer.close()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
