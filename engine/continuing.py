"""Taking a stored run up again: to resume it, decide on its waiting calls, fork it or replay it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from treadle.engine import events
from treadle.engine.backends.absent import AbsentBackend
from treadle.engine.decoder import Decoder
from treadle.engine.job import Job
from treadle.engine.journal import rewinding
from treadle.engine.journal.history import History, Stored
from treadle.engine.journal.past import Difference, Past, Unrecorded
from treadle.engine.journal.recorder import Recorder
from treadle.engine.journal.store import Store, scoped
from treadle.engine.journal.tree import Tree
from treadle.engine.results import Pending, Replay, Result, RunRequest
from treadle.engine.session import Caller, Session, new_id
from treadle.engine.settings import Limits
from treadle.engine.tools.grants import Routine
from treadle.grammars.errors import Conflict, UsageError
from treadle.grammars.instructions import Program


@dataclass(frozen=True)
class Decision:
    """A person's answer about the call at `step`, or about all that wait."""

    step: str | None = None
    refusal: str | None = None
    """Why not. It may be empty."""
    result: tuple[Any, ...] = ()
    """What an interrupted call gave, if it is known to have taken effect."""


@dataclass(frozen=True)
class Amendments:
    """What is to differ from the record."""

    limits: Limits | Mapping[str, Any] | None = None
    returns: Any = None
    """The Python type behind the recorded schema."""
    program: Program | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)

    def applied(self, request: RunRequest) -> RunRequest:
        changes = {"returns": self.returns, "program": self.program}
        return request.model_copy(update={key: value for key, value in changes.items() if value is not None})


def store_of(session: Session) -> Store:
    if not session.store:
        raise UsageError("this Runtime has no store")
    return session.store


async def _job(session: Session, name: str, history: History, amendments: Amendments, caller: Caller) -> Job:
    await session.connect()
    setup, extra = history.setup, caller.tools.callables if caller.tools else {}
    if missing := (setup.tools.keys() | setup.routines.keys()) - session.grants.callables.keys() - extra.keys():
        raise UsageError(f"the run {history.name} had {', '.join(sorted(missing))}: grant the same tools and routines")
    if setup.check and not caller.check:
        raise UsageError(f"the run {history.name} had the check {setup.check}: give it again")
    limits = Limits(**setup.limits).changed(session.limits.as_json()).changed(amendments.limits)
    earlier = caller.earlier_effects or setup.earlier_effects
    caller = replace(caller, notes=history.start.notes, earlier_effects=earlier)
    return session.job(name, amendments.applied(history.request), limits, caller)


async def resume(
    session: Session, run_id: str, amendments: Amendments, caller: Caller, decision: Decision | None = None
) -> Result:
    """A run that is done gives its result again."""
    with store_of(session).claiming(scoped(caller.scope, run_id)) as (history, recorder):
        if not decision and history.result.status == "done":
            return history.completed(amendments.returns)
        added = list(_decided(history, decision)) if decision else [events.Undone("", rewinding.ending(history))]
        job = await _job(session, history.start.id, history, amendments, caller)
        return await _go_on(session, job, history, history.everything, added, recorder, caller)


def _decided(history: History, decision: Decision) -> Iterator[events.Event]:
    waiting: list[Pending] = [call for call in history.result.pending if decision.step in (None, call.step)]
    if not waiting:
        raise Conflict(f"the run {history.name} has no call waiting{f' at step {decision.step}' * bool(decision.step)}")
    if decision.result and [call.reason for call in waiting] not in (["interrupted"], ["repeat"]):
        raise UsageError("a result can be given only for one call that may already have taken effect: name its step")
    begun = {event.path: number for number, _, event in history.standing if isinstance(event, events.ToolStarted)}
    for call in waiting:
        if decision.refusal is not None:
            error = f"the call of {call.tool} was refused{f': {decision.refusal}' * bool(decision.refusal)}"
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
    session: Session,
    job: Job,
    origin: History,
    kept: list[Stored],
    added: Sequence[events.Event],
    recorder: Recorder,
    caller: Caller,
) -> Result:
    setup, at = (
        session.setup(job, replace(caller, note=caller.note or origin.setup.note)),
        max(stored.at for stored in kept),
    )
    resumed = events.RunResumed("", recorder.name, setup, list(setup.changes_since(origin.setup)))
    for event in added:
        recorder.hold(event, at)
    history = History(job.id, [*kept, *(Stored(n, at, event) for n, event in enumerate(added, len(kept)))])
    sitting = session.sitting(job, caller, Past(history), recorder)
    sitting.changes += resumed.changes
    sitting.note(resumed)
    return await sitting.finish()


async def fork(
    session: Session, run_id: str, step: str, name: str | None, amendments: Amendments, caller: Caller
) -> Result:
    store = store_of(session)
    origin = store.history(scoped(caller.scope, run_id))
    if not (node := Tree(origin)[step]).stack:
        raise UsageError(f"{step} is not an instruction; a loop's item starts with the step {step}/0")
    kept = rewinding.before(origin, step)
    if unknown := amendments.variables.keys() - (known := node.before):
        raise UsageError(f"there is no variable {min(unknown)} at step {step}; there are: {', '.join(known) or 'none'}")
    job = await _job(session, name or new_id(), origin, amendments, caller)
    start = job.start(origin.start.setup)
    kept = [Stored(n, at, event) for n, (_, at, event) in enumerate([Stored(0, 0.0, start), *kept])]
    earlier = origin.get(events.VariablesSet, step)
    changed = events.VariablesSet(step, {**(earlier.variables if earlier else {}), **amendments.variables})
    with store.creating(caller.scope, start) as recorder:
        for _, at, event in kept:
            recorder.hold(event, at)
        return await _go_on(session, job, origin, kept, [changed] if amendments.variables else [], recorder, caller)


async def replay(session: Session, run_id: str, amendments: Amendments, caller: Caller) -> Replay:
    """Needs the model's tokenizer, but neither the model nor the tools. Routines that are granted now are used."""
    history = store_of(session).history(scoped(caller.scope, run_id))
    setup, recorded = history.setup, history.result
    routines = {name: target for name, target in session.grants.callables.items() if isinstance(target, Routine)}
    request, callables = amendments.applied(history.request), setup.stand_ins() | routines
    job = Job.of(history.start.id, request, Limits(**setup.limits), session.grants, callables)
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
        return Decoder(await AbsentBackend.start(used.model, used.context, session.backend), 1)

    settings = session.settings.model_copy(update={"thinking": setup.settings["thinking"]})
    engine = cache(lambda: session.spawn(start()))
    past = Past(history, replaying=True)
    sitting = session.sitting(job, replace(caller, listener=listen, check=None), past, engine=engine, settings=settings)
    result, problem = await sitting.finish(), sitting.problem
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
    now = setup.model_copy(update={"routines": setup.routines | {name: r.spec for name, r in routines.items()}})
    changes = list(now.with_todays_prompts().changes_since(setup))
    step, difference = found or (None, None)
    return Replay(
        id=history.start.id, same=not found, steps=len(steps), difference=difference, step=step, changes=changes
    )
