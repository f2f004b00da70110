"""The prompt of a leaf: one constrained answer about material that fits the context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from treadle.engine.data.passages import as_text
from treadle.engine.data.spellings.numbers import has_odd_numbers
from treadle.engine.llm.decoder import Decoder
from treadle.engine.llm.vocabulary import MAX_CHARS_PER_TOKEN
from treadle.engine.prompts import leaf_texts
from treadle.engine.prompts.fields import outline
from treadle.engine.prompts.room import answer_room
from treadle.engine.prompts.wording import say, with_system
from treadle.grammars import jsontext
from treadle.grammars.descriptions import noted
from treadle.grammars.instructions import Example, Layout
from treadle.grammars.shapes import Shape, Style, draft_of, shape_of
from treadle.grammars.steps import SHORT_TEXT, answer_template
from treadle.grammars.template import Template
from treadle.grammars.types import ValueType

ENOUGH_EXAMPLES = 4
"""The number of examples from which a choice is plain labelling, with no question repeated after each item."""
_MOST_CHARS, _OUTLINE_CHARS = 1_000_000, 8000
_WHOLE = Style()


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
    code: bool = False
    """Whether the answer is a block of Python, as in a chat."""
    copies: bool = False
    """The material is a user's text, which has its own ways to write dates and numbers."""
    verifies: bool = False
    """The model is asked, after its answer, whether the material gives that."""
    sought: str = ""
    """What the material is searched for, if the answer is only a quote that tells it."""
    style: Style = _WHOLE
    layout: Layout | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return shape_of(self.returns)

    @property
    def drafts(self) -> bool:
        """Whether the model writes a draft of the type. Examples show the type itself, so it then writes that."""
        return self.style.is_partial or (self.copies and self.nullable and not self.examples)

    def about(self, *texts: str) -> Question:
        """The question as it is asked of these texts."""
        if self.drafts and self.shape.has_number and any(has_odd_numbers(text[:_MOST_CHARS]) for text in texts):
            return replace(self, style=replace(self.style, spells_numbers=True))
        return self

    @cached_property
    def template(self) -> Template:
        """An object can be null as a whole, which is short for each of its fields, unless it has a choice to make."""
        must_choose = any(part.is_choice and not part.may_be_absent for _, part in self.shape.columns())
        nullable = self.nullable and (self.style.is_partial or not must_choose)
        return answer_template(draft_of(self.returns, self.style) if self.drafts else self.returns, nullable, self.key)

    @cached_property
    def _form(self) -> str:
        """The sentence that says how to answer."""
        shown = self.returns.description
        if self.drafts and len(listed := outline(self.shape, self.style)) <= _OUTLINE_CHARS:
            shown = noted(listed, self.shape.note)
        may_lack = self.nullable and not self.shape.fields
        return say("choice" if self.returns.labels else "nullable" if may_lack else "typed", type=shown)

    @cached_property
    def key(self) -> str:
        """The key of the answer in the model's output."""
        return "label" if self.returns.labels and len(self.examples) >= ENOUGH_EXAMPLES else "answer"

    @cached_property
    def _shots(self) -> tuple[tuple[str, str], ...]:
        pairs = ((as_text(example.input), example.answer) for example in self.examples)
        return tuple((self._turn(text), jsontext.dump({self.key: answer})) for text, answer in pairs)

    @cached_property
    def _brief(self) -> str:
        return leaf_texts.leaf_brief(self.task, self._form, self.descriptions, bool(self.examples))

    @cached_property
    def lists(self) -> bool:
        """Whether the prompt is a list of short texts to label, since chat turn markers would be much of the work."""
        is_short = all(isinstance(example.input, str) and len(example.input) <= SHORT_TEXT for example in self.examples)
        is_listed = self.layout == "list" if self.layout else is_short
        return self.key == "label" and self.returns.kinds == {"string"} and is_listed

    def _turn(self, material: str) -> str:
        if material and self.key == "label":
            return material
        return leaf_texts.leaf_turn(material, self.task, self.returns, self._form, bool(self._brief))

    def prompt(
        self, decoder: Decoder, thinking: int, material: str, shared: str, listed: bool = False, further: str = ""
    ) -> tuple[list[int], int]:
        """The prompt up to the end of the user's turn, or if `listed` up to the label; and the tokens to spare.

        `shared` is material that other questions have too. It comes first, where it stays cached. `further` is
        asked in place of the task, after the same start.
        """
        context, encode = decoder.profile.context, decoder.vocabulary.encode
        if len(material) + len(shared) > context * MAX_CHARS_PER_TOKEN:
            raise TooLong
        start, block = leaf_texts.leaf_shared(shared, self._brief), decoder.profile.block if self.examples else 1
        if self.prose or self.code:
            whole = leaf_texts.leaf_shared(shared, material)
            rules, turn = leaf_texts.prose_prompt(whole, further or self.task, self.nullable and not further)
            tokens = [*decoder.chat.opening(with_system(rules, self.system), ()), *encode(turn)]
        elif listed:
            rules, turn, begun = leaf_texts.listing(start, ((as_text(e.input), e.answer) for e in self.examples))
            opening = decoder.chat.opening(with_system(rules, self.system), (), turn, block, begun)
            tokens = [*opening, *encode(leaf_texts.listed(material))]
        else:
            is_open = self.nullable and not self.examples
            rules = with_system(leaf_texts.leaf_rules(None if is_open else self.key), self.system)
            turn = say("material", text=material) + further if further else self._turn(material)
            tokens = [*decoder.chat.opening(rules, self._shots, start, block), *encode(turn)]
        return tokens, context - answer_room(context) - len(decoder.chat.reply) - thinking - len(tokens)
