"""Threads that never keep the process alive, for work that cannot be cancelled."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def detached[T](function: Callable[..., T], *arguments: Any) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


async def in_thread[T](function: Callable[..., T], *arguments: Any) -> T:
    """Like asyncio.to_thread, but a call that hangs does not hang the exit."""
    return await asyncio.wrap_future(detached(function, *arguments))


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """An event loop that runs on a thread of its own until it is stopped."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        loop.run_forever()
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    threading.Thread(target=serve, name=name, daemon=True).start()
    return loop
