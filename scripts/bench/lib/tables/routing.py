"""Where a run of Treadle sent its work: to plain SQL, to a pattern, or to the model for each row."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal

import duckdb

from lib.tables.trials import Record

Route = Literal["ask or label", "pattern", "loop", "neither"]
_LEAVES = ("ask", "label")
_PATTERNS = re.compile(r".*(~~|like|regexp|glob|contains).*|instr|strpos|position|(starts|ends)_with|prefix|suffix|\^@")
_ITEMS_LIMIT = "`items` limit"


@cache
def _parsed(sql: str) -> Any:
    with duckdb.connect() as connection:
        [[tree]] = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    return json.loads(tree)


def _uses(node: Any, within: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each column with each function around it. What is around a leaf works on its answer, and not on the column."""
    if isinstance(node, dict):
        if name := node.get("function_name", "").lower():
            within = (name,) if name in _LEAVES else (*within, name)
        if node.get("class") == "COLUMN_REF":
            yield from ((node["column_names"][-1].lower(), function) for function in within)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _uses(child, within)


def _executed(record: Record) -> list[dict[str, Any]]:
    """The steps that ran, or would have but for a limit. A query that did not bind is not among them."""
    return [step for step in record["steps"] if not step["error"] or step["limit"] or _ITEMS_LIMIT in step["error"]]


def _functions(record: Record) -> set[tuple[str, str]]:
    return {use for step in _executed(record) if step["sql"] for use in _uses(_parsed(step["sql"]))}


def route(record: Record, column: str) -> Route:
    """How the column was read. One LIKE, regular expression or substring search on it makes the run a `pattern`."""
    functions = {function for name, function in _functions(record) if name == column.lower()}
    if any(map(_PATTERNS.fullmatch, functions)):
        return "pattern"
    if functions.intersection(_LEAVES):
        return "ask or label"
    return "loop" if any(step["instruction"]["op"] == "loop" for step in _executed(record)) else "neither"


def calls_for_each_row(record: Record) -> bool:
    """It began a loop, met the limit on items, or ran a query with a leaf in it."""
    errors = [record["error"], *(step["error"] for step in record["steps"])]
    has_leaf = any(function in _LEAVES for _, function in _functions(record))
    return bool(record["loops"]) or has_leaf or any(_ITEMS_LIMIT in error for error in errors if error)
