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
from treadle.engine.interpreter.chain.attempts import ATTEMPT, Attempts
from treadle.engine.interpreter.chain.checks import Check, Round, Verdict
from treadle.engine.interpreter.chain.doubts import doubts_about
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
from treadle.grammars.errors import Diagnosis, StepError, Unconverged, one_line
from treadle.grammars.reasoning import MAX_DOUBTS, State, apply_edit, edit_template
from treadle.grammars.template import Template
from treadle.grammars.types import ValueType

TEMPERATURE = 0.2


class _Problem(NamedTuple):
    kind: Diagnosis
    note: str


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
        self._attempts = Attempts(frame, self._prompts, bool(self._fields))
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
            self._heed(self.state, changes)
        self._frame.start_step(partial(events.RoundStarted, step, self.state.model_dump(), self._frame.stack))
        attempt = self._attempt
        for path in (step, f"{step}@1"):
            if path != step:
                run.retries.grant(path, StepError(attempt.error))
            try:
                outcome, capped = await self._try(path, attempt), False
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

    async def _try(self, path: str, attempt: Attempt) -> State | _Problem:
        """The model's edit, then the runtime's tests of it, and then the user's check."""
        if self._attempts.are_awaited(self.state) and not attempt.error:
            agreed = {"remaining_doubts": [], "is_finished": True, "finished_reason": say("agreed", "chain")}
            after = self.state.changed(agreed, {})
        else:
            after, _ = await self._run.model.ask_once(path, attempt, self._prompt, Form(self._apply))
            if kind := await self._diagnosis(path, after):
                return _Problem(kind, note_on(kind))
        return await self._judged(path, await self._tested(path, after))

    async def _prompt(self, path: str, attempt: Attempt) -> tuple[list[int], Template]:
        turn = await self._prompts.turn(self.state, attempt.error)
        return await self._run.model.reply_to(path, attempt, turn), edit_template(self.state, self._fields)

    def _apply(self, text: str) -> State:
        return apply_edit(self.state, text, self._fields)

    async def _diagnosis(self, path: str, after: State) -> Diagnosis | None:
        before = self.state
        if convergence.oscillates(before, after):
            return "oscillation"
        if await self._drifts(path, after):
            return "drift"
        if convergence.over_edits(before, after):
            return "over-editing"
        return "idling" if self._idled and convergence.idles(before, after) else None

    async def _tested(self, path: str, after: State) -> State:
        """Adds the doubts that a new working gives cause for. A state that is finished still meets an attempt."""
        earlier, found = [await doubts_about(self._frame, state.hypothesis) for state in (self.state, after)]
        doubts = [doubt for doubt in found if doubt not in earlier][:MAX_DOUBTS]
        if (end := recorded.settled_round(self._run, path)) and not recorded.has(
            self._run, events.Decoded, path + ATTEMPT
        ):
            doubts = [doubt for doubt in doubts if doubt in end.state["remaining_doubts"]]
            return after.doubted(doubts) if doubts else after
        if doubts:
            return after.doubted(doubts)
        return await self._attempts.test(path, after) if after.is_finished else after

    async def _judged(self, path: str, after: State) -> State | _Problem:
        verdict = await self._verdict(path, after)
        if verdict.action == "stop":
            return _Problem("stopped", verdict.note or "the check stopped it")
        if verdict.action == "reject":
            self._attempts.standing = ""
            self._attempts.heed([verdict.note] if verdict.note else [])
            return _Problem("rejected", verdict.note or note_on("rejected"))
        self._heed(edited := self._edited(after, verdict.changes, "the check"), verdict.changes)
        return edited

    def _heed(self, state: State, changes: Mapping[str, Any]) -> None:
        """A conclusion that the user sets or finishes stands, and later attempts are told the user's other words."""
        if "stable_conclusion" in changes or changes.get("is_finished"):
            self._attempts.standing = state.stable_conclusion
        doubts = [doubt for doubt in changes.get("remaining_doubts", ()) if not self._attempts.raised(doubt)]
        self._attempts.heed([*filter(None, [changes.get("hypothesis")]), *doubts])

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
        try:
            state = state.doubted([]) if changes.get("remaining_doubts") else state
            return state.changed(changes, self._fields) if changes else state
        except ValueError as error:
            raise StepError(f"{by} made a bad edit: {one_line(error)}", retryable=False) from None

    async def _answer(self) -> Value:
        conclusion, last = self.state.stable_conclusion, replace(self._frame, counter=self._frame.counter - 1).step
        value = await self._attempts.value_of(f"{last}a", self.state)
        quoted = (
            await asyncio.to_thread(cite, list(self._prompts.passages), self.state.question, conclusion)
            if self._prompts.passages
            else ()
        )
        return replace(value, sources=sources_of([Value(None, sources=quoted), *self._frame.variables.values()]))
