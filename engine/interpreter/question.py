"""One constrained answer from the model, about material that fits its context."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from treadle.engine import prompts
from treadle.engine.data.passages import as_text
from treadle.engine.interpreter.frame import Attempt
from treadle.engine.interpreter.run import Run
from treadle.engine.interpreter.summary import answer_room
from treadle.engine.interpreter.values import Value
from treadle.engine.vocabulary import MAX_CHARS_PER_TOKEN
from treadle.grammars import jsontext
from treadle.grammars.instructions import Example
from treadle.grammars.steps import SHORT_TEXT, answer_template, label_template
from treadle.grammars.types import ValueType

_SLOW_TO_ENCODE = 20_000
_RETRY_NOTE_TOKENS = 256
_QUOTED_NULL = {'{"answer": "null"}': '{"answer": null}'}
_ENOUGH_EXAMPLES = 4
"""With so many, a choice is plain labelling, and its question need not be computed again after each item."""


class TooLong(Exception):
    """The material does not fit beside the question."""


@dataclass(frozen=True)
class Question:
    task: str
    returns: ValueType
    nullable: bool
    """It may answer that the material doesn't say."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    examples: Sequence[Example] = ()

    @cached_property
    def _key(self) -> str:
        return "label" if self.returns.labels and len(self.examples) >= _ENOUGH_EXAMPLES else "answer"

    @cached_property
    def _shots(self) -> tuple[tuple[str, str], ...]:
        pairs = ((as_text(example.input), example.answer) for example in self.examples)
        return tuple((self._turn(text), jsontext.dump({self._key: answer})) for text, answer in pairs)

    @cached_property
    def _brief(self) -> str:
        return prompts.leaf_brief(self.task, self.returns, self.descriptions, self.nullable, bool(self.examples))

    @cached_property
    def _lists(self) -> bool:
        """Whether it labels short texts, for which a chat's turn markers would be much of the work."""
        is_short = all(isinstance(example.input, str) and len(example.input) <= SHORT_TEXT for example in self.examples)
        return self._key == "label" and self.returns.kinds == {"string"} and is_short

    def _turn(self, material: str) -> str:
        if material and self._key == "label":
            return material
        return prompts.leaf_turn(material, self.task, self.returns, self.nullable, bool(self._brief))

    async def _prompt(self, run: Run, material: str, shared: str, listed: bool = False) -> tuple[list[int], int]:
        """The prompt up to the end of the user's turn, or if `listed` up to the label; and the tokens to spare."""
        decoder = await run.decoder()
        context = decoder.profile.context
        if len(material) + len(shared) > context * MAX_CHARS_PER_TOKEN:
            raise TooLong

        def encode() -> list[int]:
            start = prompts.leaf_shared(shared, self._brief)
            block = decoder.profile.block if self.examples else 1
            if listed:
                rules, turn, begun = prompts.listing(start, ((e.input, e.answer) for e in self.examples))
                opening = decoder.chat.opening(rules, (), turn, 0, block, begun)
                return [*opening, *decoder.vocabulary.encode(prompts.listed(material))]
            rules, shots = prompts.leaf_opening(self.nullable and not self.examples and context >= 2048, self._key)
            opening = decoder.chat.opening(rules, shots + self._shots, start, len(shots), block)
            return [*opening, *decoder.vocabulary.encode(self._turn(material))]

        tokens = await asyncio.to_thread(encode) if len(material) > _SLOW_TO_ENCODE else encode()
        kept = answer_room(context) + len(decoder.chat.reply) + run.settings.thinking
        return tokens, context - kept - len(tokens)

    async def room(self, run: Run, shared: str = "") -> int:
        """The tokens that are left for material."""
        try:
            return (await self._prompt(run, "", shared))[1] - 16
        except TooLong:
            return 0

    async def ask(self, run: Run, path: str, attempt: Attempt, material: str, shared: str = "") -> Value:
        """`shared` is material that other questions have too: it comes first, where it stays cached."""
        # A thought, or a note on what failed, needs a turn of its own.
        listed = self._lists and bool(material) and not (run.settings.thinking or attempt.error)
        turn, spare = await self._prompt(run, material, shared, listed)
        if spare < 0:
            raise TooLong
        template = label_template(self.returns) if listed else answer_template(self.returns, self.nullable, self._key)
        decoder = await run.decoder()
        meant = _QUOTED_NULL if self.nullable and all("null" not in t for t in (self.task, shared, material)) else None

        async def once(path: str, attempt: Attempt) -> Value:
            note = decoder.vocabulary.encode(prompts.retry_text(attempt.error)) if attempt.error else []
            most = min(_RETRY_NOTE_TOKENS, decoder.profile.context // 16 + spare)
            prompt = turn if listed else await run.reply_to(path, turn + note[:most], attempt)
            data, output = await run.ask(path, prompt, template, attempt, self._parse, bool(self.returns.labels), meant)
            return Value(data, missed=data is None and self.nullable, probability=output.probability)

        return await run.retrying(path, attempt, once)

    def _parse(self, text: str) -> Any:
        [answer] = data.values() if isinstance(data := jsontext.parse(text), dict) else [data]
        return None if answer is None and self.nullable else self.returns.check(answer)
