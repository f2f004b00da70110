"""The Python API."""

import asyncio
import atexit
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from os import PathLike, fspath
from typing import Any, Self, TypedDict, TypeVar, Unpack

from pydantic import ValidationError

from treadle.engine.backends.protocol import Backend
from treadle.engine.events import Listener
from treadle.engine.results import Result, RunRequest
from treadle.engine.session import Session
from treadle.engine.settings import Limits, Settings
from treadle.engine.threads import background_loop
from treadle.engine.tools.grants import File, Grants, ProgramSpec, ToolSpec, load_program
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line

T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    inputs: Mapping[str, Any] | None
    """Values that the run gets as variables. They stay outside the prompt."""
    returns: Any
    """The answer's type: a Python type, a pydantic model, a JSON Schema, a list of labels or a type's name."""
    program: ProgramSpec | None
    """Written instructions, or their file, to run in place of the model's."""
    labels: Mapping[str, Any] | None
    """Label sets by name, with descriptions and examples, for leaves to use."""
    tools: Iterable[ToolSpec] | None
    """Tools for this run alone, beside the runtime's."""
    limits: Limits | Mapping[str, Any] | None
    id: str | None
    on_event: Listener | None
    """Called with each event, on the runtime's thread. It must not block."""


class Runtime:
    """Runs tasks and programs on one engine, which starts with the first request that needs it.

    All work happens on one event loop of its own, so the methods can be called from any thread or loop.
    """

    def __init__(
        self,
        model: File | None = None,
        *,
        engine: str | Backend | None = None,
        tools: Iterable[ToolSpec] | ToolSpec = (),
        routines: Iterable[ProgramSpec] | ProgramSpec = (),
        read: Iterable[File] | File = (),
        mcp: Mapping[str, Any] | File | None = None,
        allow_code: bool = False,
        limits: Limits | Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        named, backend = (engine, None) if isinstance(engine, str | None) else (None, engine)
        settings |= {"model": fspath(model) if isinstance(model, PathLike) else model, "engine": named}
        try:
            chosen = Settings(**{key: value for key, value in settings.items() if value is not None})
        except ValueError as error:
            raise UsageError(f"bad setting: {one_line(error)}") from None
        grants = Grants(tools, routines, read, mcp)
        self._session = Session(chosen, Limits().changed(limits), grants, allow_code, backend)
        self._loop = background_loop("treadle")
        self._tool_loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._closed = False
        atexit.register(self.close)

    def run(self, task: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Runs a task or a program. Raises UsageError for bad input; any other ending is in the result's `status`."""
        return self._wait(self._work(task, options, self._own_tool_loop))

    async def arun(self, task: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """`run` for async code. Async tools run on the caller's event loop."""
        caller = asyncio.get_running_loop()
        return await asyncio.wrap_future(self._submit(self._work(task, options, lambda: caller)))

    def _work(
        self, task: str | None, options: RunOptions, tool_loop: Callable[[], asyncio.AbstractEventLoop]
    ) -> Coroutine[Any, Any, Result]:
        fields: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        listener, tools = fields.pop("on_event", None), Grants(fields.pop("tools", ()))
        return self._session.run(_request(task, fields), listener, tool_loop, tools)

    def start(self) -> None:
        """Loads the model now, so that the first run does not wait for it."""
        self._wait(self._start())

    async def _start(self) -> None:
        await self._session.connect()
        await asyncio.shield(self._session.engine())

    def close(self) -> None:
        """Cancels what is running, and stops the engine and every other process that it started."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        atexit.unregister(self.close)
        try:
            asyncio.run_coroutine_threadsafe(self._session.close(), self._loop).result()
        finally:
            for loop in filter(None, (self._loop, self._tool_loop)):
                loop.call_soon_threadsafe(loop.stop)

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def _own_tool_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            self._tool_loop = self._tool_loop or background_loop("treadle-tools")
            return self._tool_loop

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self._closed:
            work.close()
            raise UsageError("this Runtime is closed")
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()


def _request(task: str | None, fields: dict[str, Any]) -> RunRequest:
    if "program" in fields:
        fields["program"] = load_program(fields["program"])
    inputs = {}
    for name, value in fields.get("inputs", {}).items():
        try:
            inputs[name] = jsontext.plain(value)
        except ValueError as error:
            raise UsageError(f"the input {name} is not JSON data: {one_line(error)}") from None
    try:
        return RunRequest.model_validate({**fields, "task": task, "inputs": inputs})
    except ValidationError as error:
        raise UsageError(one_line(error)) from None
