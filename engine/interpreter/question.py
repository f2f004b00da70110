"""Puts a leaf's question to the model, about material that fits its context."""

from dataclasses import replace
from functools import partial
from typing import Any

from treadle.engine.core.outputs import Output
from treadle.engine.interpreter import drafts, presence
from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.exchange import Exchange, only_value
from treadle.engine.interpreter.model import Form
from treadle.engine.interpreter.retries import Attempt, Discarded
from treadle.engine.interpreter.values import Value
from treadle.engine.llm.decoder import OVERFLOW
from treadle.engine.prompts.leaves import Question, TooLong
from treadle.grammars import jsontext
from treadle.grammars.shapes import pointer
from treadle.grammars.steps import NOT_FOUND, answer_template, label_template
from treadle.grammars.types import ValueType

_FENCE = "```"
_DIVISIBLE_CHARS = 400
_CHARS_PER_CAP = 750
"""A list may take its usual cap once more for so many characters of material, which is a token for each."""


class AnswerTooLong(TooLong):
    """The material fits, but the lists that it gives do not."""


async def room_for(run: RunContext, question: Question, shared: str = "") -> int:
    """The tokens that are left for material beside the question."""
    try:
        return question.prompt(await run.model.decoder(), run.model.thinking, "", shared)[1] - 16
    except TooLong:
        return 0


async def ask(
    run: RunContext, question: Question, path: str, attempt: Attempt, material: str, shared: str = ""
) -> Value:
    """Asks the model a question about `material`. Raises TooLong if that, or the answer, does not fit the context."""
    exchange = Exchange(run, question.about(material, shared), material, shared)
    if question.returns.labels:
        return await _choose(exchange, path, attempt)
    value = await (_write if question.prose or question.code else _fill)(exchange, path, attempt)
    if value.data is None and question.prose and question.verifies:  # a model takes that way out too readily
        if await presence.may_answer(exchange, f"{path}y", presumed=False):
            value = await _write(exchange, f"{path}r", attempt, must_answer=True)
    elif value.data is not None and not await presence.is_answered(exchange, path, value.data):
        value = Value(None)
    return replace(value, not_found=value.data is None and question.nullable, exchange=exchange)


async def _choose(exchange: Exchange, path: str, attempt: Attempt) -> Value:
    question, model = exchange.question, exchange.run.model
    # A thought, or a note on what failed, needs a turn of its own.
    listed = question.lists and bool(exchange.material) and not (model.thinking or attempt.error)
    prompt = await exchange.prompt(label_template(question.returns) if listed else question.template, listed)

    def parse(text: str) -> Any:
        return None if (label := only_value(text)) is None and question.nullable else question.returns.check(label)

    data, output = await model.ask(path, attempt, prompt, Form(parse, scored=True))
    probability = output.probability
    if isinstance(data, str) and probability is not None and probability < question.thresholds.get(data, 0):
        others = ValueType.of({"enum": [label for label in question.returns.labels or () if label != data]})
        template = label_template(others) if listed else answer_template(others, question.nullable, question.key)
        prompt = await exchange.prompt(template, listed)
        data, output = await model.ask(f"{path}n", attempt, prompt, Form(parse, scored=True))
        probability = output.probability and output.probability * (1 - probability)
    return Value(data, not_found=data is None and question.nullable, probability=probability, exchange=exchange)


async def _write(exchange: Exchange, path: str, attempt: Attempt, must_answer: bool = False) -> Value:
    """With `must_answer`, the model is not offered the words for "not found"."""
    question = exchange.question

    def parse(text: str) -> Any:
        if not (text := text.strip()):
            raise ValueError("the answer is empty")
        return None if question.nullable and text.removesuffix(".") == NOT_FOUND else question.returns.check(text)

    prompt = await exchange.prompt((), further=question.task * must_answer, begun=f"{_FENCE}python\n" * question.code)
    return Value((await exchange.run.model.ask(path, attempt, prompt, Form(parse, ending=_FENCE * question.code)))[0])


async def _fill(exchange: Exchange, path: str, attempt: Attempt) -> Value:
    run, question, size = exchange.run, exchange.question, len(exchange.text)
    choices = [place for place, part in question.shape.columns() if part.type.labels]
    form = Form(partial(drafts.parse, exchange), bool(choices), list_scale=1 + size // _CHARS_PER_CAP)
    prompt = await exchange.prompt(question.template)

    async def once(path: str, attempt: Attempt) -> Value:
        try:
            draft, output = await run.model.ask_once(path, attempt, prompt, form)
        except Discarded as error:
            if (error.capped or str(error) == OVERFLOW) and question.shape.has_list and size > _DIVISIBLE_CHARS:
                raise AnswerTooLong from None
            raise
        data = await drafts.settled(exchange, path, draft)
        return Value(data, probabilities=_probabilities(output, choices) if choices and data is not None else None)

    return await run.retries.attempt(path, attempt, once)


def _probabilities(output: Output, choices: list[Any]) -> dict[str, float]:
    spans = ((keys[1:], start, end) for keys, start, end in jsontext.member_spans(output.text))
    found = {pointer(place): output.probability_of(start, end) for place, start, end in spans if place in choices}
    return {field: probability for field, probability in found.items() if probability is not None}
