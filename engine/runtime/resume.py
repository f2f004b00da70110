"""Taking a stored run up again: to resume it, to decide on its waiting calls, or to fork it."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from treadle.engine.core import events
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Result
from treadle.engine.core.settings import Limits
from treadle.engine.journal import rewinding
from treadle.engine.journal.history import History, Stored
from treadle.engine.journal.recorder import Recorder
from treadle.engine.journal.replay_cache import ReplayCache
from treadle.engine.journal.store import scoped
from treadle.engine.journal.tree import Tree
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.runner import Runner
from treadle.engine.runtime.setups import setup_of
from treadle.engine.runtime.spec import Caller, RunSpec, new_id
from treadle.grammars.errors import Conflict, UsageError
from treadle.grammars.instructions import Program


@dataclass(frozen=True)
class Decision:
    """A person's decision on the call at `step`, on those at a list of steps, or on all the calls that wait."""

    step: str | Sequence[str] | None = None
    refusal: str | None = None
    """The reason for refusing the call, which may be empty. None allows the call."""
    result: tuple[Any, ...] = ()
    """What an interrupted call gave, if it is known to have taken effect."""


@dataclass(frozen=True)
class Amendments:
    """The changes with which a stored run is taken up again."""

    limits: Limits | Mapping[str, Any] | None = None
    returns: Any = None
    """The Python type behind the recorded schema."""
    program: Program | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)

    def applied(self, request: RunRequest) -> RunRequest:
        changes = {"returns": self.returns, "program": self.program}
        return request.model_copy(update={key: value for key, value in changes.items() if value is not None})


async def _spec(resources: Resources, name: str, history: History, amendments: Amendments, caller: Caller) -> RunSpec:
    """The stored run's spec under the id `name`, with the amendments."""
    await resources.connect()
    setup, extra = history.setup, caller.tools.callables if caller.tools else {}
    if missing := (setup.tools.keys() | setup.routines.keys()) - resources.grants.callables.keys() - extra.keys():
        raise UsageError(f"the run {history.name} had {', '.join(sorted(missing))}: grant the same tools and routines")
    if setup.check and not caller.check:
        raise UsageError(f"the run {history.name} had the check {setup.check}: give it again")
    limits = Limits(**setup.limits).changed(resources.limits.as_json()).changed(amendments.limits)
    earlier = caller.earlier_effects or setup.earlier_effects
    caller = replace(caller, notes=history.start.notes, earlier_effects=earlier, metadata=caller.metadata or setup.note)
    request = amendments.applied(history.request).model_copy(update={"id": name})
    return RunSpec.of(request, caller, resources, limits)


async def resume(
    resources: Resources, run_id: str, amendments: Amendments, caller: Caller, decision: Decision | None = None
) -> Result:
    """Goes on with a stored run. One that is done gives its result again."""
    async with resources.required_store().claiming(scoped(caller.scope, run_id)) as (history, recorder):
        if not decision and history.result.status == "done":
            return history.completed(amendments.returns)
        added = list(_decided(history, decision)) if decision else [events.Undone("", rewinding.ending(history))]
        spec = await _spec(resources, history.start.id, history, amendments, caller)
        return await _go_on(resources, spec, history, history.everything, added, recorder)


def _decided(history: History, decision: Decision) -> Iterator[events.Event]:
    pending = {call.step: call for call in history.result.pending}
    steps = pending if decision.step is None else [decision.step] if isinstance(decision.step, str) else decision.step
    if unknown := [step for step in steps if step not in pending]:
        raise Conflict(f"the run {history.name} has no call waiting at step {unknown[0]}")
    if not (waiting := [pending[step] for step in dict.fromkeys(steps)]):
        raise Conflict(f"the run {history.name} has no call waiting")
    if decision.result and [call.reason for call in waiting] not in (["interrupted"], ["repeat"]):
        raise UsageError("a result can be given only for one call that may already have taken effect: name its step")
    begun = {event.path: number for number, _, event in history.standing if isinstance(event, events.ToolStarted)}
    for call in waiting:
        if decision.refusal is not None:
            what = "the plan" if call.reason == "budget" else f"the call of {call.tool}"
            error = f"{what} was refused{f': {decision.refusal}' * bool(decision.refusal)}"
            yield events.ToolFinished(call.step, call.tool, None, error, "refused")
        elif decision.result:
            if call.step not in begun:
                yield events.ToolStarted(call.step, call.tool, call.arguments, False)
            yield events.ToolFinished(call.step, call.tool, decision.result[0], None)
        else:
            yield events.Approved(call.step, call.tool, call.arguments)
            if call.step in begun:
                yield events.Undone("", [begun[call.step]])


async def _go_on(
    resources: Resources,
    spec: RunSpec,
    origin: History,
    kept: list[Stored],
    added: Sequence[events.Event],
    recorder: Recorder,
) -> Result:
    """Resumes a run from the `kept` events of `origin` and the `added` ones."""
    setup, at = setup_of(spec, resources), max(stored.at for stored in kept)
    for event in added:
        recorder.hold(event, at)
    history = History(spec.id, [*kept, *(Stored(n, at, event) for n, event in enumerate(added, len(kept)))])
    resumed = events.RunResumed("", recorder.name, setup, list(setup.changes_since(origin.setup)))
    return await Runner(spec, resources, recorder, ReplayCache(history)).run(resumed)


async def fork(
    resources: Resources, run_id: str, step: str, name: str | None, amendments: Amendments, caller: Caller
) -> Result:
    store = resources.required_store()
    origin = await asyncio.to_thread(store.history, scoped(caller.scope, run_id))
    if (node := Tree(origin)[step]).item is not None and node.children:
        node = next((child for child in node.children if child.path == f"{step}/0"), node.children[0])
    if not node.stack:
        raise UsageError(f"no instruction began at {step}: fork at the step before it or around it")
    kept = rewinding.before(origin, step := node.path)
    if unknown := amendments.variables.keys() - (known := node.before):
        raise UsageError(f"there is no variable {min(unknown)} at step {step}; there are: {', '.join(known) or 'none'}")
    spec = await _spec(resources, name or new_id(), origin, amendments, caller)
    start = spec.started(origin.start.setup)
    kept = [Stored(n, at, event) for n, (_, at, event) in enumerate([Stored(0, 0.0, start), *kept])]
    earlier = origin.get(events.VariablesSet, step)
    changed = events.VariablesSet(step, {**(earlier.variables if earlier else {}), **amendments.variables})
    with store.creating(caller.scope, start) as recorder:
        for _, at, event in kept:
            recorder.hold(event, at)
        return await _go_on(resources, spec, origin, kept, [changed] if amendments.variables else [], recorder)
