"""A run's texts and values for its page. Each is held once, since the items of a loop share most of theirs.

Values are spelled here, because a browser would round a long number and put an object's keys in another order.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from pydantic_core import to_json

from treadle.engine.core.previews import is_shown_whole, outline
from treadle.grammars import jsontext
from treadle.grammars.jsontext import Rows

_SMALL = 300
_LEAST, _LARGEST = 4000, 1_000_000
_ROWS_AT_ONCE = 50
_MOST_COLUMNS = 40


class Shelf:
    """Numbers texts and values. Large values get `room` characters in all, and only their starts once that is spent."""

    def __init__(self, room: int) -> None:
        self.entries: list[str | dict[str, Any]] = []
        self._room, self._largest = room, min(room // 10, _LARGEST)
        self._numbers: dict[Hashable, int] = {}
        self._values: list[Any] = []

    def text(self, text: str) -> int:
        if (number := self._numbers.setdefault(text, len(self.entries))) == len(self.entries):
            self.entries.append(text)
        return number

    def value(self, value: Any) -> int:
        """The number of a value. A small one is its JSON, and a large one a preview with its text or its rows."""
        if id(value) not in self._numbers:
            self._values.append(value)  # so that no other value gets its identity
            plain = value.as_json() if hasattr(value, "as_json") else value
            if is_shown_whole(plain, _SMALL):
                self._numbers[id(value)] = self.text(jsontext.dump(plain))
            else:
                entry, size = opened(plain, max(min(self._room, self._largest), _LEAST))
                self._room -= size
                self._numbers[id(value)] = len(self.entries)
                self.entries.append(entry)
        return self._numbers[id(value)]


def opened(value: Any, room: int = _LARGEST) -> tuple[dict[str, Any], int]:
    """A value with about `room` characters of its content, and how many those are. `cut` says what is left out."""
    entry: dict[str, Any] = {}
    if isinstance(value, dict) and (tables := {key: part for key, part in value.items() if isinstance(part, Rows)}):
        value = value | {key: _first_items(table, room // len(tables))[0] for key, table in tables.items()}
        if any(len(value[key]) < len(table) for key, table in tables.items()):
            entry["cut"] = "only the first rows"
    entry["preview"] = outline(value)
    if isinstance(value, list | Rows) and len(value):
        items, size = _first_items(value, room)
        if len(items) < len(value):
            entry["cut"] = f"the first {len(items):,} of {len(value):,} items"
        if size <= 2 * room and (columns := _columns(items)):
            rows = [[jsontext.unquoted(item[name]) if name in item else "" for name in columns] for item in items]
            return entry | {"columns": columns, "rows": rows}, size
        is_flat = not any(isinstance(item, dict | list) for item in items)
        text = jsontext.dump(items) if is_flat else to_json(items, indent=2).decode()
    else:
        text = value if isinstance(value, str) else to_json(jsontext.expanded(value), indent=2).decode()
    if len(text) > 2 * room:
        text, entry["cut"] = text[:room], f"the first {room:,} characters"
    return entry | {"text": text, "isText": isinstance(value, str)}, len(text)


def _first_items(value: list[Any] | Rows, room: int) -> tuple[list[Any], int]:
    items: list[Any] = []
    size = 0
    while size < room and (more := value[len(items) : len(items) + max(_ROWS_AT_ONCE, len(items) // 4)]):
        items += more
        size += jsontext.size(more)
    return items, size


def _columns(items: Sequence[Any]) -> list[str]:
    """The names of the items' fields, if they can be shown as a table."""
    if not all(isinstance(item, dict) for item in items):
        return []
    names = list(dict.fromkeys(name for item in items for name in item))
    return names if len(names) <= _MOST_COLUMNS else []
