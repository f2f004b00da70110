"""One go at a run, new or taken up again: from its first step to its result."""

import asyncio
from collections.abc import Awaitable, Callable

from treadle.engine import events
from treadle.engine.chain.driver import Chain
from treadle.engine.data.passages import Corpus
from treadle.engine.interpreter import export, improvising, programs
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.run import Run
from treadle.engine.interpreter.values import Value
from treadle.engine.job import Job
from treadle.engine.journal.effects import EarlierEffects, effects_in, without
from treadle.engine.journal.history import INTERRUPTED
from treadle.engine.journal.past import Past
from treadle.engine.journal.recorder import Recorder
from treadle.engine.results import Result, Status, Usage
from treadle.grammars import jsontext
from treadle.grammars.errors import StoreError, TreadleError, Unconverged, UsageError, past_limit

_CALLS = (events.ToolStarted, events.ToolFinished)


class Sitting:
    def __init__(
        self,
        job: Job,
        make_run: Callable[..., Run],
        past: Past,
        recorder: Recorder | None,
        listener: events.Listener | None,
    ) -> None:
        self._job, self._recorder, self._listener = job, recorder, listener
        self._clock = asyncio.get_running_loop().time
        self._began = self._clock() - (0 if past.replaying else past.history.seconds)
        self._exported = [event for _, _, event in past.history.standing if export.wanted(event)]
        self._calls = [event for _, _, event in past.history.everything if isinstance(event, _CALLS)]
        self.changes: list[str] = []
        self.problem: TreadleError | None = None
        self._chain: Chain | None = None
        deadline = asyncio.timeout_at(self._began + job.limits.seconds)
        shared = {"limits": job.limits, "callables": job.callables, "labels": job.request.labels}
        earlier = EarlierEffects(without(job.earlier_effects, effects_in(self._calls)) if job.earlier_effects else ())
        self._run = make_run(**shared, earlier=earlier, past=past, listener=self.note, deadline=deadline)

    @property
    def _seconds(self) -> float:
        return self._clock() - self._began - self._run.waited

    def note(self, event: events.Event, known: bool = False) -> None:
        if not known:
            if self._recorder:
                self._recorder.add(event, self._seconds)
            if export.wanted(event):
                self._exported.append(event)
            if isinstance(event, _CALLS):
                self._calls.append(event)
            if isinstance(event, events.ModelUsed):
                self._compare(event)
        if self._listener:
            self._listener(event)

    def _compare(self, now: events.ModelUsed) -> None:
        if (then := self._run.past.get(events.ModelUsed)) and then.model != now.model:
            self.changes.append(f"the model was {then.model} and is now {now.model}")

    async def finish(self) -> Result:
        try:
            async with self._run.deadline:
                value = await self._perform()
        except UsageError as error:  # such as a model that does not load
            self._end(Value(None), "failed", str(error))
            raise
        except TreadleError as error:
            self.problem = error
            return self._end(Value(None), error.status, str(error))
        except TimeoutError:
            return self._end(Value(None), "limit", past_limit("seconds", self._job.limits.seconds))
        except asyncio.CancelledError as cancelling:
            self._end(Value(None), "cancelled", str(cancelling) or INTERRUPTED)
            raise
        return self._end(value, "done", None)

    def _perform(self) -> Awaitable[Value]:
        job, run, program = self._job, self._run, self._job.request.program
        for name, data in job.inputs.items():
            if jsontext.size(data) > run.limits.value_bytes:
                run.budget.refuse("value_bytes", f"the input {name}")
        if job.written > run.limits.instructions:
            run.budget.refuse("instructions", f"the program has {job.written} instructions")
        reasons = job.request.mode == "reason"
        inputs = {name: Value(data, Corpus(name, data)) for name, data in job.inputs.items()}
        frame = Frame(run, inputs, job.returns, stack=(job.request.title,), by_model=not (program or reasons))
        if reasons:
            self._chain = Chain(frame, job.fields, job.request.temperature, job.check)
            return programs.framed(frame, self._chain.finish)
        if program:
            return programs.framed(frame, lambda: programs.follow(frame, program.instructions))
        return programs.framed(frame, lambda: improvising.improvise(frame, job.request.title))

    def _end(self, value: Value, status: Status, error: str | None) -> Result:
        budget = self._run.budget
        spent = {name: getattr(budget.cost, name) for name in Usage.TOKENS}
        spent |= {"instructions": budget.instructions, "discarded_outputs": budget.discarded}
        result = Result(
            id=self._job.id,
            status=status,
            answer=value.data,
            error=error,
            skipped=[entry for loop in value.loops for entry in loop.skipped],
            usage=Usage(**spent, seconds=round(self._seconds, 4)),
            not_found=value.missed,
            probability=value.probability,
            sources=list(value.sources) if not value.missed else [],
            loops=list(value.loops),
            state=self._chain.state.model_dump() if self._chain else None,
            diagnosis=self.problem.diagnosis if isinstance(self.problem, Unconverged) else None,
            pending=self._run.pending if status == "paused" else [],
            notes=list(self._job.notes),
            changes=self.changes,
        )
        try:
            if self._recorder:
                cut_off = error == INTERRUPTED or bool(self.problem and self.problem.is_outage)
                self._recorder.finish(events.RunFinished("", result), self._seconds, cut_off)
        except StoreError as problem:
            result, self.problem = result.model_copy(update={"status": "failed", "error": str(problem)}), problem
        if result.status != "done":  # these are not stored twice: the journal has them as events
            result = result.model_copy(update={"effects": effects_in(self._calls)})
        result._returns, result._history, result._problem = self._job.returns, self._exported, self.problem
        if self._listener:
            self._listener(events.RunFinished("", result))
        return result
