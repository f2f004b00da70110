"""The async core of every interface: it owns the engine, the grants and the sandbox, and takes runs to their end."""

import asyncio
import itertools
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from treadle.engine import events
from treadle.engine.backends.protocol import Backend
from treadle.engine.data.passages import Corpus
from treadle.engine.decoder import Decoder
from treadle.engine.interpreter import export, improvising, programs
from treadle.engine.interpreter.check import Checker
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.run import Run
from treadle.engine.interpreter.values import Value
from treadle.engine.results import Result, RunRequest, Status, Usage
from treadle.engine.sandbox import Sandbox
from treadle.engine.settings import Limits, Settings
from treadle.engine.tools import code
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Grants, Routine
from treadle.grammars import jsontext
from treadle.grammars.errors import BackendError, LimitError, StepError, UsageError, past_limit
from treadle.grammars.types import ValueType


class Session:
    def __init__(
        self, settings: Settings, limits: Limits, grants: Grants, allow_code: bool, backend: Backend | None
    ) -> None:
        self.settings = settings
        self.limits = limits
        self.grants = grants
        self._sandbox = Sandbox()
        self._allow_code = allow_code
        self._given = backend
        self._engine: asyncio.Future[Decoder] | None = None
        self._connected: asyncio.Future[None] | None = None
        self._ranks = itertools.count()
        self._running: set[asyncio.Task[Any]] = set()
        if allow_code:
            grants.add(code.code_tool(self._sandbox, limits))

    def engine(self) -> asyncio.Future[Decoder]:
        """The decoder, whose engine starts when it is first asked for. A start that failed is tried again."""
        if self._engine is None or (self._engine.done() and self._engine.exception()):
            self._engine = asyncio.create_task(self._start())
        return self._engine

    async def _start(self) -> Decoder:
        from treadle.engine.backends.start import start_backend

        return Decoder(self._given or await start_backend(self.settings), self.settings.concurrency)

    async def connect(self) -> None:
        """Starts the MCP servers and checks the routines, once."""
        self._connected = self._connected or asyncio.create_task(self._connect())
        await asyncio.shield(self._connected)

    async def _connect(self) -> None:
        await self.grants.connect()
        for name, target in self.grants.callables.items():
            if isinstance(target, Routine):
                checker = Checker(f"the routine {name}", self.grants.callables, self.grants.folders)
                checker.check(target.program.instructions, target.parameters)

    async def run(
        self,
        request: RunRequest,
        listener: events.Listener | None,
        tool_loop: Callable[[], asyncio.AbstractEventLoop],
        tools: Grants | None = None,
    ) -> Result:
        """Raises UsageError for a request that is wrong in itself. Every other ending is a Result."""
        self._running.add(task := asyncio.create_task(self._run(request, listener, tool_loop, tools)))
        task.add_done_callback(self._running.discard)
        return await task

    async def _run(
        self,
        request: RunRequest,
        listener: events.Listener | None,
        tool_loop: Callable[[], asyncio.AbstractEventLoop],
        tools: Grants | None,
    ) -> Result:
        await self.connect()
        history: list[events.Event] = []

        def emit(event: events.Event) -> None:
            if export.wanted(event):
                history.append(event)
            if listener:
                listener(event)

        limits, clock = self.limits.changed(request.limits), asyncio.get_running_loop().time
        callables, returns = self._callables(request, limits, tools), _returns(request)
        began, name, deadline = clock(), request.id or uuid.uuid4().hex[:12], asyncio.timeout(limits.seconds)
        shared = (self.grants, callables, request.labels, self._sandbox, self.engine, tool_loop)
        run = Run(self.settings, limits, *shared, emit, next(self._ranks), deadline)
        emit(events.RunStarted("", name, request, returns.schema))
        value, error = Value(None), None
        status: Status = "done"
        try:
            async with deadline:
                value = await _perform(run, request, returns)
        except (StepError, LimitError, BackendError) as problem:
            status, error = problem.status, str(problem)
        except TimeoutError:
            status, error = "limit", past_limit("seconds", limits.seconds)
        budget = run.budget
        spent = {"instructions": budget.instructions, "discarded_outputs": budget.discarded, **asdict(budget.cost)}
        result = Result(
            id=name,
            status=status,
            answer=value.data,
            error=error,
            skipped=[entry for loop in value.loops for entry in loop.skipped],
            usage=Usage(**spent, seconds=round(clock() - began - run.waited, 4)),
            not_found=value.missed,
            probability=value.probability,
            sources=list(value.sources) if not value.missed else [],
            loops=list(value.loops),
        )
        result._returns, result._history = returns, history
        emit(events.RunFinished("", result))
        return result

    def _callables(self, request: RunRequest, limits: Limits, tools: Grants | None) -> Mapping[str, Tool | Routine]:
        callables = self.grants.callables | (tools.callables if tools else {})
        if self._allow_code and limits != self.limits:
            callables[code.NAME] = code.code_tool(self._sandbox, limits)
        if request.program and request.program.name:
            callables[request.program.name] = Routine(request.program)
        return callables

    async def close(self) -> None:
        pending = [*self._running, *(task for task in (self._engine, self._connected) if task)]
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
        try:
            await self.grants.close()
            if self._engine and not self._engine.cancelled() and not self._engine.exception() and not self._given:
                await self._engine.result().backend.close()
        finally:
            self._sandbox.close()


def _returns(request: RunRequest) -> ValueType:
    try:
        declared = request.program.returns if request.program else None
        return ValueType.of(declared if request.returns is None else request.returns)
    except ValueError as error:
        raise UsageError(f"bad `returns`: {error}") from None


async def _perform(run: Run, request: RunRequest, returns: ValueType) -> Value:
    program, inputs = request.program, {}
    for name, data in request.inputs.items():
        if name in run.grants.folders:
            raise UsageError(f"an input and a granted folder are both named {name}")
        if jsontext.size(data) > run.limits.value_bytes:
            run.budget.refuse("value_bytes", f"the input {name}")
        inputs[name] = Value(data, Corpus(name, data))
    title = request.task or (program and program.name) or "program"
    frame = Frame(run, inputs, returns, stack=(title,), by_model=program is None)
    if program is None:
        return await programs.framed(frame, improvising.improvise(frame, title))
    for name, spec in program.parameters.items():
        if name not in inputs:
            raise UsageError(f"the program needs the input {name}")
        try:
            inputs[name] = replace(inputs[name], data=ValueType.of(spec).check(inputs[name].data))
        except ValueError as error:
            raise UsageError(f"the input {name} does not fit the program: {error}") from None
    count = Checker("the program", run.callables, run.grants.folders).check(program.instructions, inputs)
    if count > run.limits.instructions:
        run.budget.refuse("instructions", f"the program has {count} instructions")
    return await programs.framed(frame, programs.follow(frame, program.instructions))
