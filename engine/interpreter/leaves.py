"""A leaf sub-task: one answer, however long its material is, with the sources behind it."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from treadle.engine.data.passages import as_text, cite
from treadle.engine.interpreter import reading
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.merging import answer_about
from treadle.engine.interpreter.question import room_for
from treadle.engine.interpreter.values import Value, sources_of
from treadle.engine.llm.vocabulary import MAX_CHARS_PER_TOKEN
from treadle.engine.prompts import leaf_texts
from treadle.engine.prompts.leaves import Question
from treadle.engine.prompts.wording import say
from treadle.engine.tools.sandbox import check_fits
from treadle.grammars.instructions import Call
from treadle.grammars.steps import SHORT_TEXT

_HEADING_TOKENS = 32


async def answer(frame: Frame, call: Call, given: Mapping[str, Value], item: Value | None) -> Value:
    materials = [*given.values(), *([item] if item else [])]
    question = question_of(frame, call, nullable=bool(materials) and not (call.type.labels or call.code))
    if question.nullable and any(map(_is_users_text, materials)):
        question = replace(question, copies=True, verifies=not question.examples)
    if frame.by_model and call.task != frame.stack[-1] and call.type.core == {"type": "string"}:
        question = replace(question, task=say("part_of", part=call.task, task=frame.stack[-1]))
    if frame.by_model or call.prose or call.code:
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


def _is_users_text(value: Value) -> bool:
    """Whether it is an input, or a part of one, or else a text that is too long to be a mere result."""
    return bool(value.corpus or value.passages) or (isinstance(value.data, str) and len(value.data) > SHORT_TEXT)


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
    """A sub-task's question, with what it leaves out taken from a declared label set that has its labels."""
    descriptions, examples, layout, thresholds = call.descriptions, call.examples, call.layout, call.thresholds
    for declared in frame.run.labels.values():
        if call.type.labels and call.type.kinds == {"string"} and set(declared.labels) == set(call.type.labels):
            descriptions, examples = descriptions or declared.labels, examples or declared.examples
            layout, thresholds = layout or declared.layout, thresholds or declared.thresholds
    # Where its answer is the frame's, the caller's Python type can reject an answer while there are retries left.
    returns = frame.returns if frame.is_at_result and frame.returns.schema == call.type.schema else call.type
    asked = (str(call.task), returns, nullable, descriptions, examples, call.prose, frame.run.system, call.code)
    return Question(*asked, layout=layout, thresholds=thresholds)


async def _widened(frame: Frame, name: str, value: Value, task: str) -> Value:
    if value.searched is None:
        return value
    return reading.as_value(await reading.scan(frame, f"{frame.step}s.{name}", value.searched, task))
