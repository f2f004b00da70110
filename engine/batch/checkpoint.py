"""The checkpoint: a batch job's record of its finished rows. The output file is only a view of that record."""

import os
import sqlite3
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from treadle.engine.batch.ahead import Ahead
from treadle.engine.journal.codec import digest
from treadle.grammars import jsontext
from treadle.grammars.errors import Conflict, StoreError, UsageError

_FORMAT = 2
_SCHEMA = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS job (scope TEXT, fingerprint TEXT, rewriting INTEGER, header BLOB);
CREATE TABLE IF NOT EXISTS rows (number INTEGER PRIMARY KEY, digest TEXT NOT NULL, result BLOB NOT NULL, line BLOB);
CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, fingerprint TEXT NOT NULL);
PRAGMA user_version = {_FORMAT};
"""


class Finished(NamedTuple):
    """One finished row, as the checkpoint holds it."""

    number: int
    digest: str
    result: dict[str, Any]
    line: bytes
    """The row's line in the output file."""

    @property
    def is_done(self) -> bool:
        return bool(self.result["status"] == "done")


class Identity(NamedTuple):
    """What must stay the same when a stopped job is started again."""

    fingerprint: str
    """A hash of the job's task, program, type and model."""
    former: Iterable[str]
    """The fingerprint as earlier releases computed it, worked out only if it is needed."""
    parts: Mapping[str, Any]
    """Whatever else decides the job's results, by the name that an error gives it."""


def new_scope() -> str:
    return f"batch-{uuid.uuid4().hex[:8]}"


class Checkpoint:
    """A job's finished rows in an SQLite file, from which a stopped job goes on."""

    def __init__(self, connection: sqlite3.Connection, output: Path, identity: Identity) -> None:
        self._connection, fingerprint = connection, identity.fingerprint
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        if connection.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
            raise UsageError(f"{output} was begun by a newer Treadle: upgrade this one")
        connection.executescript(_SCHEMA)
        self.ahead = Ahead(connection)
        job = connection.execute("SELECT * FROM job").fetchone()
        if job and job[1] != fingerprint and job[1] in identity.former:
            with connection:
                connection.execute("UPDATE job SET fingerprint = ?", (fingerprint,))
            job = (job[0], fingerprint, *job[2:])
        self.count: int = connection.execute("SELECT count(*) FROM rows").fetchone()[0]
        self.is_new = not (job and output.exists()) or (job[1] != fingerprint and not self.count)
        if self.is_new:
            with connection:  # removing the output is how a user starts afresh
                connection.execute("DELETE FROM rows")
                connection.execute("DELETE FROM job")
                connection.execute("DELETE FROM parts")
                self.ahead.clear()
                connection.execute("INSERT INTO job VALUES (?, ?, ?, ?)", job := (new_scope(), fingerprint, False, b""))
            self.count = 0
        if job[1] != fingerprint:
            raise Conflict(f"{output} belongs to a job with another task, program, type or model: choose another file")
        parts = {name: jsontext.fingerprint(part) for name, part in identity.parts.items()}
        altered = [name for name, was in connection.execute("SELECT * FROM parts") if parts.get(name, was) != was]
        if altered and self.count:
            raise Conflict(f"{altered[0]} is not as it was when {output} was begun: undo that, or choose another file")
        with connection:
            if altered:
                self.ahead.clear()
            connection.executemany("INSERT OR REPLACE INTO parts VALUES (?, ?)", parts.items())
        self.scope: str = job[0]
        self.header: bytes = job[3]
        self.rewriting = bool(job[2])
        """Rows were replaced, and the output does not show that yet."""

    def get(self, number: int) -> Finished | None:
        """A row that was finished when the checkpoint was opened, as the first `count` rows were, or else None."""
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
            self.ahead.drop_until(rows[-1].number if rows else 0)

    def seal(self, output: Path) -> None:
        """Drops the rows' content from the checkpoint, if the output file holds every row. `unseal` reads it back."""
        query = "SELECT coalesce(sum(length(line)) + (SELECT length(header) FROM job), 0) FROM rows"
        if (
            self.rewriting
            or not output.exists()
            or output.stat().st_size < self._connection.execute(query).fetchone()[0]
        ):
            return
        with self._connection:
            self._connection.create_function("sealed", 2, _sealed)
            self._connection.execute("UPDATE rows SET result = sealed(result, line), line = NULL WHERE line NOT NULL")

    def unseal(self, output: Path, parse: Callable[[bytes, bytes], dict[str, Any]]) -> bool:
        """Reads sealed rows back from the output file. Says whether the file still has them as they were written."""
        if not self._connection.execute("SELECT 1 FROM rows WHERE number = 1 AND line IS NULL").fetchone():
            return True
        with output.open("rb") as file, self._connection:
            file.seek(len(self.header))
            for number in range(1, self.count + 1):
                kept = from_json(
                    self._connection.execute("SELECT result FROM rows WHERE number = ?", (number,)).fetchone()[0]
                )
                if digest(line := file.read(kept.pop("size"))) != kept.pop("hash"):
                    self._connection.rollback()
                    return False
                update = "UPDATE rows SET result = ?, line = ? WHERE number = ?"
                self._connection.execute(
                    update,
                    (
                        to_json((shown := parse(self.header, line)) | {key: kept[key] for key in kept.keys() - shown}),
                        line,
                        number,
                    ),
                )
        return True

    def clear(self) -> None:
        """Forgets the rows, so that the output is no longer this job's."""
        with self._connection:
            self._connection.execute("DELETE FROM rows")
            self._connection.execute("UPDATE job SET header = x''")
            self.ahead.clear()

    def mark(self, header: bytes, rewriting: bool) -> None:
        with self._connection:
            self._connection.execute("UPDATE job SET header = ?, rewriting = ?", (header, rewriting))
        self.rewriting = rewriting


def _sealed(data: bytes, line: bytes) -> bytes:
    result = from_json(data)
    effects: list[Any] = [{**effect, "arguments": {}, "result": None} for effect in result.get("effects", ())]
    kept = {"status": result["status"], "usage": result["usage"], "effects": effects}
    return to_json(kept | {"size": len(line), "hash": digest(line)})


@contextmanager
def open_checkpoint(output: Path, identity: Identity) -> Iterator[Checkpoint]:
    """Opens the checkpoint that lies beside `output`. Only one process can have it open at a time."""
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
            yield Checkpoint(connection, output, identity)
    except (sqlite3.Error, OSError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise Conflict(f"another process is writing {output}") from None
        raise StoreError(f"cannot write {output} or its record {path.name}: {error}; finished rows are kept") from None
