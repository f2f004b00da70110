"""Runs one method on many trials at once, and notes what each run gave and cost."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import httpx

from lib.tasks.methods import chat, loops, product
from lib.tasks.methods.server import Server, Session, Stopped, Template
from lib.tasks.task import Record, Trial

BASELINES = {"native": chat.native, "direct": chat.direct, "react": loops.react, "plan": loops.plan}
METHODS = ("treadle", *BASELINES)
Solver = Callable[[Trial], Awaitable[Record]]
template_of = cache(Template)


def prompts_of(method: str) -> Any:
    """What a method is given beside the task."""
    if method in loops.PROMPTS["rules"]:
        return [chat.PROMPTS, loops.PROMPTS]
    return product.LIMITS if method == "treadle" else chat.PROMPTS


@dataclass(frozen=True)
class Engine:
    url: str
    model: str
    salt: str = ""
    """Requests share the prefix cache only with those that have the same salt."""
    thinking: int = 0


async def _card(client: httpx.AsyncClient) -> Any:
    return (await client.get("/v1/models", timeout=60)).raise_for_status().json()["data"][0]


async def _baseline(method: str, server: Server, trial: Trial) -> Record:
    session = Session(server)
    try:
        record = {"status": "done", **await BASELINES[method](session, trial)}
    except Stopped as stop:
        record = dict(zip(("status", "error"), stop.args, strict=True))
    return record | {key: getattr(session, key) for key in ("trace", "computed", "decoded", "outputs", "discarded")}


async def _noted(solve: Solver, trial: Trial) -> Record:
    return {"id": trial.task.id, **await solve(trial), "calls": trial.calls, "faults": trial.faults}


async def connected(engine: Engine, stack: AsyncExitStack) -> Server:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    client = httpx.AsyncClient(base_url=engine.url, timeout=None, trust_env=False, limits=limits)
    card = await _card(await stack.enter_async_context(client))
    return Server(client, template_of(engine.model), card["id"], card["max_model_len"], engine.salt)


async def started(engine: Engine, allow_code: bool, stack: AsyncExitStack) -> product.Runtime:
    runtime = product.Runtime(
        engine=engine.url, model=engine.model, thinking=engine.thinking, store=False, allow_code=allow_code
    )
    runtime.salt = engine.salt
    await asyncio.to_thread((await stack.enter_async_context(runtime)).start)
    return runtime


@asynccontextmanager
async def solver(method: str, engine: Engine, trials: Sequence[Trial]) -> AsyncIterator[Solver]:
    """Starts all that the trials need, so that none is timed while something loads."""
    async with AsyncExitStack() as stack:
        server = await connected(engine, stack)
        if method != "treadle":
            yield partial(_noted, partial(_baseline, method, server))
            return
        kinds = {trial.task.aid == "test_code" for trial in trials}
        runtimes = {allow_code: await started(engine, allow_code, stack) for allow_code in kinds}

        async def solve(trial: Trial) -> Record:
            record = await product.run(runtimes[trial.task.aid == "test_code"], trial)
            if record["status"] == "failed":
                await _card(server.client)  # a run that failed for want of a server is not saved
            return record

        yield partial(_noted, solve)


class Clock:
    """Divides wall time evenly among the trials that are running, so that their shares add up to it."""

    def __init__(self) -> None:
        self._running, self._share, self._then = 0, 0.0, time.perf_counter()

    def read(self, joining: int) -> tuple[float, float]:
        """The time, and the share that one trial running all along would have had."""
        now = time.perf_counter()
        self._share += (now - self._then) / max(self._running, 1)
        self._running, self._then = self._running + joining, now
        return now, self._share


async def run_all[T](
    solve: Callable[[T], Awaitable[Record]], trials: Sequence[T], load: int, done: Callable[[T, Record], None]
) -> None:
    waiting, clock = iter(trials), Clock()

    async def work() -> None:
        for trial in waiting:
            began, before = clock.read(+1)
            record = await solve(trial)
            ended, after = clock.read(-1)
            timing = {"seconds": ended - began, "share": after - before, "load": min(load, len(trials))}
            done(trial, record | timing)

    await asyncio.gather(*(work() for _ in range(load)))
