"""Independent attempts at a chain's question. A conclusion stands once two attempts have reached it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from treadle.engine.core.outputs import Output
from treadle.engine.interpreter.chain.doubts import false_sums
from treadle.engine.interpreter.exchange import only_value
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.model import Form
from treadle.engine.interpreter.retries import Attempt, Discarded
from treadle.engine.interpreter.values import Value
from treadle.engine.llm.prose import Prose
from treadle.engine.prompts.chain import ChainPromptBuilder
from treadle.engine.prompts.check_texts import about_two_answers
from treadle.engine.prompts.wording import say
from treadle.grammars import jsontext
from treadle.grammars.reasoning import State
from treadle.grammars.shorthand import takes_prose
from treadle.grammars.steps import answer_template
from treadle.grammars.template import Template, literal
from treadle.grammars.types import ValueType

ATTEMPT = "i"
"""What an attempt's path adds to its round's."""
TEMPERATURE = 0.7
_NOTES, _SHOWN_CHARS = 4, 400


@dataclass(frozen=True)
class _Outcome:
    working: str
    value: Value


class Attempts:
    """The attempts of one chain. The chain's own rounds are the first, and none sees another."""

    def __init__(self, frame: Frame, prompts: ChainPromptBuilder, has_fields: bool) -> None:
        self._frame, self._model, self._prompts, self._has_fields = frame, frame.run.model, prompts, has_fields
        self._type = ValueType.of("text") if takes_prose(frame.returns) else frame.returns
        self._values: dict[str, Value] = {}
        """The answer that each conclusion comes to."""
        self._others: list[_Outcome] = []
        """The attempts so far, of which no two agree."""
        self._made = 0
        self._notes: list[str] = []
        self._doubts: set[str] = set()
        self.standing = ""
        """The conclusion that needs no further attempt."""

    def heed(self, notes: Sequence[str]) -> None:
        """Later attempts are told what the user has said, and earlier ones, which were not, no longer count."""
        if notes:
            self._notes = [*self._notes, *(note[:_SHOWN_CHARS] for note in notes)][-_NOTES:]
            self._others, self._made = [], 0

    def raised(self, doubt: str) -> bool:
        """Whether this is the doubt that no attempt has agreed."""
        return doubt in self._doubts

    def are_awaited(self, state: State) -> bool:
        """Whether only another attempt, and no edit, can settle the doubts that are left."""
        return bool(state.remaining_doubts) and all(map(self.raised, state.remaining_doubts))

    async def value_of(self, path: str, state: State) -> Value:
        """The state's conclusion, in the type of the answer."""
        if takes_prose(self._frame.returns):
            return Value(state.stable_conclusion)
        if state.stable_conclusion not in self._values:

            async def prompt(path: str, attempt: Attempt) -> tuple[list[int], Template]:
                turn = await self._prompts.turn(state, attempt.error, self._type)
                return await self._model.reply_to(path, attempt, turn), answer_template(self._type, False)

            data, output = await self._model.ask(path, Attempt(), prompt, self._answer_form())
            self._values[state.stable_conclusion] = Value(data, probability=output.probability)
        return self._values[state.stable_conclusion]

    async def test(self, path: str, state: State) -> State:
        """A finished state after one more attempt: as it is, with the conclusion that two others share, or in doubt."""
        if state.stable_conclusion == self.standing:
            return state
        own = _Outcome(state.hypothesis, await self.value_of(f"{path}o", state))
        if new := await self._attempt(path + ATTEMPT, state.question, own):
            for index, earlier in enumerate([own, *self._others]):
                if await self._agree(f"{path}s{index}", state.question, earlier.value.data, new.value.data):
                    return self._settled(state, None if earlier is own else earlier)
            self._others.append(new)
        ends = "; ".join(jsontext.unquoted(other.value.data)[:_SHOWN_CHARS] for other in self._others[-_NOTES:])
        self._doubts.add(doubt := say("disagreement" if ends else "unconfirmed", "chain", answers=ends))
        return state.doubted([doubt])

    def _settled(self, state: State, winner: _Outcome | None) -> State:
        self._others, self._made = [], 0
        if not winner:
            self.standing = state.stable_conclusion
            return state
        self.standing = jsontext.unquoted(winner.value.data)
        self._values[self.standing] = winner.value
        changes = {
            "stable_conclusion": self.standing,
            "hypothesis": winner.working,
            "ruled_out": [text for text in (*state.ruled_out, state.stable_conclusion) if text != self.standing],
        }
        state = state.changed(changes, {})
        return state.doubted([say("stale_fields", "chain")]) if self._has_fields else state

    def _answer_form(self) -> Form[Any]:
        return Form(lambda text: self._type.check(only_value(text)), bool(self._type.labels))

    async def _attempt(self, path: str, question: str, own: _Outcome) -> _Outcome | None:
        """Works the question out in plain prose. An attempt that is cut off, or has a false sum, counts for nothing."""
        attempt, self._made = Attempt(temperature=TEMPERATURE if self._made else 0.0), self._made + 1
        turn, room = await self._prompts.afresh(question, self._notes)
        begun = await self._model.reply_to(path, attempt, turn)
        form = Form(str.strip, prose=Prose(max_tokens=room), presumed=own.working)
        try:
            working, output = await self._model.ask_once(path, attempt, partial(_given, begun, ()), form)
            if output.capped or await false_sums(self._frame, working):
                return None
            data, output = await self._answer(f"{path}a", [*begun, *output.tokens], own)
        except Discarded:
            return None
        return _Outcome(working, Value(data, probability=output.probability)) if data != "" else None

    async def _answer(self, path: str, worked: list[int], own: _Outcome) -> tuple[Any, Output]:
        prompt = partial(_given, [*worked, *self._prompts.closing(self._type)], answer_template(self._type, False))
        form = replace(self._answer_form(), presumed=literal({"answer": own.value.data}))
        return await self._model.ask_once(path, Attempt(), prompt, form)

    async def _agree(self, path: str, question: str, first: Any, second: Any) -> bool:
        """Numbers and labels are compared here. Whether other words say the same is put to the model."""
        if first == second or self._type.labels or not isinstance(first, str | list | dict):
            return bool(first == second)
        turn = about_two_answers(await self._model.decoder(), question, *map(jsontext.unquoted, (first, second)))
        return await self._model.check(path, turn, presumed=True) > 0.5


async def _given(tokens: list[int], template: Template, path: str, attempt: Attempt) -> tuple[list[int], Template]:
    return tokens, template
