"""The Python API."""

import asyncio
import atexit
import threading
from collections.abc import Coroutine, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, Self, Unpack, overload

from treadle.engine.batch import api as batches
from treadle.engine.batch.api import BatchOptions, FileOptions, Rows
from treadle.engine.batch.summary import BatchSummary
from treadle.engine.batch.tuning.api import TuneOptions, tune
from treadle.engine.batch.tuning.report import Tuned
from treadle.engine.core.results import Replay, Result, RowResult
from treadle.engine.core.settings import Limits, Settings
from treadle.engine.core.threads import background_loop
from treadle.engine.data.files import notes_of
from treadle.engine.interpreter.chain.checks import Check
from treadle.engine.journal.store import Store
from treadle.engine.llm.backends.protocol import Backend
from treadle.engine.runtime.options import (
    ApproveOptions,
    ForkOptions,
    ReasonOptions,
    ReplayOptions,
    ResumeOptions,
    RunOptions,
    amendments_from,
    decision_from,
    request_from,
)
from treadle.engine.runtime.replay import replay
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.resume import fork, resume
from treadle.engine.runtime.runner import run_request
from treadle.engine.runtime.spec import Caller
from treadle.engine.tools.grants import File, Grants, ProgramSpec, ToolSpec
from treadle.grammars.errors import UsageError, one_line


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
        reading: Mapping[str, Any] | None = None,
        mcp: Mapping[str, Any] | File | None = None,
        allow_code: bool = False,
        limits: Limits | Mapping[str, Any] | None = None,
        store: File | bool | None = None,
        **settings: Any,
    ) -> None:
        named, backend = (engine, None) if isinstance(engine, str | None) else (None, engine)
        settings |= {"model": fspath(model) if isinstance(model, PathLike) else model, "engine": named}
        try:
            chosen = Settings(**{key: value for key, value in settings.items() if value is not None})
        except ValueError as error:
            raise UsageError(f"bad setting: {one_line(error)}") from None
        grants = Grants(tools, routines, read, mcp, reading)
        runs = None if store is False else Store(None if store is True else store)
        self.resources = Resources(chosen, Limits().changed(limits), grants, allow_code, backend, runs)
        """What the runtime's runs share, which must be used on the runtime's own loop."""
        self._loop = background_loop("treadle")
        self._tool_loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._closed = False
        atexit.register(self.close)

    @classmethod
    def for_run(cls, run_id: str, store: File | None = None, **overrides: Any) -> Self:
        """A runtime with the model, settings and granted files that a stored run had, apart from `overrides`."""
        with Store(store) as runs:
            setup = runs.setup(run_id)
        given = {key: value for key, value in overrides.items() if value is not None}
        if given.get("engine", setup.settings["engine"]) != setup.settings["engine"]:
            given.setdefault("engine_args", {})
        return cls(**setup.settings | setup.grants | given, store=runs.path)

    @property
    def store(self) -> Store:
        return self.resources.required_store()

    def run(self, task: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Runs a task or a program. Raises UsageError for bad input; any other ending is in the result's `status`."""
        return self.on_own_loop(run_request(self.resources, request_from(task, options), self._caller(options)))

    async def arun(self, task: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """`run` for async code. Async tools run on the caller's event loop."""
        return await self._await(run_request(self.resources, request_from(task, options), self._acaller(options)))

    def reason(self, question: str, **options: Unpack[ReasonOptions]) -> Result:
        """Has the model refine one state, round by round. A chain that stops unfinished is `unconverged`."""
        return self.on_own_loop(
            run_request(self.resources, request_from(question, options, "reason"), self._caller(options))
        )

    async def areason(self, question: str, **options: Unpack[ReasonOptions]) -> Result:
        return await self._await(
            run_request(self.resources, request_from(question, options, "reason"), self._acaller(options))
        )

    @overload
    def batch(self, rows: Rows, **options: Unpack[BatchOptions]) -> list[RowResult]: ...
    @overload
    def batch(self, rows: Rows, output: File, **options: Unpack[FileOptions]) -> BatchSummary: ...
    def batch(self, rows: Rows, output: File | None = None, **options: Any) -> Any:
        """Runs each row. It gives the results in order, or streams them to `output` as a restartable job."""
        return self.on_own_loop(self._batch(rows, output, options, self._caller(options)))

    @overload
    async def abatch(self, rows: Rows, **options: Unpack[BatchOptions]) -> list[RowResult]: ...
    @overload
    async def abatch(self, rows: Rows, output: File, **options: Unpack[FileOptions]) -> BatchSummary: ...
    async def abatch(self, rows: Rows, output: File | None = None, **options: Any) -> Any:
        return await self._await(self._batch(rows, output, options, self._acaller(options)))

    async def _batch(self, rows: Rows, output: File | None, options: Mapping[str, Any], caller: Caller) -> Any:
        if output is None:
            return await batches.to_results(self.resources, rows, options, caller)
        return await batches.to_file(self.resources, rows, output, options, caller)

    def tune(self, rows: Rows, output: File | None = None, **options: Unpack[TuneOptions]) -> Tuned:
        """Improves a labelling task from labelled rows. It gives a program, and saves that to `output`."""
        return self.on_own_loop(tune(self.resources, rows, output, options))

    async def atune(self, rows: Rows, output: File | None = None, **options: Unpack[TuneOptions]) -> Tuned:
        return await self._await(tune(self.resources, rows, output, options))

    def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result:
        """Goes on with a stored run, repeating no call that it finished."""
        return self.on_own_loop(resume(self.resources, run_id, amendments_from(options), self._caller(options)))

    async def aresume(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result:
        amendments = amendments_from(options)
        return await self._await(resume(self.resources, run_id, amendments, self._acaller(options)))

    def approve(self, run_id: str, **options: Unpack[ApproveOptions]) -> Result:
        """Decides on the calls that a paused run waits for, and goes on with it."""
        amendments, decision = amendments_from(options), decision_from(options)
        return self.on_own_loop(resume(self.resources, run_id, amendments, self._caller(options), decision))

    async def aapprove(self, run_id: str, **options: Unpack[ApproveOptions]) -> Result:
        amendments, decision = amendments_from(options), decision_from(options)
        return await self._await(resume(self.resources, run_id, amendments, self._acaller(options), decision))

    def fork(self, run_id: str, at: str | int, **options: Unpack[ForkOptions]) -> Result:
        """Starts a new run that shares all before the step `at`, and does everything from there afresh."""
        name, amendments = options.get("id"), amendments_from(options)
        return self.on_own_loop(fork(self.resources, run_id, str(at), name, amendments, self._caller(options)))

    async def afork(self, run_id: str, at: str | int, **options: Unpack[ForkOptions]) -> Result:
        name, amendments = options.get("id"), amendments_from(options)
        return await self._await(fork(self.resources, run_id, str(at), name, amendments, self._acaller(options)))

    def replay(self, run_id: str, **options: Unpack[ReplayOptions]) -> Replay:
        """Executes a stored run again from its recorded outputs and results, up to the first difference."""
        return self.on_own_loop(replay(self.resources, run_id, amendments_from(options), self._caller(options)))

    async def areplay(self, run_id: str, **options: Unpack[ReplayOptions]) -> Replay:
        amendments = amendments_from(options)
        return await self._await(replay(self.resources, run_id, amendments, self._acaller(options)))

    def _caller(self, options: Mapping[str, Any]) -> Caller:
        tools = Grants(specs) if (specs := options.get("tools")) else None
        check = Check.of(rule) if (rule := options.get("check")) else None
        notes = [note for value in (options.get("inputs") or {}).values() for note in notes_of(value)]
        return Caller(
            options.get("on_event"),
            self.tool_loop,
            tools,
            stored=options.get("store") is not False,
            check=check,
            notes=notes,
        )

    def _acaller(self, options: Mapping[str, Any]) -> Caller:
        loop = asyncio.get_running_loop()
        return replace(self._caller(options), tool_loop=lambda: loop)

    def start(self) -> None:
        """Loads the model now, so that the first run does not wait for it."""
        self.on_own_loop(self._start())

    async def _start(self) -> None:
        await self.resources.connect()
        await asyncio.shield(self.resources.engine())

    def close(self) -> None:
        """Cancels what is running, and stops the engine and every other process that the runtime started."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        atexit.unregister(self.close)
        try:
            asyncio.run_coroutine_threadsafe(self.resources.close(), self._loop).result()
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

    def tool_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            self._tool_loop = self._tool_loop or background_loop("treadle-tools")
            return self._tool_loop

    def _submit[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self._closed:
            work.close()
            raise UsageError("this Runtime is closed")
        return asyncio.run_coroutine_threadsafe(self._tracked(work), self._loop)

    async def _tracked[T](self, work: Coroutine[Any, Any, T]) -> T:
        return await self.resources.spawn(work)

    async def _await[T](self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self._submit(work))

    def on_own_loop[T](self, work: Coroutine[Any, Any, T]) -> T:
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()
