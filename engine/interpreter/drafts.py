"""From what a leaf has written to its value: copied dates and numbers are converted, and absent fields are null."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle.engine.data.numerals import is_marker
from treadle.engine.data.spellings.values import values_of
from treadle.engine.interpreter import presence
from treadle.engine.interpreter.chunks import concurrently
from treadle.engine.interpreter.exchange import Exchange, only_value
from treadle.engine.interpreter.model import Form
from treadle.engine.interpreter.retries import Discarded
from treadle.engine.prompts.check_texts import check_text
from treadle.engine.prompts.fields import field_question
from treadle.engine.prompts.leaves import Question
from treadle.engine.prompts.wording import say
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError, one_line
from treadle.grammars.shapes import Place, Shape, completed, pointer, replaced
from treadle.grammars.steps import answer_template
from treadle.grammars.types import ValueType


@dataclass(frozen=True)
class Draft:
    """A leaf's answer, as far as code alone can take it."""

    value: Any
    open: Mapping[Place, Sequence[Any]] = field(default_factory=dict)
    """The copies that are not yet converted, each with the values that it may have, if any are known."""
    checked: tuple[Any, ...] = ()
    """The whole answer, if it has passed its type."""


class Missing(StepError):
    """The material lacks what the answer's type requires."""

    def __init__(self, places: Sequence[Place]) -> None:
        names = ", ".join(pointer(place)[1:] for place in places)
        super().__init__(f"the text does not give {names}; let the type allow null for that", retryable=False)


def parse(exchange: Exchange, text: str) -> Draft:
    """Raises ValueError if it can be seen already that the answer does not fit its type."""
    question, written = exchange.question, only_value(text)
    if not question.nullable:
        return Draft(written, checked=(question.returns.check(written),))
    changes: dict[Place, Any] = {}
    unsettled = {}
    for place, part, value in question.shape.leaves(written):
        is_copy = question.drafts and part.is_copied(question.style)
        if not isinstance(value, str) or part.is_choice:
            continue
        if _is_null(exchange, value) or (is_copy and is_marker(value or "-")) or (part.may_be_absent and not value):
            changes[place] = None
        elif is_copy and len(values := values_of(value, part, exchange.text)) == 1:
            changes[place] = values[0]
        elif is_copy:
            unsettled[place] = values
    draft = replaced(written, changes) if changes else written
    whole, missing = completed(question.shape, draft)
    return Draft(draft, unsettled, () if unsettled or missing else (_checked(question, whole),))


def _is_null(exchange: Exchange, value: str) -> bool:
    """Whether the model has put JSON's null in quotes."""
    return value.lower() == "null" and not re.search("null", exchange.question.task + exchange.text, re.IGNORECASE)


def _checked(question: Question, value: Any) -> Any:
    return value if value is None or question.style.is_partial else question.returns.check(value)


async def settled(exchange: Exchange, path: str, draft: Draft) -> Any:
    """The answer, once the model has been asked what code cannot tell. It is None if nothing was found."""
    question = exchange.question
    leaves = [leaf for leaf in question.shape.leaves(draft.value) if _is_in_doubt(exchange, draft, *leaf)]
    if not leaves and draft.checked:
        return draft.checked[0]
    has_order = any(part.spelled != "number" and draft.open.get(place) for place, part, _ in leaves)
    month_first = has_order and await exchange.check(f"{path}u", check_text("american"), presumed=False) > 0.5

    async def one(index: int) -> Any:
        place, part, value = leaves[index]
        if _is_looked_for(exchange, place, part, value):
            if not await presence.is_given(exchange, f"{path}y{index}", place, part, presumed=value is not None):
                return None
        if value is not None and place not in draft.open:
            return value
        if (values := draft.open.get(place)) and part.spelled != "number":
            return values[month_first]
        return await _asked_again(exchange, f"{path}v{index}", leaves[index], values or ())

    found = await concurrently(exchange.run, len(leaves), one)
    changes = {place: value for (place, *_), value in zip(leaves, found, strict=True)}
    whole, missing = completed(question.shape, replaced(draft.value, changes))
    if missing and not question.style.is_partial:
        raise Missing(missing)
    try:
        return whole if (whole,) == draft.checked else _checked(question, whole)
    except ValueError as error:
        raise Discarded(one_line(error), capped=False) from None


def _is_in_doubt(exchange: Exchange, draft: Draft, place: Place, part: Shape, value: Any) -> bool:
    return place in draft.open or _is_looked_for(exchange, place, part, value)


def _is_looked_for(exchange: Exchange, place: Place, part: Shape, value: Any) -> bool:
    """Whether to ask if the text has a field: an optional one that has a value, or a required one that has none."""
    question = exchange.question
    if not (question.verifies and place) or part.is_choice or any(isinstance(key, int) for key in place):
        return False
    if value is None:
        return not (part.may_be_absent or question.style.is_partial)
    if isinstance(value, list | dict) or not (part.may_be_absent or question.style.is_partial):
        return False
    return part.spelled not in (None, "number") or presence.is_copied(exchange, value) or is_marker(str(value))


async def _asked_again(exchange: Exchange, path: str, leaf: tuple[Place, Shape, Any], values: Sequence[Any]) -> Any:
    """One field in its type's own form, which the model is told."""
    place, part, copied = leaf
    kind, asked = (
        ValueType.of(list(values)) if values else part.type,
        field_question(exchange.question.task, place, part),
    )
    nullable = copied is not None and not values
    further = asked if copied is None else say("reworded", question=asked, copied=jsontext.dump(copied))

    def check(text: str) -> Any:
        return None if (value := only_value(text)) is None and nullable else kind.check(value)

    form = say("choice" if values else "nullable" if nullable else "typed", type=kind.form)
    return await exchange.ask(path, f"{further} {form}", answer_template(kind, nullable), Form(check))
