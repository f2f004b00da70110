"""Runs queries in worker processes, since DuckDB's own limits do not hold within one call of a function."""

import pickle
import select
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from treadle.engine.core.settings import Limits
from treadle.engine.core.waits import in_worker
from treadle.engine.data.table import Table
from treadle.engine.tools.sandbox import too_large, too_slow
from treadle.engine.tools.sql.ordering import leaves_last
from treadle.engine.tools.sql.parsing import Query
from treadle.grammars.errors import StepError

_WORKERS = 4
_WATCH_SECONDS = 0.02
_OWN_BYTES = 200_000_000
"""What DuckDB takes for any query, beside the memory that the limit allows."""

type Leaf = tuple[str, ...]
"""`ask` and its question, or `label` and its labels."""


class QueryError(Exception):
    """DuckDB's own words for why a query failed."""


class Wanted(NamedTuple):
    """The values that one leaf must answer before a query can go on."""

    leaf: Leaf
    values: list[str]


class _Worker:
    """One process, which keeps the tables of its last query."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process: Any = subprocess.Popen(command, **pipes, pipesize=2**20, process_group=0)
        self._kept: set[Any] = set()

    def run(self, request: dict[str, Any], tables: Mapping[Any, Any], limits: Limits, stop: threading.Event) -> Any:
        """The reply and the result. `tables` makes each table that the process does not have yet."""
        import pyarrow as pa

        sent = [key for key in tables if key not in self._kept]
        pickle.dump(request | {"sent": sent}, self.process.stdin)
        for table in (tables[key]() for key in sent):
            with pa.ipc.new_stream(self.process.stdin, table.schema) as stream:
                stream.write_table(table)
        self.process.stdin.flush()
        self._kept = set(tables)
        self.process.stdout.raw.read(len(pickle.dumps("begun")))
        self._watch(limits, stop)
        reply = pickle.load(self.process.stdout)
        return reply, None if reply else pa.ipc.open_stream(self.process.stdout).read_all()

    def _watch(self, limits: Limits, stop: threading.Event) -> None:
        """Waits for the reply. Raises StepError if the query passes a limit first."""
        import psutil

        process, due = psutil.Process(self.process.pid), time.monotonic() + limits.expr_seconds
        most = process.memory_info().rss + limits.memory_bytes + _OWN_BYTES
        while not select.select([self.process.stdout], [], [], _WATCH_SECONDS)[0]:
            if time.monotonic() > due or stop.is_set():
                raise too_slow(limits)
            if process.memory_info().rss > most:
                raise too_large(limits)

    def kill(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # closes its pipes, and waits for it
            pass


class SqlPool:
    """The worker processes of one runtime, or of one API key. They start when they are first needed."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._threads = ThreadPoolExecutor(_WORKERS, thread_name_prefix="treadle-sql")
        self._is_started = False

    def start(self) -> None:
        """Starts the first worker now, so that a query need not wait for it."""
        if not self._is_started:
            self._is_started = True
            self._idle.append(_Worker())

    async def execute(
        self,
        query: Query,
        tables: Mapping[str, Table],
        parameters: Mapping[str, Any],
        answers: Mapping[Leaf, Mapping[str, Any]],
        limits: Limits,
    ) -> Table | Wanted:
        """The query's result, or the next values that `answers` lacks. Raises QueryError or StepError."""
        self.start()
        keys = {name: (table.serial, query.columns) for name, table in tables.items()}
        makers = {keys[name]: lambda table=table: table.typed(query.columns) for name, table in tables.items()}
        request = {
            "sql": leaves_last(query.sql) if query.has_leaves else query.sql,
            "tables": keys,
            "parameters": parameters,
            "leaves": query.has_leaves,
            "numbered": "rowid" in query.sql.lower(),
            "answers": answers,
            "items": limits.items,
            "memory": limits.memory_bytes,
        }
        stop = threading.Event()
        try:
            return await in_worker(self._threads, self._run, request, makers, limits, stop)
        finally:
            stop.set()

    def _run(
        self, request: dict[str, Any], makers: Mapping[Any, Any], limits: Limits, stop: threading.Event
    ) -> Table | Wanted:
        worker = self._take()
        try:
            reply, result = worker.run(request, makers, limits, stop)
        except BaseException as error:
            worker.kill()
            if isinstance(error, StepError):
                raise
            raise StepError(f"the query's process ended unexpectedly ({type(error).__name__})") from error
        self._idle.append(worker)
        if "error" in reply:
            raise too_large(limits) if "memory" in reply else QueryError(reply["error"])
        return Wanted(*reply["wanted"]) if reply else Table.of_arrow(result, is_result=True)

    def _take(self) -> _Worker:
        with suppress(IndexError):
            while (worker := self._idle.pop()).process.poll() is not None:
                worker.kill()
            return worker
        return _Worker()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        while self._idle:
            self._idle.pop().kill()
