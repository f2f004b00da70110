"""Gives each part of a run's answer an exact quote. Code finds those that spell the value, and the model the others."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from treadle.engine.core.requests import RunRequest
from treadle.engine.data.evidence import Spot, Text, located, parts_of, texts_in
from treadle.engine.data.passages import Corpus
from treadle.engine.interpreter.chunks import concurrently
from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.exchange import Exchange, only_value
from treadle.engine.interpreter.model import Form
from treadle.engine.interpreter.values import Value
from treadle.engine.prompts.fields import field_name
from treadle.engine.prompts.leaves import Question, TooLong
from treadle.engine.prompts.wording import say
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError
from treadle.grammars.shapes import Place
from treadle.grammars.steps import quote_template
from treadle.grammars.types import ValueType

_MOST_TEXTS, _PASSAGES = 64, 4


async def with_evidence(run: RunContext, request: RunRequest, value: Value) -> Value:
    """The answer with a source for each of its parts that is not null, in place of the sources that it had."""
    answer = jsontext.expanded(value.data)
    texts = await asyncio.to_thread(_texts, run, request, value)
    spots = await asyncio.to_thread(located, texts, request.title, answer)
    left = [(place, part) for place, part in parts_of(answer) if not spots[place]]

    async def one(index: int) -> Spot:
        return await _quoted(run, f"e{index}", request.title, value.exchange, texts, *left[index])

    if left and texts:
        spots |= zip((place for place, _ in left), await concurrently(run, len(left), one), strict=True)
    return replace(value, sources=tuple(spot.source(place) for place, spot in spots.items() if spot))


def _texts(run: RunContext, request: RunRequest, value: Value) -> list[Text]:
    """The inputs' texts and the files that were read, with those first that the answer is known to come from."""

    def is_cited(text: Text) -> bool:
        return any(s.input == text.input and s.place.startswith(text.title) for s in value.sources)

    granted = texts_in({name: folder.corpus().value for name, folder in run.folders.items()}, {})
    given = sorted(texts_in(request.inputs, request.files), key=lambda text: text.input != "item")
    return sorted([*given, *filter(is_cited, granted)], key=lambda text: not is_cited(text))


async def _quoted(
    run: RunContext, path: str, task: str, exchange: Exchange | None, texts: Sequence[Text], place: Place, part: Any
) -> Spot:
    """Has the model quote a sentence for a value: from the prompt that gave it, or from the passages nearest to it."""
    name, shown = field_name(place), jsontext.dump(part)
    spots = [Spot(text, 0, len(text.text)) for text in texts[:_MOST_TEXTS] if exchange and _is_read(text, exchange)]
    if not (exchange and spots):
        spots = await asyncio.to_thread(_nearest, texts, f"{task} {name} {jsontext.unquoted(part)}")
        exchange = Exchange(run, Question(task, ValueType.of("text"), False), "\n\n".join(spot.quote for spot in spots))

    sentences = {sentence.quote: sentence for spot in reversed(spots) for sentence in spot.sentences()}
    further = say("quote_field", name=name, value=shown) if name else say("quote", task=task, value=shown)
    try:
        return sentences[await exchange.ask(path, further, quote_template(sentences), Form(only_value))]
    except TooLong:
        raise StepError(f"the evidence for {name or 'the answer'} does not fit; raise --context", limit=True) from None


def _is_read(text: Text, exchange: Exchange) -> bool:
    return text.text.strip() in exchange.text or jsontext.dump(text.text) in exchange.text


def _nearest(texts: Sequence[Text], query: str) -> list[Spot]:
    corpus = Corpus("", [text.text for text in texts])
    found = corpus.search(query, _PASSAGES) or corpus.passages[:_PASSAGES]
    within = ((next(text for text in texts if passage.text in text.text), passage.text) for passage in found)
    return [Spot(text, start := text.text.find(piece), start + len(piece)) for text, piece in within]
