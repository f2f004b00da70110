"""The SQLite file: its format, who may read it, and which processes are still using it."""

import fcntl
import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from treadle.engine.core.threads import detached
from treadle.grammars.errors import StoreError, UsageError

FORMAT = 3
"""The store's format. A store of an earlier one gets this number when it is first written to."""
PAGE = 4096
HIDDEN = b""
"""The scope of a run that is not yet there or no longer there. It is no text, so no name of a scope equals it."""
_APPLICATION = int.from_bytes(b"Trdl")
_BUSY_SECONDS = 30
_TRY_MILLISECONDS = 5
"""SQLite's pauses grow the longer it waits for a lock, and it would miss the gaps that another writer leaves."""
_LOG_PAGES = 1000
"""The length of the write-ahead log at which a commit moves it into the file. It is SQLite's default."""
_SEGMENTS = "CREATE TABLE IF NOT EXISTS segments (key INTEGER PRIMARY KEY, common TEXT, data BLOB NOT NULL)"
_TABLES = (
    """CREATE TABLE runs (key INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, scope TEXT NOT NULL,
       title TEXT NOT NULL, created REAL NOT NULL, status TEXT NOT NULL, owner TEXT, cut_off INTEGER NOT NULL)""",
    "CREATE INDEX runs_by_scope ON runs (scope, key)",
    """CREATE TABLE events (run INTEGER, number INTEGER, at REAL NOT NULL, kind TEXT NOT NULL, path TEXT NOT NULL,
       data BLOB NOT NULL, PRIMARY KEY (run, number)) WITHOUT ROWID""",
    _SEGMENTS,
    "CREATE TABLE blobs (hash TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE uses (run INTEGER, hash TEXT, PRIMARY KEY (run, hash)) WITHOUT ROWID",
    "CREATE INDEX uses_by_hash ON uses (hash)",
)


class Database:
    """The store's SQLite file. Each thread gets a connection of its own, so that a long read holds up no run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._owner: tuple[Path, int] | None = None
        self._lock = threading.Lock()
        self._checkpointing = threading.Lock()
        self._is_older = False

    def damaged(self, cause: object) -> StoreError:
        return StoreError(f"the store {self.path} is damaged, or is not a store ({cause}); choose another with --store")

    def _translated(self, error: sqlite3.Error | OSError) -> StoreError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or name == "SQLITE_ERROR":
            return self.damaged(error)
        advice = "is the disk full? " * name.startswith("SQLITE_IOERR") + "what it already holds is kept"
        return StoreError(f"the store {self.path} cannot be used: {error}; {advice}")

    @contextmanager
    def _connection(self, write: bool, sync: bool = False, bulky: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            connection: sqlite3.Connection = getattr(self._local, "connection", None) or self._connect()
            if (write, sync, bulky) != getattr(self._local, "mode", None):
                connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                connection.execute(f"PRAGMA wal_autocheckpoint = {0 if bulky else _LOG_PAGES}")
                connection.execute(f"PRAGMA busy_timeout = {_TRY_MILLISECONDS if write else 1000 * _BUSY_SECONDS}")
                self._local.mode = (write, sync, bulky)
            yield connection
        except (sqlite3.Error, OSError) as error:
            raise self._translated(error) from None

    @contextmanager
    def transaction(self, write: bool = False, sync: bool = False, bulky: bool = False) -> Iterator[sqlite3.Connection]:
        """A transaction on this thread's connection.

        A commit survives the end of the process, and with `sync` a power cut too. A `bulky` one does not wait
        while what it wrote is moved from the log into the file. Raises StoreError.
        """
        with self._connection(write, sync, bulky) as connection:
            _when_free(connection.execute, "BEGIN IMMEDIATE" if write else "BEGIN")
            with connection:
                if write and self._is_older:
                    connection.execute(_SEGMENTS)
                    connection.execute(f"PRAGMA user_version = {FORMAT}")
                yield connection
            self._is_older &= not write
        if bulky and self._checkpointing.acquire(blocking=False):
            detached(self._checkpoint)

    def has_segments(self, connection: sqlite3.Connection) -> bool:
        """Whether the file has that table, which one of an earlier format gets only when it is written to."""
        return not self._is_older or bool(connection.execute("PRAGMA table_info(segments)").fetchall())

    def _checkpoint(self) -> None:
        """Moves the log into the file. If that fails, the log still holds everything and a later commit tries again."""
        try:
            existing = f"{self.path.as_uri()}?mode=rw"
            with closing(sqlite3.connect(existing, timeout=_BUSY_SECONDS, uri=True)) as connection:
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            self._checkpointing.release()

    def _connect(self) -> sqlite3.Connection:
        with self._lock:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connections.append(connection)
            if not self._is_made(connection):
                self._make(connection)
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        self._local.connection = connection
        return connection

    def _is_made(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION:
            raise UsageError(f"{self.path} is another program's database; choose another file with --store")
        if version > FORMAT:
            raise UsageError(f"the store {self.path} has format {version}, and this Treadle reads {FORMAT}: upgrade it")
        self._is_older = bool(tables) and version < FORMAT
        return bool(tables)

    def _make(self, connection: sqlite3.Connection) -> None:
        # SQLite does not wait for its lock when the journal mode changes, so processes take turns by the folder.
        with self._held(self._owners, fcntl.LOCK_EX):
            if not self._is_made(connection):
                self.path.chmod(0o600)
                marks = (f"PRAGMA application_id = {_APPLICATION}", f"PRAGMA user_version = {FORMAT}")
                modes = ("PRAGMA auto_vacuum = INCREMENTAL", "PRAGMA journal_mode = WAL")
                connection.executescript(";".join((*modes, "BEGIN", *marks, *_TABLES, "COMMIT")))

    def check(self) -> None:
        with self.transaction(write=True):
            pass
        with self.transaction() as connection:
            if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self.damaged(verdict)

    def free_pages(self) -> int:
        with self.transaction() as connection:
            return int(connection.execute("PRAGMA freelist_count").fetchone()[0])

    def shrink(self, pages: int) -> None:
        """Gives back up to this many free pages."""
        with self._connection(write=True) as connection:
            _when_free(connection.executescript, f"PRAGMA incremental_vacuum({pages})")

    def log_bytes(self) -> int:
        return os.path.getsize(f"{self.path.resolve()}-wal")

    def empty_log(self, seconds: float = _BUSY_SECONDS) -> bool:
        """Moves the write-ahead log into the file and empties it. Says whether its readers allowed that in time."""
        due = time.monotonic() + seconds
        with self._connection(write=True) as connection:
            while True:
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # most of the work, while others write
                if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                    return True
                if time.monotonic() > due:
                    return False
                time.sleep(4 * _TRY_MILLISECONDS / 1000)

    @property
    def _owners(self) -> Path:
        real = self.path.resolve()
        (folder := real.with_name(f"{real.name}-owners")).mkdir(mode=0o700, exist_ok=True)
        return folder

    @staticmethod
    @contextmanager
    def _held(path: Path, mode: int) -> Iterator[None]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, mode)
            yield
        finally:
            os.close(descriptor)

    def owner(self) -> str:
        """The name of a file that stays locked until the database is closed or its process ends, however it ends."""
        with self._lock:
            if not self._owner:
                path = self._owners / uuid.uuid4().hex
                fcntl.flock(descriptor := os.open(path, os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX)
                self._owner = (path, descriptor)
            return self._owner[0].name

    @property
    def own_name(self) -> str | None:
        return self._owner[0].name if self._owner else None

    def is_alive(self, owner: str | None) -> bool:
        if owner:
            path = self._owners / Path(owner).name
            try:
                with self._held(path, fcntl.LOCK_SH | fcntl.LOCK_NB):
                    path.unlink()
            except FileNotFoundError:
                pass
            except BlockingIOError:
                return True
        return False

    def close(self) -> None:
        self._local = threading.local()
        with self._checkpointing:
            while self._connections:
                self._connections.pop().close()
        if self._owner:
            self._owner[0].unlink(missing_ok=True)
            os.close(self._owner[1])
            self._owner = None


def _when_free(execute: Callable[[str], object], statement: str) -> None:
    """Executes a statement as soon as no other connection is writing."""
    due = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            execute(statement)
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > due:
                raise
