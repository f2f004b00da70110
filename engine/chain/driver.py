"""Takes a chain through its rounds."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from treadle.engine import events
from treadle.engine.chain import convergence
from treadle.engine.chain.checks import Check, Round, Verdict
from treadle.engine.chain.view import View, note_on, say
from treadle.engine.data.passages import cite
from treadle.engine.interpreter.frame import Attempt, Frame
from treadle.engine.interpreter.question import Question, TooLong
from treadle.engine.interpreter.run import Discarded
from treadle.engine.interpreter.values import Value, sources_of
from treadle.engine.tools.functions import start_call
from treadle.grammars import jsontext
from treadle.grammars.descriptions import NAMED
from treadle.grammars.errors import Diagnosis, StepError, Unconverged, one_line
from treadle.grammars.reasoning import State, apply_edit, edit_template
from treadle.grammars.steps import answer_template
from treadle.grammars.types import ValueType

TEMPERATURE = 0.2


class _Problem(NamedTuple):
    kind: Diagnosis
    note: str


def _found(kind: Diagnosis) -> _Problem:
    return _Problem(kind, note_on(kind))


class Chain:
    def __init__(
        self,
        frame: Frame,
        fields: Mapping[str, ValueType] | None = None,
        temperature: float | None = None,
        check: Check | None = None,
    ) -> None:
        self._frame, self._run, self._fields, self._check = frame, frame.run, fields or {}, check
        self._attempt = replace(frame.attempt, temperature=TEMPERATURE if temperature is None else temperature)
        self._idled = False
        self.state = State(question=frame.stack[-1], **dict.fromkeys(self._fields))

    async def finish(self) -> Value:
        """Raises Unconverged, with `state` the last good one."""
        frame, run = self._frame, self._run
        self._view = View(await run.decoder(), frame.variables, self._fields, run.settings.thinking)
        await self._view.prepare(self.state.question)
        while not self.state.is_finished:
            if frame.counter >= run.limits.rounds:
                doubts = "; ".join(self.state.remaining_doubts) or "none"
                raise Unconverged(
                    "rounds", f"it is unfinished after {frame.counter} (open doubts: {doubts}); raise --rounds"
                )
            await self._round()
            frame.counter += 1
        return await self._answer()

    async def _round(self) -> None:
        """A bad round is rolled back and tried once more, with a note on what was wrong."""
        run, step = self._run, self._frame.step
        if changes := run.past.get(events.VariablesSet, step):
            self.state = self._edited(self.state, changes.variables, "the fork")
        run.emit(
            events.RoundStarted(
                step, self.state.model_dump(), self._frame.stack, run.budget.take_instruction(self._frame)
            )
        )
        attempt = self._attempt
        for path in (step, f"{step}@1"):
            if path != step:
                run.grant_retry(path, StepError(attempt.error))
            prompt = await run.reply_to(path, await self._view.turn(self.state, attempt.error), attempt)
            try:
                after, _ = await run.ask(path, prompt, edit_template(self.state, self._fields), attempt, self._apply)
                outcome, capped = await self._judge(path, after), False
            except Discarded as error:
                outcome, capped = _Problem("invalid", str(error)), error.capped
            if isinstance(outcome, State):
                self._idled, self.state = convergence.idles(self.state, outcome), outcome
                run.emit(events.RoundFinished(path, outcome.model_dump()))
                return
            run.emit(events.RoundFinished(path, self.state.model_dump(), f"{outcome.kind}: {outcome.note}"))
            if outcome.kind == "stopped":
                raise Unconverged(*outcome)
            attempt = attempt.after(outcome.note, capped)
        assert isinstance(outcome, _Problem)
        raise Unconverged(
            outcome.kind, f"round {self._frame.counter + 1} was undone twice: {outcome.note.partition(';')[0]}"
        )

    def _apply(self, text: str) -> State:
        return apply_edit(self.state, text, self._fields)

    async def _judge(self, path: str, after: State) -> State | _Problem:
        before = self.state
        if convergence.oscillates(before, after):
            return _found("oscillation")
        if await self._drifts(path, after):
            return _found("drift")
        if convergence.over_edits(before, after):
            return _found("over-editing")
        if self._idled and convergence.idles(before, after):
            return _found("idling")
        verdict = await self._verdict(path, after)
        if verdict.action == "stop":
            return _Problem("stopped", verdict.note or "the check stopped it")
        if verdict.action == "reject":
            return _Problem("rejected", verdict.note or note_on("rejected"))
        return self._edited(after, verdict.changes, "the check")

    async def _drifts(self, path: str, after: State) -> bool:
        if (seen := convergence.drifts(self.state, after, self._view.topic)) != "unsure":
            return bool(seen)
        question = Question(say("on_topic", question=after.question), ValueType.of("boolean"), nullable=False)
        try:
            return not (
                await question.ask(self._run, f"{path}t", Attempt(), convergence.new_text(self.state, after))
            ).data
        except TooLong:
            return False

    async def _verdict(self, path: str, after: State) -> Verdict:
        run = self._run
        if recorded := run.past.get(events.Checked, path):
            return Verdict(recorded.action, recorded.note, recorded.changes)
        if not self._check or run.past.get(events.RoundFinished, path):
            return Verdict.accept()
        shown = Round(self._frame.counter + 1, self.state.model_copy(deep=True), after.model_copy(deep=True))
        rule = self._check.rule
        try:
            given = await asyncio.wrap_future(start_call(lambda: rule(shown), {}, run.tool_loop))
            verdict = (
                Verdict.accept() if given is None or given is True else Verdict.reject() if given is False else given
            )
            if not isinstance(verdict, Verdict):
                raise TypeError(f"it must return a Verdict, True, False or None, not {type(given).__name__}")
            verdict = replace(verdict, changes=jsontext.plain(verdict.changes))
        except Exception as error:
            raise StepError(f"the check failed: {type(error).__name__}: {one_line(error)}", final=True) from None
        self._edited(after, verdict.changes, "the check")  # an edit that cannot stand is not recorded
        run.emit(events.Checked(path, verdict.action, verdict.note, verdict.changes))
        return verdict

    def _edited(self, state: State, changes: Mapping[str, Any], by: str) -> State:
        """Whoever adds a doubt means the chain to go on."""
        reopened = {"is_finished": False, "finished_reason": ""} if changes.get("remaining_doubts") else {}
        try:
            return state.changed({**reopened, **changes}, self._fields) if changes else state
        except ValueError as error:
            raise StepError(f"{by} made a bad edit: {one_line(error)}", final=True) from None

    async def _answer(self) -> Value:
        run, returns, conclusion = self._run, self._frame.returns, self.state.stable_conclusion

        async def once(path: str, attempt: Attempt) -> Value:
            prompt = await run.reply_to(path, await self._view.turn(self.state, attempt.error, returns), attempt)
            template, scored = answer_template(returns, False), bool(returns.labels)
            data, output = await run.ask(
                path, prompt, template, attempt, lambda text: returns.check(jsontext.parse(text)["answer"]), scored
            )
            return Value(data, probability=output.probability)

        is_text = returns.core in (NAMED["any"], NAMED["text"])
        last = replace(self._frame, counter=self._frame.counter - 1).step
        value = Value(conclusion) if is_text else await run.retrying(f"{last}a", Attempt(), once)
        quoted = (
            await asyncio.to_thread(cite, list(self._view.passages), self.state.question, conclusion)
            if self._view.passages
            else ()
        )
        return replace(value, sources=sources_of([Value(None, sources=quoted), *self._frame.variables.values()]))
