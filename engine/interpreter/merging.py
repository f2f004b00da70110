"""A leaf's answer about material that is too long for one prompt, from its answers about the parts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from treadle.engine.core import events
from treadle.engine.data.passages import Corpus
from treadle.engine.interpreter import pricing
from treadle.engine.interpreter.chunks import chunk_tokens, concurrently, text_chunks
from treadle.engine.interpreter.drafts import Missing
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.question import AnswerTooLong, ask, room_for
from treadle.engine.interpreter.values import Value
from treadle.engine.prompts import leaf_texts
from treadle.engine.prompts.check_texts import about_a_task
from treadle.engine.prompts.fields import field_question
from treadle.engine.prompts.leaves import Question, TooLong
from treadle.engine.prompts.room import full_context
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError, one_line
from treadle.grammars.shapes import Place, Shape, Style, completed
from treadle.grammars.types import ValueType

_LEAST_CHUNK, _MAX_ROUNDS = 48, 8
_LONGEST_TASK = 1000
"""The characters of a task that are shown when the model is asked how its parts combine."""


async def answer_about(
    frame: Frame, path: str, question: Question, given: Mapping[str, Value], item: Value | None
) -> Value:
    """The answer about the materials, which are split if they are too long for one prompt."""
    named = leaf_texts.materials_text({name: value.text for name, value in given.items()}, item is not None)
    material, shared = (item.text, named) if item else (named, "")
    return await _answer(frame, path, question, material, shared)


async def _answer(frame: Frame, path: str, question: Question, material: str, shared: str, rounds: int = 0) -> Value:
    try:
        return await ask(frame.run, question, path, frame.attempt, material, shared)
    except TooLong as error:
        halves = isinstance(error, AnswerTooLong)
    if rounds >= _MAX_ROUNDS:
        raise StepError("the notes on a long text did not get shorter; raise --context", retryable=False, limit=True)
    material, shared = (shared, material) if len(shared) > len(material) else (material, shared)
    return await _Parts(frame, path, question, shared, rounds + 1).answer(material, halves)


class _Parts:
    """Asks about each chunk. Lists are joined and counts added in code; other answers are put to the model again."""

    def __init__(self, frame: Frame, path: str, question: Question, shared: str, rounds: int) -> None:
        self._frame, self._path, self._question, self._shared, self._rounds = frame, path, question, shared, rounds
        self._numbers = {place: number for number, (place, _) in enumerate(question.shape.columns())}

    async def answer(self, text: str, halves: bool) -> Value:
        question, shape = self._question, self._question.shape
        is_whole = shape.type.core.keys() <= {"type", "items"} or not (shape.fields or shape.is_list)
        each = replace(question, nullable=True, style=Style(is_partial=not is_whole))
        is_number = shape.type.kinds <= {"integer", "number"} and not shape.is_choice
        is_text = shape.type.kinds == {"string"} and not (shape.is_choice or question.prose or question.code)
        if not (shape.fields or shape.is_list or is_number or is_text):
            each = Question(leaf_texts.note_task(question.task), ValueType.of("text"), nullable=True)
        adds = is_number and await self._is_so("adds", (), shape)
        found = await self._by_chunk(replace(each, verifies=False) if adds else each, text, halves)
        if not found and question.nullable:
            return Value(None, not_found=True)
        if each.task != question.task or not found:
            return await self._from_notes((), shape, found)
        value, missing = completed(shape, _sum(found) if adds else await self._merged((), shape, found))
        if value is None or question.style.is_partial:
            return Value(value, not_found=value is None)
        if missing:
            raise Missing(missing)
        try:
            return Value(question.returns.check(value))
        except ValueError as error:
            raise StepError(
                f"the answers about the parts of a long text do not fit together: {one_line(error)}"
            ) from None

    async def _by_chunk(self, each: Question, text: str, halves: bool) -> list[Any]:
        frame, path, shared, run = self._frame, self._path, self._shared, self._frame.run
        decoder = await run.model.decoder()
        context = decoder.profile.context
        if (room := min(await room_for(run, each, shared), await room_for(run, self._question, shared))) < _LEAST_CHUNK:
            raise full_context("a leaf's task, examples and shared text", context + _LEAST_CHUNK - room, context)
        sizes = [room, chunk_tokens(context), *([len(decoder.vocabulary.encode(text)) // 2 + 16] if halves else [])]
        chunks = await text_chunks(run, Corpus("", text), min(sizes))
        await pricing.check(frame, path, [chunk.data for chunk in chunks], pricing.PER_LEAF, each.task)
        run.start_loop(path, len(chunks), [len(chunk.data) for chunk in chunks])

        async def one(index: int) -> Any:
            value = await _answer(frame, f"{path}:{index}", each, chunks[index].text, shared, self._rounds)
            run.log.emit(events.ItemFinished(f"{path}:{index}", value.data))
            return value.data

        return [found for found in await concurrently(run, len(chunks), one) if found is not None]

    async def _merged(self, place: Place, shape: Shape, parts: Sequence[Any]) -> Any:
        if not (parts := [part for part in parts if part is not None]):
            return None
        if shape.fields:
            present = (
                key for key in shape.fields if any(key in part for part in parts) or not shape.fields[key].is_optional
            )
            return {
                key: await self._merged((*place, key), shape.fields[key], [p.get(key) for p in parts])
                for key in present
            }
        if shape.is_list:
            entries = _joined(shape, parts)
            if sum(map(bool, parts)) < 2 or not await self._is_so("ranks", place, shape):
                with suppress(ValueError):
                    return entries if self._question.style.is_partial else shape.type.check(entries)
            return (await self._from_notes(place, shape, entries)).data
        if place and parts[1:] and shape.spelled == "number" and str not in map(type, parts):
            if await self._is_so("adds", place, shape):
                return _sum(parts)
        is_settled = not parts[1:] or (place and all(part == parts[0] for part in parts))
        return parts[0] if is_settled else (await self._from_notes(place, shape, parts)).data

    async def _is_so(self, check: str, place: Place, shape: Shape) -> bool:
        model, asked = self._frame.run.model, field_question(self._question.task, place, shape)
        decoder = await model.decoder()
        turn = about_a_task(decoder, check, asked[: min(_LONGEST_TASK, decoder.profile.context // 4)])
        return await model.check(f"{self._path}m{self._numbers.get(place, '')}", turn, presumed=False) > 0.5

    async def _from_notes(self, place: Place, shape: Shape, notes: Sequence[Any]) -> Value:
        question, path = replace(self._question, verifies=False), f"{self._path}+"
        if place:
            task = f"{question.task}\n{field_question(question.task, place, shape)}"
            question, path = Question(task, shape.type, False, system=question.system), f"{path}{self._numbers[place]}"
        text = leaf_texts.notes_text([jsontext.unquoted(note) for note in notes])
        return replace(await _answer(self._frame, path, question, text, self._shared, self._rounds), exchange=None)


def _sum(numbers: Sequence[float]) -> float:
    total = sum(Decimal(str(number)) for number in numbers)
    return int(total) if all(isinstance(number, int) for number in numbers) else float(total)


def _joined(shape: Shape, lists: Sequence[list[Any]]) -> list[Any]:
    """The lists in order, with each entry once.

    Repeats stay where they may be meant: among numbers and choices, and if any one list has some of its own.
    """
    keyed = [[(jsontext.dump(entry).casefold(), entry) for entry in entries] for entries in lists]
    is_plain = shape.item and (shape.item.is_choice or shape.item.spelled == "number")
    if not shape.type.core.get("uniqueItems") and (is_plain or any(len(dict(part)) < len(part) for part in keyed)):
        return [entry for entries in lists for entry in entries]
    first: dict[str, Any] = {}
    for key, entry in (pair for part in keyed for pair in part):
        first.setdefault(key, entry)
    return list(first.values())
