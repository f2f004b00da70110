"""The prompt of a leaf: one constrained answer about material that fits the context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from treadle.engine.data.passages import as_text
from treadle.engine.llm.decoder import Decoder
from treadle.engine.llm.vocabulary import MAX_CHARS_PER_TOKEN
from treadle.engine.prompts import leaf_texts
from treadle.engine.prompts.room import answer_room
from treadle.engine.prompts.wording import with_system
from treadle.grammars import jsontext
from treadle.grammars.instructions import Example
from treadle.grammars.steps import SHORT_TEXT
from treadle.grammars.types import ValueType

_ENOUGH_EXAMPLES = 4
"""The number of examples from which a choice is plain labelling, with no question repeated after each item."""


class TooLong(Exception):
    """The material does not fit beside the question."""


@dataclass(frozen=True)
class Question:
    """What a leaf is asked, apart from the material, so that one question can serve many materials."""

    task: str
    returns: ValueType
    nullable: bool
    """Whether the model may answer that the material doesn't say."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    examples: Sequence[Example] = ()
    prose: bool = False
    """Whether the answer is plain text, as in a chat."""
    system: str = ""

    @cached_property
    def key(self) -> str:
        """The key of the answer in the model's output."""
        return "label" if self.returns.labels and len(self.examples) >= _ENOUGH_EXAMPLES else "answer"

    @cached_property
    def _shots(self) -> tuple[tuple[str, str], ...]:
        pairs = ((as_text(example.input), example.answer) for example in self.examples)
        return tuple((self._turn(text), jsontext.dump({self.key: answer})) for text, answer in pairs)

    @cached_property
    def _brief(self) -> str:
        return leaf_texts.leaf_brief(self.task, self.returns, self.descriptions, self.nullable, bool(self.examples))

    @cached_property
    def lists(self) -> bool:
        """Whether the prompt is a list of short texts to label, since chat turn markers would be much of the work."""
        is_short = all(isinstance(example.input, str) and len(example.input) <= SHORT_TEXT for example in self.examples)
        return self.key == "label" and self.returns.kinds == {"string"} and is_short

    def _turn(self, material: str) -> str:
        if material and self.key == "label":
            return material
        return leaf_texts.leaf_turn(material, self.task, self.returns, self.nullable, bool(self._brief))

    def prompt(
        self, decoder: Decoder, thinking: int, material: str, shared: str, listed: bool = False
    ) -> tuple[list[int], int]:
        """The prompt up to the end of the user's turn, or if `listed` up to the label; and the tokens to spare.

        `shared` is material that other questions have too. It comes first, where it stays cached.
        """
        context, encode = decoder.profile.context, decoder.vocabulary.encode
        if len(material) + len(shared) > context * MAX_CHARS_PER_TOKEN:
            raise TooLong
        start, block = leaf_texts.leaf_shared(shared, self._brief), decoder.profile.block if self.examples else 1
        if self.prose:
            rules, turn = leaf_texts.prose_prompt(leaf_texts.leaf_shared(shared, material), self.task, self.nullable)
            tokens = [*decoder.chat.opening(with_system(rules, self.system), ()), *encode(turn)]
        elif listed:
            rules, turn, begun = leaf_texts.listing(start, ((e.input, e.answer) for e in self.examples))
            opening = decoder.chat.opening(with_system(rules, self.system), (), turn, 0, block, begun)
            tokens = [*opening, *encode(leaf_texts.listed(material))]
        else:
            rules, shots = leaf_texts.leaf_opening(self.nullable and not self.examples and context >= 2048, self.key)
            opening = decoder.chat.opening(
                with_system(rules, self.system), shots + self._shots, start, len(shots), block
            )
            tokens = [*opening, *encode(self._turn(material))]
        return tokens, context - answer_room(context) - len(decoder.chat.reply) - thinking - len(tokens)
