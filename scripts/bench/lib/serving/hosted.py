"""A server in a process of its own, for the benchmarks to send requests to."""

import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from lib.shared import instant_engine, small_tasks
from treadle import Runtime
from treadle.engine.llm.backends.scripted import builtin_chat
from treadle.serving.http.server import Server
from treadle.serving.http.settings import ServerSettings

STORE = "served.db"


def runtime_for(store: Path, settings: dict[str, Any] | None = None) -> Runtime:
    """A runtime on the model that `settings` name, or else on an engine that takes no time."""
    if settings:
        return Runtime(**settings, tools=small_tasks.TOOLS, store=store, limits={"instructions": 8})
    return Runtime(engine=instant_engine.InstantEngine(builtin_chat()), tools=[instant_engine.stock], store=store)


def _serve(store: Path, settings: dict[str, Any] | None, keys: Sequence[Any], pipe: Any, stop: Any) -> None:
    with runtime_for(store, settings) as runtime:
        server = Server(runtime, ServerSettings(host="127.0.0.1", port=0, api_key=list(keys)))
        server.stop = stop
        server.run(lambda: pipe.send(server.url))


@contextmanager
def served(
    folder: Path, settings: dict[str, Any] | None = None, keys: Sequence[str] = ()
) -> Iterator[tuple[str, psutil.Process]]:
    """Gives the server's address, on a port that the system picks, and its process."""
    context = multiprocessing.get_context("spawn")
    (ours, theirs), stop = context.Pipe(), context.Event()
    (process := context.Process(target=_serve, args=(folder / STORE, settings, keys, theirs, stop))).start()
    theirs.close()
    try:
        yield ours.recv(), psutil.Process(process.pid)
    finally:
        stop.set()
        process.join()
