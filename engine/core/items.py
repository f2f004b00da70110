"""What a loop over a list or an object goes through, and the columns that are added to its rows."""

from collections.abc import Collection
from typing import Any

from treadle.grammars.jsontext import Rows


def loop_rows(source: list[Any] | Rows | dict[str, Any]) -> list[Any]:
    """A list's items, or an object's entries as {"key", "value"}."""
    return [{"key": key, "value": value} for key, value in source.items()] if isinstance(source, dict) else list(source)


def loop_item(row: Any, field: str | None) -> Any:
    """What a loop's body gets of one row: all of it, or the loop's `field`."""
    return row if field is None else row[field]


def unused(name: str, taken: Collection[str]) -> str:
    """A name for an added column that replaces none of the user's."""
    return unused(f"treadle_{name}", taken) if name in taken else name
