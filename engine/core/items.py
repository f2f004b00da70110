"""What a loop over a list or an object goes through, and the columns that are added to its rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from treadle.grammars.jsontext import Rows


def loop_rows(source: list[Any] | Rows | dict[str, Any]) -> list[Any]:
    """A list's items, or an object's entries as {"key", "value"}."""
    return [{"key": key, "value": value} for key, value in source.items()] if isinstance(source, dict) else list(source)


def loop_item(row: Any, field: str | None) -> Any:
    """What a loop's body gets of one row: all of it, or the loop's `field`."""
    return row if field is None else row[field]


def shown_of(values: Mapping[str, Any], columns: Sequence[str]) -> dict[str, Any]:
    """The cells that a leaf gets of a row: those of `columns`, or else all but its id."""
    if columns:
        return {name: values.get(name) for name in columns}
    named = next((key for key in values if key.lower() == "id" and len(values) > 1), None)
    return {key: cell for key, cell in values.items() if key != named}


def unused(name: str, taken: Collection[str]) -> str:
    """A name for an added column that replaces none of the user's."""
    return unused(f"treadle_{name}", taken) if name in taken else name


def spread(answers: Sequence[Any]) -> list[dict[str, Any]]:
    """Answers as cells by column: each field under its dotted path if all are objects, and otherwise as `answer`."""
    if not any(answers) or not all(answer is None or isinstance(answer, dict) for answer in answers):
        return [{"answer": answer} for answer in answers]
    rows = [dict(_fields(answer or {})) for answer in answers]
    names = dict.fromkeys(name for row in rows for name in row)
    holders = {name[:end] for name in names for end, mark in enumerate(name) if mark == "."}
    kept = [name for name in names if name not in holders or any(row.get(name) is not None for row in rows)]
    return [{name: row.get(name) for name in kept} for row in rows]


def _fields(value: dict[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    for key, part in value.items():
        yield from _fields(part, f"{start}{key}.") if isinstance(part, dict) and part else [(f"{start}{key}", part)]
