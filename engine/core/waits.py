"""How long the step in progress has waited for a free worker."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_WAITS: ContextVar[list[float]] = ContextVar("waits")
_NOTABLE_SECONDS = 0.005


@contextmanager
def counted() -> Iterator[Callable[[], float | None]]:
    """Gives a function that says how long the work in the block has waited, if that is worth recording."""
    waits: list[float] = []
    token = _WAITS.set(waits)
    try:
        yield lambda: round(total, 3) if (total := sum(waits)) >= _NOTABLE_SECONDS else None
    finally:
        _WAITS.reset(token)


async def in_worker[T](workers: Executor, function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function in one of the workers, and counts the time until one is free."""
    asked, waits = time.monotonic(), _WAITS.get([])

    def work() -> T:
        waits.append(time.monotonic() - asked)
        return function(*arguments)

    return await asyncio.get_running_loop().run_in_executor(workers, work)
