"""A job's record of its finished rows. The output file is only a view of it."""

import os
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from treadle.grammars.errors import Conflict, StoreError, UsageError

_FORMAT = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS job (scope TEXT, fingerprint TEXT, rewriting INTEGER, header BLOB);
CREATE TABLE IF NOT EXISTS rows (number INTEGER PRIMARY KEY, digest TEXT NOT NULL, result BLOB NOT NULL, line BLOB);
PRAGMA user_version = {_FORMAT};
"""


class Finished(NamedTuple):
    number: int
    digest: str
    result: dict[str, Any]
    line: bytes
    """As the output has it."""

    @property
    def is_done(self) -> bool:
        return bool(self.result["status"] == "done")


def new_scope() -> str:
    return f"batch-{uuid.uuid4().hex[:8]}"


class Ledger:
    def __init__(self, connection: sqlite3.Connection, output: Path, fingerprint: str) -> None:
        self._connection = connection
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        if connection.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
            raise UsageError(f"{output} was begun by a newer Treadle: upgrade this one")
        connection.executescript(_SCHEMA)
        job = connection.execute("SELECT * FROM job").fetchone()
        self.count: int = connection.execute("SELECT count(*) FROM rows").fetchone()[0]
        self.is_new = not (job and output.exists()) or (job[1] != fingerprint and not self.count)
        if self.is_new:
            with connection:  # removing the output is how a user starts afresh
                connection.execute("DELETE FROM rows")
                connection.execute("DELETE FROM job")
                connection.execute("INSERT INTO job VALUES (?, ?, ?, ?)", job := (new_scope(), fingerprint, False, b""))
            self.count = 0
        if job[1] != fingerprint:
            raise Conflict(f"{output} belongs to a job with another task, program, type or model: choose another file")
        self.scope: str = job[0]
        self.header: bytes = job[3]
        self.rewriting = bool(job[2])
        """Rows were replaced, and the output does not show that yet."""

    def get(self, number: int) -> Finished | None:
        """One of the rows that it had at the start, which are the first `count`."""
        if number > self.count:
            return None
        _, digest, result, line = self._connection.execute("SELECT * FROM rows WHERE number = ?", (number,)).fetchone()
        return Finished(number, digest, from_json(result), line)

    def lines(self) -> Iterator[bytes]:
        if self.count:
            yield self.header
            yield from (line for (line,) in self._connection.execute("SELECT line FROM rows ORDER BY number"))

    def put(self, rows: Sequence[Finished]) -> None:
        with self._connection:
            packed = [(number, digest, to_json(result), line) for number, digest, result, line in rows]
            self._connection.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?)", packed)

    def mark(self, header: bytes, rewriting: bool) -> None:
        with self._connection:
            self._connection.execute("UPDATE job SET header = ?, rewriting = ?", (header, rewriting))
        self.rewriting = rewriting


@contextmanager
def ledger_for(output: Path, fingerprint: str) -> Iterator[Ledger]:
    """It lies beside the output, and one process has it at a time."""
    path = output.with_name(f".{output.name}.treadle")
    if output.exists() and not path.exists() and (not output.is_file() or output.stat().st_size):
        raise Conflict(f"{output} already exists and is not this job's: remove it or choose another name")
    try:
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
    try:
        with closing(sqlite3.connect(path, timeout=0, check_same_thread=False)) as connection:
            yield Ledger(connection, output, fingerprint)
    except (sqlite3.Error, OSError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise Conflict(f"another process is writing {output}") from None
        raise StoreError(f"cannot write {output} or its record {path.name}: {error}; finished rows are kept") from None
