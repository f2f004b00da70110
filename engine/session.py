"""The async core of every interface: it owns the engine, the grants, the sandbox and the store."""

import asyncio
import itertools
import uuid
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from treadle.engine import events
from treadle.engine.backends.protocol import Backend
from treadle.engine.chain.checks import Check
from treadle.engine.decoder import Decoder
from treadle.engine.interpreter.check import Checker
from treadle.engine.interpreter.run import Run
from treadle.engine.job import Job
from treadle.engine.journal.history import History
from treadle.engine.journal.past import Past
from treadle.engine.journal.recorder import Recorder
from treadle.engine.journal.setup import Setup
from treadle.engine.journal.store import Store
from treadle.engine.results import Effect, Result, RunRequest
from treadle.engine.sandbox import Sandbox
from treadle.engine.settings import Limits, Settings
from treadle.engine.sitting import Sitting
from treadle.engine.tools import code
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Grants, Routine
from treadle.engine.tools.turns import Turn
from treadle.grammars.errors import UsageError

T = TypeVar("T")
_BEHIND = 2**48
_NO_PAST = Past(History("", []))


def new_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class Caller:
    """What whoever asks for a run brings to it."""

    listener: events.Listener | None = None
    tool_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.get_running_loop
    tools: Grants | None = None
    scope: str = ""
    stored: bool = True
    in_bulk: bool = False
    """One of a batch's many runs: it is first written with its first call, and a choice's sources are not sought."""
    check: Check | None = None
    salt: str = ""
    """Callers with different salts share no prefix cache."""
    background: bool = False
    """Its outputs wait for those of every run that is not."""
    note: Mapping[str, Any] | None = None
    """Kept with the run, for the caller to read back."""
    notes: Sequence[str] = ()
    """What was left out or changed when the inputs were read from their files."""
    earlier_effects: Sequence[Effect] = ()


class Session:
    def __init__(
        self,
        settings: Settings,
        limits: Limits,
        grants: Grants,
        allow_code: bool,
        backend: Backend | None,
        store: Store | None = None,
    ) -> None:
        self.settings = settings
        self.limits = limits
        self.grants = grants
        self.store = store
        self.backend = backend
        """One that the user made, and closes."""
        self._sandbox = Sandbox()
        self._allow_code = allow_code
        self._engine: asyncio.Future[Decoder] | None = None
        self._connected: asyncio.Future[None] | None = None
        self._turns: dict[str, Turn] = defaultdict(Turn)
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

        return Decoder(self.backend or await start_backend(self.settings), self.settings.concurrency)

    async def connect(self) -> None:
        """Starts the MCP servers and checks the routines, once. A start that failed is tried again."""
        if self._connected is None or (self._connected.done() and self._connected.exception()):
            self._connected = asyncio.create_task(self._connect())
        await asyncio.shield(self._connected)

    async def _connect(self) -> None:
        await self.grants.connect()
        for name, target in self.grants.callables.items():
            if isinstance(target, Routine):
                checker = Checker(f"the routine {name}", self.grants.callables, self.grants.folders)
                checker.check(target.program.instructions, target.parameters)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that closing the session cancels and waits for."""
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)
        return task

    async def run(self, request: RunRequest, caller: Caller) -> Result:
        """Raises UsageError or StoreError if the run cannot begin. Every other ending is a Result."""
        await self.connect()
        return await self.begin(
            self.job(request.id or new_id(), request, self.limits.changed(request.limits), caller), caller
        )

    async def begin(self, job: Job, caller: Caller) -> Result:
        if not (self.store and caller.stored):
            if gated := [
                name for name, target in job.callables.items() if isinstance(target, Tool) and target.approval
            ]:
                raise UsageError(f"{gated[0]} needs approval, which only a stored run can wait for")
            sitting = self.sitting(job, caller)
            sitting.note(job.start(None))
            return await sitting.finish()
        start = job.start(self.setup(job, caller))
        with self.store.creating(caller.scope, start) as recorder:
            sitting = self.sitting(job, caller, recorder=recorder)
            sitting.note(start)
            if not caller.in_bulk:
                recorder.flush()
            return await sitting.finish()

    def job(self, name: str, request: RunRequest, limits: Limits, caller: Caller) -> Job:
        callables = self.grants.callables | (caller.tools.callables if caller.tools else {})
        if self._allow_code and limits != self.limits:
            callables[code.NAME] = code.code_tool(self._sandbox, limits)
        notes = list(
            dict.fromkeys([*caller.notes, *(n for folder in self.grants.folders.values() for n in folder.notes)])
        )
        job = Job.of(name, request, limits, self.grants, callables)
        return replace(job, check=caller.check, notes=notes, earlier_effects=caller.earlier_effects)

    def recipe(self) -> dict[str, Any]:
        """The arguments for a session like this in another process, with those of its grants under `grants`."""
        shared = {"settings": self.settings, "limits": self.limits, "allow_code": self._allow_code}
        return {**shared, "grants": self.grants.arguments, "backend": self.backend}

    def setup(self, job: Job, caller: Caller) -> Setup:
        own = job.request.program and job.request.program.name
        granted: Mapping[str, Tool | Routine] = {name: target for name, target in job.callables.items() if name != own}
        setup = Setup.of(self.settings, job.limits, self.grants, self._allow_code, granted)
        own_parts = {
            "check": job.check and job.check.origin,
            "note": caller.note or {},
            "earlier_effects": list(job.earlier_effects),
        }
        return setup.model_copy(update=own_parts) if any(own_parts.values()) else setup

    def sitting(
        self, job: Job, caller: Caller, past: Past = _NO_PAST, recorder: Recorder | None = None, **changes: Any
    ) -> Sitting:
        shared: dict[str, Any] = {
            "settings": self.settings,
            "grants": self.grants,
            "sandbox": self._sandbox,
            "engine": self.engine,
            "turns": self._turns,
        }
        make_run = partial(
            Run,
            **shared | changes,
            tool_loop=caller.tool_loop,
            cites=not caller.in_bulk,
            salt=caller.salt,
            rank=next(self._ranks) + caller.background * _BEHIND,
        )
        return Sitting(job, make_run, past, recorder, caller.listener)

    async def close(self) -> None:
        pending = [*self._running, *(task for task in (self._engine, self._connected) if task)]
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
        try:
            await self.grants.close()
            if self._engine and not self._engine.cancelled() and not self._engine.exception() and not self.backend:
                await self._engine.result().backend.close()
        finally:
            self._sandbox.close()
            if self.store:
                self.store.close()
