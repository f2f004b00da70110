"""Takes a chain through its rounds."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from treadle.engine.core import events
from treadle.engine.data.passages import Corpus, cite
from treadle.engine.interpreter import recorded
from treadle.engine.interpreter.chain import convergence
from treadle.engine.interpreter.chain.checks import Check, Round, Verdict
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.model import Form
from treadle.engine.interpreter.question import ask
from treadle.engine.interpreter.retries import Attempt, Discarded
from treadle.engine.interpreter.values import Value, sources_of
from treadle.engine.prompts.chain import ChainPromptBuilder, note_on
from treadle.engine.prompts.leaves import Question, TooLong
from treadle.engine.prompts.wording import say
from treadle.engine.tools.functions import start_call
from treadle.grammars import jsontext
from treadle.grammars.descriptions import NAMED
from treadle.grammars.errors import Diagnosis, StepError, Unconverged, one_line
from treadle.grammars.reasoning import State, apply_edit, edit_template
from treadle.grammars.steps import answer_template
from treadle.grammars.template import Template
from treadle.grammars.types import ValueType

TEMPERATURE = 0.2


class _Problem(NamedTuple):
    kind: Diagnosis
    note: str


def _found(kind: Diagnosis) -> _Problem:
    return _Problem(kind, note_on(kind))


class Chain:
    """One frame in which the model edits a reasoning state until no doubt remains."""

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
        """Runs rounds until the state is finished, and gives the answer.

        Raises Unconverged if the chain stops short, and `self.state` is then the last good state.
        """
        frame, run = self._frame, self._run
        inputs = {name: value.corpus or Corpus(name, value.data) for name, value in frame.variables.items()}
        self._prompts = ChainPromptBuilder(
            await run.model.decoder(), inputs, self._fields, run.model.thinking, run.system
        )
        await self._prompts.prepare(self.state.question)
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
        """Runs one round. A bad round is rolled back and tried once more, with a note on what was wrong."""
        run, step = self._run, self._frame.step
        if changes := recorded.fork_changes(self._frame):
            self.state = self._edited(self.state, changes, "the fork")
        self._frame.start_step(partial(events.RoundStarted, step, self.state.model_dump(), self._frame.stack))
        attempt = self._attempt
        for path in (step, f"{step}@1"):
            if path != step:
                run.retries.grant(path, StepError(attempt.error))
            try:
                after, _ = await run.model.ask_once(path, attempt, self._prompt, Form(self._apply))
                outcome, capped = await self._judge(path, after), False
            except Discarded as error:
                outcome, capped = _Problem("invalid", str(error)), error.capped
            if isinstance(outcome, State):
                self._idled, self.state = convergence.idles(self.state, outcome), outcome
                run.log.emit(events.RoundFinished(path, outcome.model_dump()))
                return
            run.log.emit(events.RoundFinished(path, self.state.model_dump(), f"{outcome.kind}: {outcome.note}"))
            if outcome.kind == "stopped":
                raise Unconverged(*outcome)
            attempt = attempt.after(outcome.note, capped)
        assert isinstance(outcome, _Problem)
        raise Unconverged(
            outcome.kind, f"round {self._frame.counter + 1} was undone twice: {outcome.note.partition(';')[0]}"
        )

    async def _prompt(
        self, path: str, attempt: Attempt, returns: ValueType | None = None
    ) -> tuple[list[int], Template]:
        """The prompt and the template for an edit, or with `returns` for the answer."""
        turn = await self._prompts.turn(self.state, attempt.error, returns)
        template = answer_template(returns, False) if returns else edit_template(self.state, self._fields)
        return await self._run.model.reply_to(path, attempt, turn), template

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
        if (seen := convergence.drifts(self.state, after, self._prompts.topic)) != "unsure":
            return bool(seen)
        question = Question(say("on_topic", "chain", question=after.question), ValueType.of("boolean"), nullable=False)
        try:
            return not (
                await ask(self._run, question, f"{path}t", Attempt(), convergence.new_text(self.state, after))
            ).data
        except TooLong:
            return False

    async def _verdict(self, path: str, after: State) -> Verdict:
        run = self._run
        is_open = self._check and not recorded.has(run, events.RoundFinished, path)
        if not (is_open or recorded.has(run, events.Checked, path)):
            return Verdict.accept()
        checked = await run.log.memoize(events.Checked, path, lambda: self._checked(path, after))
        return Verdict(checked.action, checked.note, checked.changes)

    async def _checked(self, path: str, after: State) -> events.Checked:
        assert self._check
        shown = Round(self._frame.counter + 1, self.state.model_copy(deep=True), after.model_copy(deep=True))
        rule = self._check.rule
        try:
            given = await asyncio.wrap_future(start_call(lambda: rule(shown), {}, self._run.tool_loop))
            verdict = (
                Verdict.accept() if given is None or given is True else Verdict.reject() if given is False else given
            )
            if not isinstance(verdict, Verdict):
                raise TypeError(f"it must return a Verdict, True, False or None, not {type(given).__name__}")
            verdict = replace(verdict, changes=jsontext.plain(verdict.changes))
        except Exception as error:
            raise StepError(f"the check failed: {type(error).__name__}: {one_line(error)}", retryable=False) from None
        self._edited(after, verdict.changes, "the check")  # an edit that cannot stand is not recorded
        return events.Checked(path, verdict.action, verdict.note, verdict.changes)

    def _edited(self, state: State, changes: Mapping[str, Any], by: str) -> State:
        """The state with `changes` applied. Changes that leave a doubt reopen a finished chain."""
        reopened = {"is_finished": False, "finished_reason": ""} if changes.get("remaining_doubts") else {}
        try:
            return state.changed({**reopened, **changes}, self._fields) if changes else state
        except ValueError as error:
            raise StepError(f"{by} made a bad edit: {one_line(error)}", retryable=False) from None

    async def _answer(self) -> Value:
        run, returns, conclusion = self._run, self._frame.returns, self.state.stable_conclusion
        value = Value(conclusion)
        if returns.core not in (NAMED["any"], NAMED["text"]):
            last = replace(self._frame, counter=self._frame.counter - 1).step
            form = Form(lambda text: returns.check(jsontext.parse(text)["answer"]), bool(returns.labels))
            data, output = await run.model.ask(f"{last}a", Attempt(), partial(self._prompt, returns=returns), form)
            value = Value(data, probability=output.probability)
        quoted = (
            await asyncio.to_thread(cite, list(self._prompts.passages), self.state.question, conclusion)
            if self._prompts.passages
            else ()
        )
        return replace(value, sources=sources_of([Value(None, sources=quoted), *self._frame.variables.values()]))
