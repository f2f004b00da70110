"""Gives a table the form of the type that was asked for."""

from collections.abc import Iterator
from typing import Any

from treadle.engine.data.table import Table
from treadle.grammars.jsontext import unquoted
from treadle.grammars.types import ValueType

_ROWS: tuple[dict[str, Any], ...] = ({}, {"type": "array"}, {"type": "array", "items": {"type": "object"}})


def takes_rows(returns: ValueType) -> bool:
    """Whether every table is a value of this type, so that no row needs to be looked at."""
    return returns.core in _ROWS and not returns.adapter


def is_blank(table: Table) -> bool:
    """Whether a query found no row, or only a row of nulls, as a sum over no rows is."""
    return table.is_result and (not table or (len(table) == 1 and all(cell is None for cell in table[0].values())))


def shaped(table: Table, returns: ValueType) -> Any:
    """The first form of the table that is of the type. Raises ValueError if none is."""
    problems = []
    for form in _forms(table, returns) if table.is_result else [table.rows]:
        try:
            return returns.check(form)
        except ValueError as error:
            problems.append(error)
    size = f"it is a table of {len(table)} rows with the columns {', '.join(table.names)}"
    raise ValueError(f"{size}: {problems[0]}")


def _forms(table: Table, returns: ValueType) -> Iterator[Any]:
    """Its rows; its one cell, column or row; a mapping from its first column to its second; and its cells as text."""
    rows, width = table.rows, len(table.names)
    cells = [list(row.values()) for row in rows]
    if len(rows) == width == 1:
        yield cells[0][0]
    if "array" in returns.kinds:
        yield rows
        yield [row[0] for row in cells] if width == 1 else cells
        if len(rows) == 1:
            yield cells[0]
    if "object" in returns.kinds:
        is_mapping = width == 2 and len({unquoted(row[0]) for row in cells}) == len(rows)
        mapping = [{unquoted(key): value for key, value in cells}] if is_mapping else []
        only = rows if len(rows) == 1 else []
        yield from [*only, *mapping] if "properties" in returns.core or not mapping else [*mapping, *only]
    lines = [", ".join(map(unquoted, row)) for row in cells]
    yield lines if "array" in returns.kinds else "\n".join(lines) if "string" in returns.kinds else rows
