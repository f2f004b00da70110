"""The runs in progress: admitting them, waiting for them, cancelling them and taking them up after a restart."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from treadle.engine.core import events, large
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Result, Usage
from treadle.engine.core.settings import Limits
from treadle.engine.core.setup import Setup
from treadle.engine.data.table import Table
from treadle.engine.journal.codec import digest
from treadle.engine.journal.history import INTERRUPTED
from treadle.engine.journal.store import scoped
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.resume import Amendments, Decision, resume
from treadle.engine.runtime.runner import run_request
from treadle.engine.runtime.spec import Caller, new_id
from treadle.grammars.errors import Conflict, TreadleError, UsageError
from treadle.serving import output
from treadle.serving.http.errors import Busy, Closing
from treadle.serving.http.metrics import Metrics
from treadle.serving.http.settings import ServerSettings

type Left = Callable[[], Awaitable[Any]]
"""A function that returns once the client has gone."""


@dataclass
class Active:
    """A run that is in progress on the server."""

    id: str
    asked: str
    """A fingerprint of the run's request."""
    background: bool
    begun: asyncio.Event = field(default_factory=asyncio.Event)
    waiters: int = 0
    heard: float = field(default_factory=time.monotonic)
    """When the run had its last event."""
    task: asyncio.Task[Result] = field(init=False)


class Service:
    """Starts, resumes and cancels runs for the routes, within the server's queue and limits."""

    def __init__(
        self, resources: Resources, settings: ServerSettings, tool_loop: Callable[[], asyncio.AbstractEventLoop]
    ) -> None:
        self.resources, self.store, self.metrics = resources, resources.required_store(), Metrics()
        self.closing = False
        self._settings, self._tool_loop = settings, tool_loop
        self._active: dict[str, Active] = {}
        self._looking_up = asyncio.Lock()
        """Is held from looking an id up until its run is in progress, so that no other request starts it too."""
        self._counts: Counter[bool] = Counter()
        for background, kind in enumerate(("interactive", "background")):
            self.metrics.active.labels(kind).set_function(lambda key=bool(background): self._counts[key])  # type: ignore[misc]

    def lowered(self, limits: Any) -> dict[str, Any]:
        if not isinstance(limits := limits or {}, Mapping):
            raise UsageError("`limits` must be an object")
        most, asked = self.resources.limits, self.resources.limits.changed(limits)
        for name in Limits.model_fields:
            if getattr(asked, name) > getattr(most, name):
                raise UsageError(
                    f"a request can lower the limit `{name}`, but not raise it above {getattr(most, name)}"
                )
        return dict(limits)

    def _launch(
        self, owner: str, run: Active, work: Callable[[Caller], Coroutine[Any, Any, Result]], admit: bool = True
    ) -> Active:
        if self.closing:
            raise Closing("the server is shutting down")
        if admit and self._counts[run.background] >= self._settings.queue:
            self.metrics.refused.inc()
            raise Busy(f"the server has {self._settings.queue} such runs in progress, which is its `queue`")
        name, measure = scoped(owner, run.id), self.metrics.listener()

        def listen(event: events.Event) -> None:
            measure(event)
            run.heard = time.monotonic()
            if isinstance(event, events.RunStarted | events.RunResumed):
                run.begun.set()

        def ended(task: asyncio.Task[Result]) -> None:
            del self._active[name]
            self._counts[run.background] -= 1
            run.begun.set()
            if not task.cancelled() and (error := task.exception()) and not admit:
                output.note(f"the run {name} cannot go on: {error}")

        note = {"asked": run.asked, "background": run.background}
        caller = Caller(listen, self._tool_loop, scope=owner, salt=owner, background=run.background, metadata=note)
        run.task = self.resources.spawn(work(caller))
        run.task.add_done_callback(ended)
        self._active[name] = run
        self._counts[run.background] += 1
        return run

    async def submit(self, owner: str, request: RunRequest, background: bool, **given: Any) -> Active | None:
        """Starts a run, or gives the one in progress under its id. None if that run is stored and not in progress.

        What is `given` goes into the run's Caller.
        """
        request = request.model_copy(update={"limits": self.lowered(request.limits)})
        asked = await _fingerprint(request)
        async with self._looking_up if request.id else nullcontext():
            if request.id:
                run = self._active.get(name := scoped(owner, request.id))
                if run or await self._is_stored(name):
                    if asked != (run.asked if run else (await self._setup(name)).note.get("asked")):
                        raise Conflict(f"the id {request.id} belongs to a different request")
                    return run
            request = request.model_copy(update={"id": (run_id := request.id or new_id())})
            return self._launch(
                owner,
                Active(run_id, asked, background),
                lambda caller: run_request(self.resources, request, replace(caller, **given)),
            )

    async def resubmit(
        self,
        owner: str,
        run_id: str,
        limits: Any,
        background: bool,
        decision: Decision | None = None,
        admit: bool = True,
    ) -> Active:
        """Goes on with a stored run."""
        async with self._looking_up:
            if (name := scoped(owner, run_id)) in self._active:
                raise Conflict(f"the run {run_id} is still running")
            setup, most = await self._setup(name), self.resources.limits.model_dump()
            kept = {key: min(value, most[key]) for key, value in setup.limits.items()}
            amendments = Amendments(kept | self.lowered(limits))
            run = Active(run_id, setup.note.get("asked", ""), background)
            return self._launch(
                owner, run, lambda caller: resume(self.resources, run_id, amendments, caller, decision), admit
            )

    async def _is_stored(self, name: str) -> bool:
        return await asyncio.to_thread(self.store.status, name) is not None

    async def _setup(self, name: str) -> Setup:
        return await asyncio.to_thread(self.store.setup, name)

    def quiet_seconds(self, owner: str, run_id: str) -> float:
        """How long ago a run that is in progress here had its last event."""
        run = self._active.get(scoped(owner, run_id))
        return time.monotonic() - run.heard if run else 0.0

    async def outcome(self, owner: str, run: Active, left: Left | None) -> Result:
        """Waits for a run's result, or until `left` says that the client has gone.

        Without `left` it waits only until the run is stored. A run that nobody waits for any more is cancelled.
        """
        run.waiters += 1
        other = asyncio.ensure_future(left() if left else run.begun.wait())
        try:
            await asyncio.wait([run.task, other], return_when=asyncio.FIRST_COMPLETED)
        finally:
            other.cancel()
            run.waiters -= 1
            if left and not (run.waiters or run.background):
                run.task.cancel("its client has left")
        if not run.task.done():
            return Result(id=run.id, status="running", usage=Usage())
        return await self.result(owner, run.id) if run.task.cancelled() else run.task.result()

    async def result(self, owner: str, run_id: str) -> Result:
        return await asyncio.to_thread(self.store.result, scoped(owner, run_id))

    async def cancel(self, owner: str, run_id: str) -> None:
        if run := self._active.get(scoped(owner, run_id)):
            await run.begun.wait()
            run.task.cancel("it was cancelled")
            await asyncio.wait([run.task])

    async def take_up(self, owners: Iterable[str]) -> None:
        """Resumes the background runs that a shutdown, a crash or a dead engine cut off."""
        for owner in owners:
            for name in await asyncio.to_thread(self.store.interrupted, owner):
                try:
                    if (await self._setup(name)).note.get("background"):
                        await self.resubmit(owner, name.removeprefix(scoped(owner, "")), None, True, admit=False)
                except TreadleError as error:
                    output.note(f"the run {name} cannot go on: {error}")

    async def drain(self, seconds: float) -> None:
        """Takes no more runs, gives those in progress `seconds` to end, and then interrupts them."""
        self.closing = True
        if tasks := [run.task for run in self._active.values()]:
            await asyncio.wait(tasks, timeout=seconds)
            for task in tasks:
                task.cancel(INTERRUPTED)
            await asyncio.wait(tasks)


async def _fingerprint(request: RunRequest) -> str:
    """A hash of a request without its id. Two clients may write one request with its keys in different orders."""
    plain = request.model_dump(mode="json", exclude={"id", "inputs"}) | {"inputs": request.inputs}

    def hashed() -> str:
        inputs = {key: data.fingerprint if isinstance(data, Table) else data for key, data in request.inputs.items()}
        return digest(b"".join(large.pieces(plain | {"inputs": inputs}, sort=True)))

    return await asyncio.to_thread(hashed) if large.is_large(plain) else hashed()
