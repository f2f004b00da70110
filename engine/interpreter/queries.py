"""The `read` instruction with `sql`: a query, and the leaves within it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from treadle.engine.core import events
from treadle.engine.core.results import LoopReport
from treadle.engine.data.table import Table
from treadle.engine.interpreter import leaves, pricing
from treadle.engine.interpreter.chunks import concurrently
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.merging import answer_about
from treadle.engine.interpreter.question import ask
from treadle.engine.interpreter.retries import Attempt
from treadle.engine.interpreter.values import Value
from treadle.engine.prompts.leaves import TooLong
from treadle.engine.prompts.tables import is_table, prose_columns, search_question, sql_name
from treadle.engine.prompts.wording import say
from treadle.engine.tools.sql.errors import NoSuchColumn, explained
from treadle.engine.tools.sql.parsing import Query, parse_query
from treadle.engine.tools.sql.pool import Leaf, QueryError, Wanted
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError, one_line
from treadle.grammars.instructions import Call
from treadle.grammars.steps import MOST_LIKES


class NeedsReading(StepError):
    """The model searched free text for words, where its task is about what that text means."""

    def __init__(self, columns: list[str]) -> None:
        super().__init__(say("needs_reading", columns=" or ".join(columns)))
        self.columns = columns


async def query(frame: Frame, sql: str) -> Value:
    """Runs the query until it lacks no leaf's answer. Each pass is recorded, since SQL may give rows in any order."""
    try:
        parsed = parse_query(sql)
    except ValueError as error:
        raise StepError(str(error)) from None
    if frame.by_model and parsed.searched and not parsed.has_leaves and frame.depth < frame.run.limits.depth:
        await _check_search(frame, parsed)
    if frame.by_model and sql.lower().count("like ") >= MOST_LIKES:  # the grammar may have cut its list of words short
        raise StepError(say("many_words"))
    answers: dict[Leaf, dict[str, Any]] = {}
    reports: list[LoopReport] = []
    path = frame.step
    while True:
        found = await frame.run.log.memoize(events.Queried, path, partial(_pass, frame, path, parsed, answers))
        if found.rows is not None:
            return Value(found.rows, loops=tuple(reports))
        reports.append(report := await _answer(frame, path, tuple(found.leaf), found.values))
        answers.setdefault(tuple(found.leaf), {}).update(zip(found.values, report.results, strict=True))
        path += "+"


async def _check_search(frame: Frame, parsed: Query) -> None:
    """Has the model say whether a search of free text suits its task. Raises NeedsReading if it does not."""
    tables = [await _table(frame, name) for name in parsed.tables]
    prose = [name for table in tables for name in prose_columns(table)]
    others = {name.lower() for table in tables for name in table.names if name not in prose}
    if prose and parsed.searched - others:
        with suppress(TooLong):
            if (
                await ask(frame.run, search_question(), f"{frame.step}d", Attempt(), frame.stack[-1])
            ).data == "meaning":
                raise NeedsReading(list(map(sql_name, prose)))


async def _pass(frame: Frame, path: str, parsed: Query, answers: dict[Leaf, dict[str, Any]]) -> events.Queried:
    run = frame.run
    tables = {name: await _table(frame, name) for name in parsed.tables}
    parameters = {name: jsontext.expanded(frame.get(name).data) for name in parsed.parameters}
    try:
        outcome = await run.sql.execute(parsed, tables, parameters, answers, run.limits)
    except QueryError as error:
        others = {name: await _table(frame, name) for name, value in frame.data.items() if is_table(value)}
        problem = explained(str(error), others | tables, parsed.tables)
        if frame.by_model and isinstance(problem, NoSuchColumn):
            if prose := [sql_name(name) for table in tables.values() for name in prose_columns(table)]:
                problem = StepError(f"{problem}{say('may_need_reading', columns=' or '.join(prose))}")
        raise problem from None
    if not isinstance(outcome, Wanted):
        return events.Queried(path, outcome)
    if len(outcome.values) > run.limits.items:
        run.budget.refuse("items", f"{outcome.leaf[0]}() has more than {run.limits.items} values to read")
    return events.Queried(path, None, outcome.leaf, outcome.values)


async def _table(frame: Frame, name: str) -> Table:
    """The variable that a query names. As in all SQL, case does not matter."""
    lists = {key: value.data for key, value in frame.variables.items() if isinstance(value.data, list | Table)}
    data = lists.get(name, next((data for key, data in lists.items() if key.lower() == name.lower()), None))
    if data is None:
        raise StepError(f"there is no table {name}; the tables are: {', '.join(lists) or 'none'}")
    return data if isinstance(data, Table) else await asyncio.to_thread(frame.run.tables.of, data)


def _as_call(frame: Frame, leaf: Leaf) -> Call:
    """A leaf of a query as the sub-task that it stands for. `label` with one argument names a declared label set."""
    function, *texts = leaf
    if function == "label" and not texts[1:]:
        if texts[0] not in frame.run.labels:
            raise StepError(f"label() needs two or more labels, or the name of a label set; {texts[0]!r} is neither")
        texts = list(frame.run.labels[texts[0]].labels)
    try:
        if function == "ask":
            return Call(op="call", task=texts[0], returns="boolean")
        return Call(op="call", task=say("label"), returns=list(dict.fromkeys(texts)))
    except ValueError as error:
        raise StepError(f"{function}(): {one_line(error)}") from None


async def _answer(frame: Frame, path: str, leaf: Leaf, texts: Sequence[str]) -> LoopReport:
    run, call = frame.run, _as_call(frame, leaf)
    run.budget.check_depth(frame.depth)
    question = leaves.question_of(frame, call, nullable=False)
    await pricing.check(frame, path, texts, pricing.PER_LEAF, str(call.task))
    run.start_loop(path, len(texts))

    async def one(index: int) -> Value:
        value = await answer_about(frame, f"{path}:{index}", question, {}, Value(texts[index]))
        run.log.emit(events.ItemFinished(f"{path}:{index}", value.data, value.probability))
        return value

    values = await concurrently(run, len(texts), one)
    results = [value.data for value in values]
    return LoopReport.model_construct(
        path=path,
        over=f"{leaf[0]}({', '.join(map(repr, leaf[1:]))})",
        items=len(texts),
        counts={jsontext.unquoted(label): results.count(label) for label in call.type.labels or ()},
        not_found=[],
        skipped=[],
        rows=list(texts),
        results=results,
        probabilities=[value.probability for value in values],
    )
