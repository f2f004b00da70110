"""The `read` instruction."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from treadle.engine.core import events
from treadle.engine.data.passages import Corpus, Passage, as_text, support
from treadle.engine.interpreter import pricing
from treadle.engine.interpreter.chunks import chunk_tokens, concurrently
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.question import ask, room_for
from treadle.engine.interpreter.values import Value
from treadle.engine.prompts import leaf_texts
from treadle.engine.prompts.leaves import Question, TooLong
from treadle.engine.prompts.room import full_context
from treadle.engine.tools.sandbox import check_fits
from treadle.grammars.errors import StepError
from treadle.grammars.instructions import Read, Reference
from treadle.grammars.types import ValueType

_SUPPORTED = 0.6


async def read(frame: Frame, instruction: Read) -> Value:
    corpus = await _corpus(frame, instruction)
    find, count = instruction.find, instruction.count
    if find is None and instruction.page is None and instruction.file:
        return Value(corpus.value, corpus)
    passages = await asyncio.to_thread(lambda: corpus.passages)
    if find is None:
        page, pages = instruction.page or 1, max(-(-len(passages) // count), 1)
        if page > pages:
            raise StepError(f"{instruction.source} has only {pages} page{'s' * (pages > 1)}")
        found = passages[(page - 1) * count : page * count]
    else:
        query = as_text(frame.get(find.var).data) if isinstance(find, Reference) else find
        if not (found := await asyncio.to_thread(corpus.search, query, count)):
            return as_value(await scan(frame, frame.step, corpus, query))
    return replace(as_value(found), searched=corpus if len(found) < len(passages) else None)


async def _corpus(frame: Frame, instruction: Read) -> Corpus:
    name = instruction.source
    if name not in frame.variables and (folder := frame.run.folders.get(name)):
        return await asyncio.to_thread(folder.corpus, instruction.file)
    check_fits((value := frame.get(name)).data, frame.run.limits)
    return value.corpus or Corpus(name, value.data)


def as_value(passages: Sequence[Passage]) -> Value:
    data = [{"place": passage.place, "text": passage.shown} for passage in passages]
    sources = tuple(passage.source() for passage in passages)
    return Value(data, passages=tuple(passages), sources=sources, not_found=not passages)


async def scan(frame: Frame, path: str, corpus: Corpus, query: str) -> list[Passage]:
    """Has the model look at every part of a corpus. Only what a passage really holds counts as found."""
    run = frame.run
    decoder = await run.model.decoder()
    question = Question(leaf_texts.scan_task(query), ValueType.of("text"), nullable=True, verifies=True, sought=query)
    size = min(await room_for(run, question), chunk_tokens(decoder.profile.context))

    def grouped() -> list[list[Passage]]:
        groups: list[list[Passage]] = []
        room = 0
        for passage in corpus.passages:
            for start, end in decoder.vocabulary.split(passage.text, max(size // 2, 16)):
                piece = passage._replace(text=passage.text[start:end])
                if (cost := len(decoder.vocabulary.encode(_shown([piece]))) + 2) > room:
                    groups.append([])
                    room = size
                groups[-1].append(piece)
                room -= cost
        return groups

    groups = await asyncio.to_thread(grouped)
    await pricing.check(frame, path, list(map(_shown, groups)), pricing.PER_LEAF, question.task)
    run.start_loop(path, len(groups), [sum(len(piece.text) for piece in group) for group in groups])

    async def one(index: int) -> list[Passage]:
        try:
            quote = (await ask(run, question, f"{path}:{index}", frame.attempt, _shown(groups[index]))).data
        except TooLong:
            raise full_context(
                "a search and one passage", decoder.profile.context + 1, decoder.profile.context
            ) from None
        run.log.emit(events.ItemFinished(f"{path}:{index}", quote))
        scores = [support(passage, quote) for passage in groups[index]] if quote else [0.0]
        return [groups[index][scores.index(max(scores))]] if max(scores) >= _SUPPORTED else []

    return [passage for found in await concurrently(run, len(groups), one) for passage in found]


def _shown(passages: Sequence[Passage]) -> str:
    return "\n\n".join(f"[{p.title}]\n{p.shown}" if p.title else p.shown for p in passages)
