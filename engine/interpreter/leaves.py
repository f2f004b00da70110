"""A leaf sub-task: one answer, however long its material is, with the sources behind it."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from treadle.engine.core import events
from treadle.engine.data.passages import Corpus, as_text, cite
from treadle.engine.interpreter import pricing, reading
from treadle.engine.interpreter.chunks import chunk_tokens, concurrently, text_chunks
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.question import ask, room_for
from treadle.engine.interpreter.values import Value, sources_of
from treadle.engine.llm.vocabulary import MAX_CHARS_PER_TOKEN
from treadle.engine.prompts import leaf_texts
from treadle.engine.prompts.leaves import Question, TooLong
from treadle.engine.prompts.room import full_context
from treadle.engine.prompts.wording import say
from treadle.engine.tools.sandbox import check_fits
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError
from treadle.grammars.instructions import Call
from treadle.grammars.types import ValueType

_LEAST_CHUNK, _HEADING_TOKENS = 48, 32
_MAX_ROUNDS = 8


async def answer(frame: Frame, call: Call, given: Mapping[str, Value], item: Value | None) -> Value:
    question = question_of(frame, call, nullable=bool(given or item) and not call.type.labels)
    if frame.by_model and call.task != frame.stack[-1] and call.type.core == {"type": "string"}:
        question = replace(question, task=say("part_of", part=call.task, task=frame.stack[-1]))
    if frame.by_model or call.prose:
        given = {
            _heading(name, value): await _whole(frame, question, value, len(given)) for name, value in given.items()
        }
    materials = [*given.values(), *([item] if item else [])]
    for value in materials:
        check_fits(value.data, frame.run.limits)
    if materials and all(value.data is None or value.passages == () for value in materials):
        return Value(None, not_found=True)
    value = await answer_about(frame, frame.step, question, given, item)
    if value.not_found and any(known.searched for known in given.values()):
        # The best matches of a search do not show that the rest is silent.
        given = {name: await _widened(frame, name, known, question.task) for name, known in given.items()}
        materials = [*given.values(), *([item] if item else [])]
        if any(known.passages for known in given.values()):
            value = await answer_about(frame, f"{frame.step}s", question, given, item)
    if value.not_found or (call.type.labels and (item or not frame.run.cites)):
        return value
    quoted = await asyncio.to_thread(_quotes, materials, question.task, Value("") if call.type.labels else value)
    return replace(value, sources=sources_of([quoted, *(known for known in materials if not known.quotable)]))


def _heading(name: str, value: Value) -> str:
    """A variable's name, and for a result that is no passage, what was asked for to get it."""
    if value.origin is None or value.passages is not None or value.corpus:
        return name
    return say("origin", name=name, origin=leaf_texts.origin_text(value.origin))


async def _whole(frame: Frame, question: Question, value: Value, sharing: int) -> Value:
    """In place of the passages that a search picked, all of their text if that fits its share of the prompt."""
    if not value.searched:
        return value
    room, corpus = await room_for(frame.run, question) // sharing, value.searched
    if sum(len(passage.text) for passage in corpus.passages) > room * MAX_CHARS_PER_TOKEN:
        return value
    fits = (await frame.run.model.decoder()).vocabulary.encode_within(as_text(corpus.value), room - _HEADING_TOKENS)
    return value if fits is None else Value(corpus.value, corpus)


def _quotes(materials: list[Value], task: str, value: Value) -> Value:
    passages = [passage for known in materials for passage in known.quotable]
    parts = value.data if isinstance(value.data, list) else [value.data]
    return Value(None, sources=tuple(source for part in parts[:10] for source in cite(passages, task, part)))


def question_of(frame: Frame, call: Call, nullable: bool) -> Question:
    """A sub-task's question, with the descriptions and examples of a declared label set that has its labels."""
    descriptions, examples = call.descriptions, call.examples
    for declared in frame.run.labels.values():
        if call.type.labels and call.type.kinds == {"string"} and set(declared.labels) == set(call.type.labels):
            descriptions, examples = descriptions or declared.labels, examples or declared.examples
    # Where its answer is the frame's, the caller's Python type can reject an answer while there are retries left.
    returns = frame.returns if frame.is_at_result and frame.returns.schema == call.type.schema else call.type
    return Question(str(call.task), returns, nullable, descriptions, examples, call.prose, frame.run.system)


async def _widened(frame: Frame, name: str, value: Value, task: str) -> Value:
    if value.searched is None:
        return value
    return reading.as_value(await reading.scan(frame, f"{frame.step}s.{name}", value.searched, task))


async def answer_about(
    frame: Frame, path: str, question: Question, given: Mapping[str, Value], item: Value | None
) -> Value:
    """The answer about the materials, which are split if they are too long for one prompt."""
    named = leaf_texts.materials_text({name: as_text(value.data) for name, value in given.items()}, item is not None)
    material, shared = (as_text(item.data), named) if item else (named, "")
    for _ in range(_MAX_ROUNDS):
        try:
            return await ask(frame.run, question, path, frame.attempt, material, shared)
        except TooLong:
            if len(shared) > len(material):
                material, shared = shared, material
            notes = await _by_chunk(frame, path, question, material, shared)
        if isinstance(notes, Value):
            return notes
        material, path = notes, f"{path}+"
    raise StepError("the notes on a long text did not get shorter; raise --context", retryable=False, limit=True)


async def _by_chunk(frame: Frame, path: str, question: Question, text: str, shared: str) -> Value | str:
    """Asks about each chunk. Gives the merged answer where code can merge them, or else notes to ask about again."""
    run, kinds = frame.run, question.returns.kinds
    context = (await run.model.decoder()).profile.context
    joins = question.returns.core.keys() <= {"type", "items"} and kinds == {"array"}
    each = replace(question, nullable=True)
    if not joins and (question.prose or question.returns.labels or not kinds <= {"string", "integer", "number"}):
        each = Question(leaf_texts.note_task(question.task), ValueType.of("text"), nullable=True)
    if (room := min(await room_for(run, each, shared), await room_for(run, question, shared))) < _LEAST_CHUNK:
        raise full_context("a leaf's task, examples and shared text", context + _LEAST_CHUNK - room, context)
    chunks = await text_chunks(run, Corpus("", text), min(room, chunk_tokens(context)))
    await pricing.check(frame, path, [chunk.value for chunk in chunks], pricing.PER_LEAF, each.task)
    run.start_loop(path, len(chunks), [len(chunk.value) for chunk in chunks])

    async def one(index: int) -> Value:
        value = await ask(run, each, f"{path}:{index}", frame.attempt, chunks[index].value, shared)
        run.log.emit(events.ItemFinished(f"{path}:{index}", value.data))
        return value

    found = [value.data for value in await concurrently(run, len(chunks), one) if not value.not_found]
    if not found and question.nullable:
        return Value(None, not_found=True)
    if joins:
        return Value([entry for part in found for entry in part])
    if each.task == question.task and len(found) == 1:
        return Value(found[0])
    return leaf_texts.notes_text([jsontext.unquoted(note) for note in found])
