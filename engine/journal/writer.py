"""The thread that commits for the runs of a process, so that their event loop waits for neither a lock nor the disk."""

import asyncio
import sqlite3
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from treadle.engine.journal.database import Database

_GROUP_SECONDS = 0.01
"""For how long a transaction takes on more work. Other processes wait meanwhile."""


class Commit[T](asyncio.Future[T]):
    """The outcome of a transaction. That cannot be called off, so a task that waits is cancelled only once it ends."""

    def cancel(self, msg: Any = None) -> bool:
        return False

    @property
    def succeeded(self) -> bool:
        return self.done() and not self.exception()


@dataclass(slots=True)
class _Job:
    work: Callable[[sqlite3.Connection], Any]
    sync: bool
    bulky: bool
    commit: Commit[Any]
    value: Any = None
    error: Exception | None = None


class Writer:
    """Does writes in the order in which they come. Those that wait together share one transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._thread: threading.Thread | None = None

    def commit[T](self, work: Callable[[sqlite3.Connection], T], sync: bool = False, bulky: bool = False) -> Commit[T]:
        """Calls `work` in a transaction, with the options of `Database.transaction`.

        It is called again if other work in that transaction fails, so it must change nothing but the database.
        """
        job = _Job(work, sync, bulky, Commit())
        with self._changed:
            if not self._thread:
                self._thread = threading.Thread(target=self._serve, name="treadle-store", daemon=True)
                self._thread.start()
            self._jobs.append(job)
            self._changed.notify()
        return job.commit

    def _serve(self) -> None:
        thread = threading.current_thread()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._thread is not thread)
            if not self._jobs:
                return
            by_loop = defaultdict(list)
            for job in self._write(self._jobs):
                by_loop[job.commit.get_loop()].append(job)
            for loop, jobs in by_loop.items():
                with suppress(RuntimeError):  # the loop is closed
                    loop.call_soon_threadsafe(_settle, jobs)

    def _write(self, waiting: deque[_Job]) -> list[_Job]:
        """Takes some of the waiting jobs, and commits them. One that fails takes no other with it."""
        group = [first := waiting.popleft()]
        try:
            with self.database.transaction(write=True, sync=first.sync, bulky=first.bulky) as connection:
                due, first.value = time.monotonic() + _GROUP_SECONDS, first.work(connection)
                while waiting and waiting[0].sync <= first.sync and not waiting[0].bulky and time.monotonic() < due:
                    group.append(job := waiting.popleft())
                    job.value = job.work(connection)
        except Exception as error:
            if group[1:]:
                return [self._write(deque([job]))[0] for job in group]
            first.error = error
        return group

    def close(self) -> None:
        """Ends the thread, after the work that it has."""
        with self._changed:
            thread, self._thread = self._thread, None
            self._changed.notify()
        if thread:
            thread.join()


def _settle(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.error:
            job.commit.set_exception(job.error)
        else:
            job.commit.set_result(job.value)
