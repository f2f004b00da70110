"""The one limit on work in the engine."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Admission:
    """A semaphore that lets the lowest rank in first, so that runs already started finish before new ones begin."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.load = 0
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    @property
    def waiting(self) -> int:
        return sum(not turn.done() for _, _, turn in self._waiting)

    @asynccontextmanager
    async def slot(self, rank: int) -> AsyncIterator[None]:
        if self.load < self.slots:
            self.load += 1
        else:
            turn = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (rank, next(self._arrivals), turn))
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self._release()
                raise
        try:
            yield
        finally:
            self._release()

    def _release(self) -> None:
        while self._waiting:
            if not (turn := heapq.heappop(self._waiting)[2]).done():
                turn.set_result(None)
                return
        self.load -= 1
