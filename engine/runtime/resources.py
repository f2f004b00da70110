"""What all the runs of one runtime share."""

import asyncio
import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Self

from treadle.engine.core.settings import Limits, Settings
from treadle.engine.interpreter.checker import Checker
from treadle.engine.journal.store import Store
from treadle.engine.llm.backends.protocol import Backend
from treadle.engine.llm.decoder import Decoder
from treadle.engine.tools import code
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Grants, Routine
from treadle.engine.tools.sandbox import Sandbox
from treadle.engine.tools.sql.pool import SqlPool
from treadle.engine.tools.turns import Turn
from treadle.grammars.errors import UsageError

_BEHIND = 2**48


class Resources:
    """Owns the engine, the grants, the sandboxes and the store. It must be used on one event loop."""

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
        """A back end that the user made, and that the user closes."""
        self._sandboxes: dict[str, Sandbox] = {}
        self._sql_pools: dict[str, SqlPool] = {}
        self.allow_code = allow_code
        self._engine: asyncio.Future[Decoder] | None = None
        self._start_engine: Callable[[], asyncio.Future[Decoder]] = lambda: asyncio.create_task(self._start())
        self._connected: asyncio.Future[None] | None = None
        self.turns: dict[str, Turn] = defaultdict(Turn)
        self._ranks = itertools.count()
        self._running: set[asyncio.Task[Any]] = set()
        if allow_code:
            grants.add(code.code_tool(self.sandbox(""), limits))

    def sandbox(self, key: str) -> Sandbox:
        """Each API key has its own, so that its expressions never wait for another's."""
        return self._sandboxes.get(key) or self._sandboxes.setdefault(key, Sandbox())

    def sql(self, key: str) -> SqlPool:
        return self._sql_pools.get(key) or self._sql_pools.setdefault(key, SqlPool())

    def engine(self) -> asyncio.Future[Decoder]:
        """The decoder, whose engine starts when it is first asked for. A start that failed is tried again."""
        if self._engine is None or (self._engine.done() and self._engine.exception()):
            self._engine = self._start_engine()
        return self._engine

    async def _start(self) -> Decoder:
        from treadle.engine.llm.backends.start import start_backend

        return Decoder(self.backend or await start_backend(self.settings), self.settings.concurrency)

    async def connect(self) -> None:
        """Starts the MCP servers and checks the routines, once. A start that failed is tried again."""
        if self._connected is None or (self._connected.done() and self._connected.exception()):
            self._connected = asyncio.create_task(self._connect())
        await asyncio.shield(self._connected)

    async def _connect(self) -> None:
        await self.grants.connect()
        for name, routine in self.grants.routines.items():
            checker = Checker(f"the routine {name}", self.grants.callables, self.grants.folders)
            checker.check(routine.program.instructions, routine.parameters)

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that `close` cancels and waits for."""
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)
        return task

    def callables(self, limits: Limits, key: str = "") -> dict[str, Tool | Routine]:
        """The granted tools and routines, with the code tester held to these limits and to this key's sandbox."""
        is_changed = self.allow_code and (key or limits != self.limits)
        return self.grants.callables | ({code.NAME: code.code_tool(self.sandbox(key), limits)} if is_changed else {})

    def next_rank(self, background: bool) -> int:
        """A new run's place in the queue for the engine: after all older runs, and before those in the background."""
        return next(self._ranks) + background * _BEHIND

    def required_store(self) -> Store:
        if not self.store:
            raise UsageError("this Runtime has no store")
        return self.store

    def with_engine(self, start: Callable[[], Coroutine[Any, Any, Decoder]], thinking: int) -> Self:
        """A view of these resources with another engine, for one run. Only the original is closed."""
        view = copy.copy(self)
        view.settings, view._engine = self.settings.model_copy(update={"thinking": thinking}), None
        view._start_engine = lambda: self.spawn(start())
        return view

    def factory(self) -> Callable[[], Resources]:
        """A picklable function that makes the same resources, without a store, in another process."""
        return partial(_remade, self.settings, self.limits, self.grants.arguments, self.allow_code, self.backend)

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
            for sandbox in self._sandboxes.values():
                sandbox.close()
            for pool in self._sql_pools.values():
                pool.close()
            if self.store:
                self.store.close()


def _remade(settings: Settings, limits: Limits, grants: Any, allow_code: bool, backend: Backend | None) -> Resources:
    return Resources(settings, limits, Grants(*grants), allow_code, backend)
