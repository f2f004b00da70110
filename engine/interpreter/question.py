"""Puts a leaf's question to the model, about material that fits its context."""

import asyncio
from functools import partial
from typing import Any

from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.model import Form
from treadle.engine.interpreter.retries import Attempt
from treadle.engine.interpreter.values import Value
from treadle.engine.prompts.leaves import Question, TooLong
from treadle.engine.prompts.wording import say
from treadle.grammars import jsontext
from treadle.grammars.steps import NOT_FOUND, answer_template, label_template
from treadle.grammars.template import Template

_SLOW_TO_ENCODE = 20_000
_RETRY_NOTE_TOKENS = 256
_QUOTED_NULL = {'{"answer": "null"}': '{"answer": null}'}


async def room_for(run: RunContext, question: Question, shared: str = "") -> int:
    """The tokens that are left for material beside the question."""
    try:
        return question.prompt(await run.model.decoder(), run.model.thinking, "", shared)[1] - 16
    except TooLong:
        return 0


async def ask(
    run: RunContext, question: Question, path: str, attempt: Attempt, material: str, shared: str = ""
) -> Value:
    """Asks the model a question about `material`. Raises TooLong if the material does not fit the context."""
    model, returns, nullable = run.model, question.returns, question.nullable
    decoder = await model.decoder()
    # A thought, or a note on what failed, needs a turn of its own.
    listed = question.lists and bool(material) and not (model.thinking or attempt.error)
    build = partial(question.prompt, decoder, model.thinking, material, shared, listed)
    turn, spare = await asyncio.to_thread(build) if len(material) > _SLOW_TO_ENCODE else build()
    if spare < 0:
        raise TooLong
    template = (
        ()
        if question.prose
        else label_template(returns)
        if listed
        else answer_template(returns, nullable, question.key)
    )
    may_quote_null = nullable and all("null" not in text for text in (question.task, shared, material))

    async def prompt(path: str, attempt: Attempt) -> tuple[list[int], Template]:
        note = decoder.vocabulary.encode(say("retry", error=attempt.error)) if attempt.error else []
        most = min(_RETRY_NOTE_TOKENS, decoder.profile.context // 16 + spare)
        return turn if listed else await model.reply_to(path, attempt, turn + note[:most]), template

    def parse(text: str) -> Any:
        if question.prose:
            if not (text := text.strip()):
                raise ValueError("the answer is empty")
            return None if nullable and text.removesuffix(".") == NOT_FOUND else returns.check(text)
        [answer] = data.values() if isinstance(data := jsontext.parse(text), dict) else [data]
        return None if answer is None and nullable else returns.check(answer)

    form = Form(parse, bool(returns.labels), _QUOTED_NULL if may_quote_null else {})
    data, output = await model.ask(path, attempt, prompt, form)
    return Value(data, not_found=data is None and nullable, probability=output.probability)
