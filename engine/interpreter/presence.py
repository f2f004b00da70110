"""Whether a text gives what a leaf has answered from it.

A model hardly ever writes null by itself, but its score for yes against no tells much more.
"""

from typing import Any

from treadle.engine.data.evidence import Text
from treadle.engine.interpreter.exchange import Exchange
from treadle.engine.prompts.check_texts import check_text
from treadle.engine.prompts.fields import field_question
from treadle.grammars import jsontext
from treadle.grammars.shapes import Place, Shape

_LIKELY, _DOUBTFUL, _SURELY_NOT = 0.5, 0.25, 0.1
"""The probability under which a copied answer, a field, and any other answer count as not found."""
_SHORT_ANSWER = 200


def is_copied(exchange: Exchange, value: Any) -> bool:
    return bool(Text("", "", exchange.text).spans_of(value))


async def is_answered(exchange: Exchange, path: str, answer: Any) -> bool:
    """For an answer that is one text or number. One that rewrites its material, or is long, is not checked."""
    question, path = exchange.question, f"{path}y"
    if not (question.verifies and question.nullable) or isinstance(answer, list | dict):
        return True
    if not question.sought:
        is_question = "?" in question.task or "？" in question.task
        if is_question and not question.prose and is_copied(exchange, answer):
            return await exchange.check(path, check_text("states", question=question.task), True, True) >= _LIKELY
        if len(jsontext.unquoted(answer)) > min(_SHORT_ANSWER, len(exchange.text) // 2):
            return True
    return await may_answer(exchange, path, presumed=True)


async def may_answer(exchange: Exchange, path: str, presumed: bool) -> bool:
    """False only if two questions both get a no.

    A model that leans to no fails the first on plain answers, and an answer that must be inferred fails the second.
    """
    question = exchange.question
    if (
        await exchange.check(path, check_text("suffices", task=question.sought or question.task), presumed)
        >= _SURELY_NOT
    ):
        return True
    asked = check_text("states", question=question.task)
    return not question.sought and await exchange.check(f"{path}o", asked, False, calibrated=True) >= _DOUBTFUL


async def is_given(exchange: Exchange, path: str, place: Place, field: Shape, presumed: bool) -> bool:
    """For a field of an object. `presumed` says whether the model has written a value for it."""
    asked = check_text("states", question=field_question(exchange.question.task, place, field))
    return await exchange.check(path, asked, presumed, calibrated=True) >= (_DOUBTFUL if presumed else _LIKELY)
