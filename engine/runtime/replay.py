"""Executing a stored run again from its record alone, to find where it would now differ."""

import asyncio
from dataclasses import replace

from treadle.engine.core import events
from treadle.engine.core.results import Replay
from treadle.engine.core.settings import Limits
from treadle.engine.journal.replay_cache import Difference, ReplayCache, Unrecorded
from treadle.engine.journal.store import scoped
from treadle.engine.llm.backends.absent import AbsentBackend
from treadle.engine.llm.decoder import Decoder
from treadle.engine.prompts import wording
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.resume import Amendments
from treadle.engine.runtime.runner import Runner
from treadle.engine.runtime.setups import stand_ins
from treadle.engine.runtime.spec import Caller, RunSpec


async def replay(resources: Resources, run_id: str, amendments: Amendments, caller: Caller) -> Replay:
    """Replays a run with the routines that are granted now. It needs the tokenizer, but no model and no tools."""
    history = await asyncio.to_thread(resources.required_store().history, scoped(caller.scope, run_id))
    setup, recorded = history.setup, history.result
    routines = resources.grants.routines
    request, callables = amendments.applied(history.request), stand_ins(setup) | routines
    steps, unknown = [], []

    def listen(event: events.Event) -> None:
        if isinstance(event, events.StepStarted | events.RoundStarted):
            steps.append(event.path)
            if not history.get(type(event), event.path):
                unknown.append(event.path)
        if caller.listener:
            caller.listener(event)

    async def start() -> Decoder:
        if not (used := history.get(events.ModelUsed)):
            raise Unrecorded("it needs a model, and the record used none")
        return Decoder(await AbsentBackend.start(used.model, used.context, resources.backend), 1)

    without_model = resources.with_engine(start, setup.settings["thinking"])
    spec = RunSpec.of(
        request, replace(caller, listener=listen, check=None), resources, Limits(**setup.limits), callables
    )
    result = await Runner(spec, without_model, cache=ReplayCache(history, replaying=True)).run()
    problem = result._problem
    found: tuple[str, str] | None = None
    if isinstance(problem, Difference):
        found = (problem.path, str(problem))
    elif history.get(events.FrameClosed):  # the record of an unfinished run just ends, which is no difference
        if unknown or isinstance(problem, Unrecorded):
            found = (unknown[0], f"step {unknown[0]} is not in the record") if unknown else (steps[-1], str(problem))
        elif recorded.status == "done" and (result.status, result.answer) != ("done", recorded.answer):
            found = (
                "",
                f"the run differs from its record: it ends as {result.status}: {result.error or result.answer}",
            )
    now = setup.model_copy(
        update={
            "routines": setup.routines | {name: r.spec for name, r in routines.items()},
            "prompts": wording.fingerprint(),
        }
    )
    changes = list(now.changes_since(setup))
    step, difference = found or (None, None)
    return Replay(
        id=history.start.id, same=not found, steps=len(steps), difference=difference, step=step, changes=changes
    )
