"""Keeps the calls of a tool with effects from overlapping, across all the runs of a runtime."""

import asyncio
import time
from concurrent.futures import Future
from typing import Any


class Turn:
    """The right to call one tool. A sync call that was abandoned keeps it until its thread ends."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self._running: Future[Any] | None = None
        self._due = 0.0

    def begin(self, running: Future[Any], seconds: float) -> None:
        self._running, self._due = running, time.monotonic() + seconds

    async def is_free(self) -> bool:
        """Whether no earlier call is still running.

        It waits for a call whose run was cancelled, until its time is up.
        """
        if self._running and not self._running.done() and (left := self._due - time.monotonic()) > 0:
            watched = asyncio.wrap_future(self._running)
            try:
                await asyncio.wait([watched], timeout=left)
            finally:
                if not watched.cancel() and not watched.cancelled():
                    watched.exception()  # its own run has ended, and nobody wants it
        return not self._running or self._running.done()
