"""Takes one run, new or resumed, from its first step to its result."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from treadle.engine.core import events, large
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Result, Status
from treadle.engine.data.passages import Corpus
from treadle.engine.data.table import Table
from treadle.engine.interpreter import agent_loop, programs
from treadle.engine.interpreter.budget import Budget
from treadle.engine.interpreter.chain.driver import Chain
from treadle.engine.interpreter.chat.turn import ChatTurn
from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.evidence import with_evidence
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.model import ModelClient
from treadle.engine.interpreter.output_cache import OutputCache
from treadle.engine.interpreter.retries import Retries
from treadle.engine.interpreter.values import Value
from treadle.engine.journal import export
from treadle.engine.journal.effects import EarlierEffects, effects_in, without
from treadle.engine.journal.history import INTERRUPTED, History
from treadle.engine.journal.log import RunLog
from treadle.engine.journal.recorder import Recorder, cannot_wait
from treadle.engine.journal.replay_cache import ReplayCache
from treadle.engine.llm.decoder import Decoder
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.setups import setup_of
from treadle.engine.runtime.spec import Caller, RunSpec
from treadle.engine.tools.functions import Tool
from treadle.grammars import jsontext
from treadle.grammars.errors import StoreError, TreadleError, Unconverged, UsageError, past_limit

_CALLS = (events.ToolStarted, events.ToolFinished)
_NOTHING_RECORDED = ReplayCache(History("", []))


async def run_request(resources: Resources, request: RunRequest, caller: Caller) -> Result:
    """Checks a request and runs it as a new run.

    Raises UsageError or StoreError if the run cannot begin. Every other ending is a Result.
    """
    await resources.connect()
    check = partial(RunSpec.of, request, caller, resources)
    return await run_new(resources, await asyncio.to_thread(check) if large.is_large(request.inputs) else check())


async def run_new(resources: Resources, spec: RunSpec) -> Result:
    """Opens the record of a new run, unless it is not to be stored, and runs it."""
    store = resources.store if spec.caller.stored else None
    if any(isinstance(value, Table) for value in spec.inputs.values()):
        resources.sql(spec.caller.salt).start()
    if not store:
        if gated := [name for name, target in spec.callables.items() if isinstance(target, Tool) and target.approval]:
            raise UsageError(f"{gated[0]} needs approval, which only a stored run can wait for")
        return await Runner(spec, resources).run(spec.started(None))
    started = spec.started(setup_of(spec, resources))
    with store.creating(spec.caller.scope, started, spec.caller.in_bulk) as recorder:
        return await Runner(spec, resources, recorder).run(started)


class Runner:
    """Gives the interpreter its context, sends its events to the store and the listener, and makes the result."""

    def __init__(
        self,
        spec: RunSpec,
        resources: Resources,
        recorder: Recorder | None = None,
        cache: ReplayCache = _NOTHING_RECORDED,
    ) -> None:
        self._spec, self._resources, self._recorder, self._cache = spec, resources, recorder, cache
        self._clock = asyncio.get_running_loop().time
        self._began = self._clock() - (0 if cache.replaying else cache.history.seconds)
        self._deadline = asyncio.timeout_at(self._began + spec.limits.seconds)
        self._exported = [event for _, _, event in cache.history.standing if export.is_needed(event)]
        self._calls: list[events.Event] = [e for _, _, e in cache.history.everything if isinstance(e, _CALLS)]
        self._changes: list[str] = []
        self._chain: Chain | None = None
        self._problem: TreadleError | None = None
        self._context = self._make_context()
        self._turn: ChatTurn | None = None
        if conversation := spec.request.conversation:
            self._turn = ChatTurn(spec.id, self._context, conversation, spec.returns, spec.caller.on_text)

    def _make_context(self) -> RunContext:
        spec, caller, resources = self._spec, self._spec.caller, self._resources
        log, budget = RunLog(self._cache, self._record, self._commit), Budget(spec.limits, self._cache.history)
        retries, rank = Retries(budget, log), resources.next_rank(caller.background)
        earlier = without(caller.earlier_effects, effects_in(self._calls)) if caller.earlier_effects else []
        thinking, outputs = resources.settings.thinking, caller.outputs or OutputCache()
        return RunContext(
            limits=spec.limits,
            concurrency=resources.settings.concurrency,
            callables=spec.callables,
            folders=resources.grants.folders,
            labels=spec.request.labels,
            system="\n\n".join(filter(None, (resources.settings.system, spec.request.system))).strip(),
            sandbox=resources.sandbox(caller.salt),
            sql=resources.sql(caller.salt),
            model=ModelClient(self._decoder, log, budget, retries, thinking, rank, caller.salt, outputs=outputs),
            log=log,
            budget=budget,
            retries=retries,
            tool_loop=caller.tool_loop,
            turns=resources.turns,
            earlier=EarlierEffects(earlier),
            cites=not caller.in_bulk,
            can_pause=bool(self._recorder or self._cache.replaying),
        )

    async def run(self, first: events.RunStarted | events.RunResumed | None = None) -> Result:
        """Records the `first` event and does the work."""
        if first:
            await self._begin(first)
        try:
            async with self._deadline:
                if self._turn:
                    value = await self._turn.take(self._interpret)
                else:
                    value = await self._interpret(self._context, self._spec.request.title, self._spec.inputs)
                if self._spec.request.evidence:
                    value = await with_evidence(self._context, self._spec.request, value)
        except UsageError as error:  # such as a model that does not load
            await self._end(Value(None), "failed", str(error))
            raise
        except TreadleError as error:
            self._problem = error
            return await self._end(Value(None), error.status, str(error))
        except TimeoutError:
            return await self._end(Value(None), "limit", past_limit("seconds", self._spec.limits.seconds))
        except asyncio.CancelledError as cancelling:
            await self._end(Value(None), "cancelled", str(cancelling) or INTERRUPTED)
            raise
        return await self._end(value, "done", None)

    async def _begin(self, first: events.RunStarted | events.RunResumed) -> None:
        """Raises Conflict or StoreError if the event cannot be stored. A batch's new row waits for its first call."""
        is_resumed = isinstance(first, events.RunResumed)
        self._changes += first.changes if isinstance(first, events.RunResumed) else ()
        try:
            await self._commit(first, is_resumed or not self._spec.caller.in_bulk)
        except asyncio.CancelledError as cancelling:
            await self._end(Value(None), "cancelled", str(cancelling) or INTERRUPTED)
            raise

    async def _interpret(self, run: RunContext, task: str, given: Mapping[str, Any]) -> Value:
        spec, program = self._spec, self._spec.request.program
        for name, data in given.items():
            if not isinstance(data, Table) and await large.size(data) > run.limits.value_bytes:
                run.budget.refuse("value_bytes", f"the input {name}")
        if spec.written > run.limits.instructions:
            run.budget.refuse("instructions", f"the program has {spec.written} instructions")
        reasons = spec.request.mode == "reason"
        inputs = {name: Value(data, Corpus(name, data)) for name, data in given.items()}
        frame = Frame(run, inputs, spec.returns, stack=(task,), by_model=not (program or reasons))
        if reasons:
            self._chain = Chain(frame, spec.fields, spec.request.temperature, spec.caller.check)
            return await programs.in_frame(frame, self._chain.finish)
        if program:
            return await programs.in_frame(frame, lambda: programs.run_program(frame, program.instructions))
        return await programs.in_frame(frame, lambda: agent_loop.run_agent_loop(frame, task))

    async def _decoder(self) -> Decoder:
        """Waits for the engine. The time that the model takes to load counts against no limit."""
        if not (engine := self._resources.engine()).done():
            began, due = self._clock(), self._deadline.when() or 0.0
            self._record(events.EngineStarting(""), False)
            self._deadline.reschedule(None)
            try:
                await asyncio.shield(engine)
            finally:
                self._began += (waited := self._clock() - began)
                self._deadline.reschedule(due + waited)
            self._record(events.EngineReady(""), False)
        profile = engine.result().profile
        if (then := self._cache.get(events.ModelUsed)) and then.model != profile.model:
            self._changes.append(f"the model was {then.model} and is now {profile.model}")
        self._record(events.ModelUsed("", profile.model, profile.context), False)
        return engine.result()

    def _keep(self, event: events.Event) -> None:
        if self._recorder:
            self._recorder.add(event, self._clock() - self._began)
        if export.is_needed(event):
            self._exported.append(event)
        if isinstance(event, _CALLS):
            self._calls.append(event)

    def _record(self, event: events.Event, known: bool) -> None:
        if not known:
            self._keep(event)
        if self._spec.caller.listener:
            self._spec.caller.listener(event)

    async def _commit(self, event: events.Event, at_once: bool = False) -> None:
        """Records a new event. The listener hears of one that cannot wait only when the store has it."""
        self._keep(event)
        if self._recorder and (at_once or cannot_wait(event)):
            await self._recorder.commit()
        self._record(event, True)

    async def _end(self, value: Value, status: Status, error: str | None) -> Result:
        self._context.sandbox.forget(self._spec.limits)
        seconds, problem = self._clock() - self._began, self._problem
        if status == "paused" and (others := len(self._context.pending) - 1) > 0:
            error = f"{error} (and {others} more, which `pending` lists)"
        result = Result(
            id=self._spec.id,
            status=status,
            answer=jsontext.expanded(value.data),
            error=error,
            skipped=[entry for loop in value.loops for entry in loop.skipped],
            usage=self._context.budget.meter.usage(seconds),
            not_found=value.not_found,
            probability=value.probability,
            probabilities=dict(value.probabilities or {}),
            sources=list(value.sources) if not value.not_found else [],
            loops=list(value.loops),
            state=self._chain.state.model_dump() if self._chain else None,
            tool_calls=self._turn.tool_calls if self._turn else [],
            truncated=bool(self._turn and self._turn.truncated),
            turn_tokens=self._turn.tokens if self._turn else None,
            diagnosis=problem.diagnosis if isinstance(problem, Unconverged) else None,
            pending=self._context.pending if status == "paused" else [],
            notes=list(self._spec.notes),
            changes=self._changes,
        )
        try:
            if self._recorder:
                cut_off = error == INTERRUPTED or bool(problem and problem.is_outage)
                await self._recorder.finish(events.RunFinished("", result), seconds, cut_off)
        except StoreError as failure:
            result, problem = result.model_copy(update={"status": "failed", "error": str(failure)}), failure
        if result.status != "done":  # these are not stored twice: the journal has them as events
            result = result.model_copy(update={"effects": effects_in(self._calls)})
        result._returns, result._problem = self._spec.returns, problem
        result._rows = value.data if isinstance(value.data, Table) else None
        result._export = partial(export.export, self._exported)
        if self._spec.caller.listener:
            self._spec.caller.listener(events.RunFinished("", result))
        return result
