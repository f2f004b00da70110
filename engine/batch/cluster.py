"""Rows on a Ray cluster, with one engine in each of its workers. Ray places the workers and restarts those that die."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from treadle.engine.batch.placement import Placement
from treadle.engine.batch.workers import BadRow, LocalWorker
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Effect
from treadle.engine.core.threads import in_thread
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.spec import Caller
from treadle.engine.tools.functions import Tool
from treadle.grammars.errors import BackendError, TreadleError, UsageError, one_line

_PATIENCE_SECONDS = 900
_MAX_LOSSES = 5
_WATCH_SECONDS = 10


class _Host:
    """The Ray actor that runs rows. It keeps no journal, since one would be lost with the worker."""

    def __init__(self, factory: Callable[[], Resources]) -> None:
        self._factory = factory
        self._worker: LocalWorker | None = None

    async def ready(self) -> TreadleError | None:
        try:
            if not self._worker:
                resources = self._factory()
                self._worker = LocalWorker(resources, Caller(in_bulk=True))
            await self._worker.resources.connect()
        except TreadleError as error:
            return error
        return None

    async def execute(self, name: str, request: RunRequest) -> dict[str, Any] | Exception:
        """Runs one row. An error is returned, since Ray would wrap one that is raised."""
        if error := await self.ready():
            return error
        assert self._worker
        try:
            return await self._worker.execute("", name, request, False, ())
        except (BadRow, TreadleError) as problem:
            return problem


class Cluster:
    """A worker that sends each row to the least loaded Ray actor, and sends it again if that actor dies."""

    def __init__(self, ray: Any) -> None:
        self._ray, self.width = ray, 0
        self._loads: dict[Any, int] = {}
        """The rows in flight on each worker that is up."""
        self._joining: dict[Any, asyncio.Task[None]] = {}
        self._failure: Exception | None = None
        self._joined = asyncio.Event()

    def add(self, host: Any, width: int) -> None:
        self.width += width
        self._await(host)

    def _await(self, host: Any) -> None:
        self._loads.pop(host, None)
        if host not in self._joining:
            self._joining[host] = asyncio.create_task(self._join(host))

    async def _join(self, host: Any) -> None:
        while True:
            try:
                self._failure = await host.ready.remote() or self._failure
                break
            except self._ray.exceptions.ActorUnavailableError:
                await asyncio.sleep(1)
            except self._ray.exceptions.RayError as error:
                self._failure = BackendError(f"a Ray worker cannot start: {one_line(error)}")
                break
        del self._joining[host]
        self._loads[host] = 0
        self._joined.set()

    async def _least_loaded(self) -> Any:
        while not self._loads:
            self._joined.clear()
            try:
                await asyncio.wait_for(self._joined.wait(), _PATIENCE_SECONDS)
            except TimeoutError:
                raise BackendError(f"Ray has had no worker for {_PATIENCE_SECONDS} s") from None
        if self._failure:
            raise self._failure
        return min(self._loads, key=self._loads.__getitem__)

    async def execute(
        self, scope: str, name: str, request: RunRequest, again: bool, made: Sequence[Effect]
    ) -> dict[str, Any]:
        for _ in range(_MAX_LOSSES):
            self._loads[host := await self._least_loaded()] += 1
            try:
                outcome: dict[str, Any] | Exception = await host.execute.remote(name, request)
            except self._ray.exceptions.RayActorError as error:
                outcome = BackendError(f"Ray's workers keep dying: {one_line(error)}")
            else:
                if isinstance(outcome, BackendError) and host in self._loads:  # its engine is dead, so it starts anew
                    self._ray.kill(host, no_restart=False)
            if not isinstance(outcome, BackendError):
                if host in self._loads:
                    self._loads[host] -= 1
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
            self._await(host)
        assert isinstance(outcome, Exception)
        raise outcome

    def close(self) -> None:
        for task in self._joining.values():
            task.cancel()


@asynccontextmanager
async def cluster(address: str, resources: Resources) -> AsyncIterator[Cluster]:
    """Starts the workers that the cluster's nodes can hold, and more as nodes join it."""
    if not find_spec("ray"):
        raise UsageError("Ray is not installed: install Treadle with its `ray` extra")
    for name, target in resources.grants.callables.items():
        if isinstance(target, Tool) and (target.approval or not target.repeatable):
            raise UsageError(
                f"with Ray a lost worker's rows run again, so {name} must be repeatable and need no approval"
            )
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray: Any = import_module("ray")

    if own := not ray.is_initialized():
        try:
            await in_thread(lambda: ray.init(address, log_to_driver=False, logging_level=logging.ERROR))
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise BackendError(f"cannot reach Ray at {address}: {one_line(error)}") from None
    actor: Any = ray.remote(max_restarts=-1, max_concurrency=2 * resources.settings.concurrency)(_Host)
    placement, workers, hosts = Placement(resources.settings, bool(resources.backend)), Cluster(ray), []

    async def grow() -> None:
        for need in placement.more([node["Resources"] for node in await in_thread(ray.nodes) if node["Alive"]]):
            hosts.append(actor.options(**need).remote(resources.factory()))
            workers.add(hosts[-1], resources.settings.concurrency)

    async def watch() -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await grow()

    watching = asyncio.create_task(watch())
    try:
        await grow()
        if not hosts:
            raise UsageError(f"the Ray cluster at {address} has no node that can hold an engine")
        yield workers
    finally:
        watching.cancel()
        workers.close()
        for host in hosts:
            ray.kill(host)
        if own:
            await in_thread(ray.shutdown)
