"""A leaf's prompt, on which further questions can be asked while the engine has its material cached."""

import asyncio
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.model import Form, Prompt
from treadle.engine.interpreter.retries import Attempt
from treadle.engine.prompts.check_texts import known_cases
from treadle.engine.prompts.leaves import Question, TooLong
from treadle.engine.prompts.room import answer_room
from treadle.engine.prompts.wording import say
from treadle.grammars import jsontext
from treadle.grammars.template import Template

_SLOW_TO_ENCODE = 20_000
_RETRY_NOTE_TOKENS = 256


def only_value(text: str) -> Any:
    """What a leaf wrote, without the object around it."""
    [value] = data.values() if isinstance(data := jsontext.parse(text), dict) else [data]
    return value


@dataclass(frozen=True)
class Exchange:
    """A question and its material. Its methods raise TooLong if what they ask does not fit the context."""

    run: RunContext
    question: Question
    material: str
    shared: str = ""

    @cached_property
    def text(self) -> str:
        """All that the model is given to read."""
        return f"{self.shared}\n{self.material}"

    async def _turn(self, listed: bool = False, further: str = "") -> tuple[list[int], int]:
        decoder = await self.run.model.decoder()
        build = partial(
            self.question.prompt, decoder, self.run.model.thinking, self.material, self.shared, listed, further
        )
        turn, spare = await asyncio.to_thread(build) if len(self.material) > _SLOW_TO_ENCODE else build()
        if spare < (-answer_room(decoder.profile.context) // 2 if further else 0):
            raise TooLong
        return turn, spare

    async def prompt(self, template: Template, listed: bool = False, further: str = "", begun: str = "") -> Prompt:
        """The prompt of each attempt at the question, or at a `further` one. The reply starts with `begun`."""
        model, (turn, spare) = self.run.model, await self._turn(listed, further)
        decoder = await model.decoder()
        encode, most = decoder.vocabulary.encode, max(min(_RETRY_NOTE_TOKENS, decoder.profile.context // 16 + spare), 0)

        async def prompt(path: str, attempt: Attempt) -> tuple[list[int], Template]:
            if listed:
                return turn, template
            note = encode(say("retry", error=attempt.error))[:most] if attempt.error else []
            return await model.reply_to(path, attempt, turn + note) + (encode(begun) if begun else []), template

        return prompt

    async def ask(self, path: str, further: str, template: Template, form: Form[Any]) -> Any:
        return (await self.run.model.ask(path, Attempt(), await self.prompt(template, further=further), form))[0]

    async def check(self, path: str, further: str, presumed: bool, calibrated: bool = False) -> float:
        """The probability of yes. A question that does not fit the context gets the `presumed` answer."""
        try:
            turn = (await self._turn(further=further))[0]
        except TooLong:
            return float(presumed)
        cases = partial(known_cases, await self.run.model.decoder()) if calibrated else None
        return await self.run.model.check(path, turn, presumed, cases)
