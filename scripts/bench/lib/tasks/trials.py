"""Runs one method on tasks, and notes what each run gave and cost."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from lib.shared import common
from lib.tasks import baselines
from lib.tasks.baselines import MAX_STEPS
from lib.tasks.public_tasks import CODE_TOOL
from lib.tasks.task import Task, Trial
from treadle.engine.core import events
from treadle.engine.core.paths import WRITING
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.settings import Limits, Settings
from treadle.engine.llm.backends.protocol import Backend
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.runner import run_request
from treadle.engine.runtime.spec import Caller
from treadle.engine.tools.grants import Grants

Record = dict[str, Any]


async def _treadle(resources: Resources, trial: Trial) -> Record:
    task, seen = trial.task, list[events.Event]()
    request = RunRequest(task=task.text, inputs=task.inputs, returns=task.returns)
    grants = Grants([*trial.tools, *[CODE_TOOL] * task.code])
    result = await run_request(resources, request, Caller(seen.append, tools=grants))
    outputs = [event for event in seen if isinstance(event, events.Decoded)]
    usage, vocabulary = result.usage, resources.engine().result().vocabulary
    calls = (e for e in seen if isinstance(e, events.StepStarted) and e.instruction.op == "call")
    ends = {event.path + WRITING: event for event in seen if isinstance(event, events.StepFinished)}
    return {
        "answer": result.answer,
        "error": result.error,
        "steps": sum(not event.discarded for event in outputs),
        "discarded": usage.discarded_outputs,
        "total_tokens": sum(len(event.prompt) + len(event.output.tokens) for event in outputs),
        "computed_tokens": usage.prompt_tokens - usage.cached_tokens + usage.decoded_tokens,
        "depth": max((len(e.stack) - bool(getattr(e.instruction, "name", None)) for e in calls), default=0),
        "trace": "\n".join(
            f"{e.path} {vocabulary.decode(e.output.tokens)} => {e.discarded or _outcome(ends.get(e.path))}"
            for e in outputs
        ),
    }


def _outcome(end: events.StepFinished | None) -> str:
    return (end.error or str(list(end.changed.values()))[1:-1][:200]) if end else ""


async def _baseline(method: str, backend: Backend, trial: Trial) -> Record:
    agent = baselines.Agent(metered := common.Metered(backend), trial, method)
    start, answer, error = len(agent.tokens), None, None
    try:
        answer = await baselines.METHODS[method](agent)
    except baselines.Failed as failure:
        error = str(failure)
    total = sum(len(sent.request.prompt) + sent.passes for sent in metered.sent)
    return {
        "answer": answer,
        "error": error,
        "steps": agent.steps,
        "discarded": agent.discarded,
        "total_tokens": total,
        "computed_tokens": total - sum(sent.cached for sent in metered.sent),
        "depth": 0,
        "trace": backend.chat.vocabulary.decode(agent.tokens[start:]),
    }


async def run_all(
    method: str, backend: Backend, trials: Sequence[tuple[Task, str]], load: int, done: Callable[[Record], None]
) -> None:
    """Each record's `share` is the wall time since the one before it, so shares add up even across a resume."""
    resources, turns = (
        Resources(Settings(), Limits(instructions=MAX_STEPS), Grants(), False, backend),
        asyncio.Semaphore(load),
    )
    last = time.perf_counter()

    async def one(task: Task, fault: str) -> None:
        nonlocal last
        async with turns:
            trial, began = Trial(task, fault), time.perf_counter()
            record = await (_treadle(resources, trial) if method == "treadle" else _baseline(method, backend, trial))
        now = time.perf_counter()
        record |= {"id": task.id, "family": task.family, "fault": fault, "faults": trial.faults}
        record |= {"seconds": now - began, "share": now - last}
        last = now
        done({**record, "solved": await asyncio.to_thread(task.check, record["answer"], trial.calls)})

    try:
        await asyncio.gather(*(one(task, fault) for task, fault in trials))
    finally:
        await resources.close()
