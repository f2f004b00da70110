"""The `loop` instruction."""

import asyncio
from collections import Counter
from dataclasses import replace
from typing import Any

from treadle.engine.core import events
from treadle.engine.core.items import loop_item, loop_rows
from treadle.engine.core.results import LoopReport, Skipped
from treadle.engine.data.passages import Corpus
from treadle.engine.interpreter import pricing, programs, recorded
from treadle.engine.interpreter.chunks import concurrently, text_chunks
from treadle.engine.interpreter.frame import Allowance, Frame
from treadle.engine.interpreter.reach import uses_model
from treadle.engine.interpreter.retries import Attempt
from treadle.engine.interpreter.siblings import Siblings
from treadle.engine.interpreter.values import Value, sources_of
from treadle.engine.tools.call_cache import ToolCallCache
from treadle.engine.tools.functions import Tool
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError
from treadle.grammars.instructions import Call, Loop
from treadle.grammars.jsontext import Rows
from treadle.grammars.types import ValueType

_ANY = ValueType.of(None)


async def loop(frame: Frame, instruction: Loop) -> Value:
    run, path = frame.run, frame.step
    rows, items = await _items(frame, instruction)
    first = instruction.do[0]
    if isinstance(first, Call) and isinstance(run.callables.get(name := first.name or ""), Tool):
        if run.budget.calls_left(name) < len(items) and not recorded.has(run, events.LoopStarted, path):
            run.budget.refuse("tool_calls", f"{len(items)} calls of {name}")
    is_text = isinstance(frame.get(instruction.over).data, str)
    if retry := uses_model(run, instruction.do):
        is_leaf = isinstance(first, Call) and first.task and not (first.steps or first.do or first.reason)
        each, task = (pricing.PER_LEAF, getattr(first, "task", "")) if is_leaf else (pricing.PER_FRAME, "")
        await pricing.check(frame, path, [item.data for item in items], each, task)
    run.start_loop(path, len(items), list(map(len, rows)) if is_text else ())
    siblings = Siblings(frame.siblings, retry, bool(frame.by_model or frame.waiting), frame.variables)
    skipped: dict[int, Skipped] = {}

    def restored(index: int) -> Value | None:
        if not (done := recorded.finished_item(frame, f"{path}:{index}")):
            return None
        if done.skipped is not None:
            skipped[index] = Skipped(loop=path, item=index, reason=done.skipped)
        return Value(done.value, sources=tuple(done.sources), not_found=done.missed, probability=done.probability)

    async def one(index: int) -> Value:
        call_cache, where = ToolCallCache(frame.call_cache), f"{path}:{index}"
        variables = {**frame.variables, "item": items[index]}

        async def once(path: str, attempt: Attempt) -> Value:
            call_cache.release(0)
            body = frame.child(path, dict(variables), _ANY, attempt, call_cache)
            body.allowance, body.waiting = Allowance(run.limits.item_instructions), 0
            body.is_body, body.siblings = True, siblings
            return await programs.run_program(body, instruction.do)

        try:
            value = await (run.retries.attempt(where, frame.attempt, once) if retry else once(where, frame.attempt))
        except programs.Skip as reason:
            value, skipped[index] = Value(None), Skipped(loop=path, item=index, reason=str(reason))
        except StepError as error:
            raise error.within(f"item {index} of {instruction.over}") from None
        value = replace(value, data=value.data.rows) if isinstance(value.data, Rows) else value
        value = replace(value, exchange=None) if value.exchange else value
        outcome = (value.data, value.probability, skipped[index].reason if index in skipped else None, value.not_found)
        run.log.emit(events.ItemFinished(where, *outcome, value.sources, call_cache.paths(), bool(value.loops)))
        await asyncio.sleep(0)  # a body that never waits must not hold up other runs, or its own time limit
        return value

    done = {index: value for index in range(len(items)) if (value := restored(index))}
    values = await concurrently(run, len(items), one, done, siblings)
    results = [value.data for value in values]
    report = LoopReport.model_construct(
        path=path,
        over=instruction.over,
        items=len(items),
        counts=_counts(instruction, results),
        not_found=[index for index, value in enumerate(values) if value.not_found],
        skipped=[skipped[index] for index in sorted(skipped)],
        rows=rows,
        results=results,
        probabilities=[value.probability for value in values],
    )
    inner = (nested for value in values for nested in value.loops)
    source = frame.get(instruction.over)
    sources = sources_of(values) or source.sources
    return Value(results, sources=sources, not_found=bool(report.not_found), loops=(report, *inner))


async def _items(frame: Frame, instruction: Loop) -> tuple[list[Any], list[Value]]:
    """What the loop goes over, and what the body gets of each."""
    source, name, field = frame.get(instruction.over), instruction.over, instruction.field
    if isinstance(source.data, str) and field is None:
        chunks = await text_chunks(frame.run, source.corpus or Corpus(name, source.data))
        return [chunk.data for chunk in chunks], [c if source.corpus else replace(c, corpus=None) for c in chunks]
    if not isinstance(source.data, list | dict | Rows):
        raise StepError(f"{name} is {jsontext.kind_of(source.data)}, so a loop cannot go over it like this")
    if len(source.data) > frame.run.limits.items:
        frame.run.budget.refuse("items", f"{name} has {len(source.data)} items")
    entries = source.data.items() if isinstance(source.data, dict) else enumerate(source.data)
    rows = loop_rows(source.data)
    items = []
    for index, ((key, entry), row) in enumerate(zip(entries, rows, strict=True)):
        if field is not None and not (isinstance(row, dict) and field in row):
            known = f"; it has {', '.join(list(row)[:20])}" if isinstance(row, dict) else ""
            raise StepError(f"item {index} of {name} has no field {field!r}{known}")
        item = Value(loop_item(row, field), source.corpus and source.corpus.part(key, entry))
        items.append(replace(item, passages=source.passages[index : index + 1]) if source.passages else item)
    return rows, items


def _counts(instruction: Loop, results: list[Any]) -> dict[str, int] | None:
    leaves = [step for step in instruction.do if isinstance(step, Call) and step.task and step.type.labels]
    spelled = [[jsontext.unquoted(x) for x in leaf.type.labels or ()] for leaf in leaves]
    if not leaves or not all(isinstance(result, str | int | float | None) for result in results):
        return None
    counts = Counter(jsontext.unquoted(x) for x in results if x is not None)
    return next(({x: counts[x] for x in labels} for labels in reversed(spelled) if counts.keys() <= set(labels)), None)
