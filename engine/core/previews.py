"""Short views of values. Their length, and the time to make them, do not depend on the value's size."""

from itertools import islice
from typing import Any

from treadle.grammars import jsontext
from treadle.grammars.jsontext import Rows
from treadle.grammars.steps import SHORT_TEXT

SHORT = SHORT_TEXT
_MAX_KEYS = 40


def is_shown_whole(value: Any, room: int = SHORT) -> bool:
    pending = [value]
    while pending and room >= 0:
        node = pending.pop()
        room -= len(node) + 3 if isinstance(node, str) else 4
        if isinstance(node, dict):
            pending += [part for entry in islice(node.items(), max(room, 1)) for part in entry]
        elif isinstance(node, Rows):
            room = -1 if len(node) > room // 8 or node.nbytes > 100 * room + 10_000 else room
            pending += node.rows if room >= 0 else ()
        elif isinstance(node, list):
            pending += node[: max(room, 1)]
    return room >= 0


def _sketch(value: Any, room: int, depth: int = 0) -> str:
    if (depth and is_shown_whole(value, room)) or not isinstance(value, str | list | dict) or not value:
        return jsontext.dump(value)[: 2 * room + 40]
    if isinstance(value, str):
        return jsontext.dump(f"{value[:room]}...")
    if depth > 2:
        return "[...]" if isinstance(value, list) else "{...}"
    if isinstance(value, list):
        shown = 3 if all(is_shown_whole(item, room // 4) for item in value[:3]) else 1
        parts = [_sketch(item, room // shown, depth + 1) for item in value[:shown]]
        return f"[{', '.join(parts)}{', ...' if len(value) > shown else ''}]"
    entries = list(islice(value.items(), _MAX_KEYS if depth < 2 else 5))
    share = max(room // max(sum(not is_shown_whole(item, 16) for _, item in entries), 1), 16)
    parts = [f"{jsontext.dump(key[:60])}: {_sketch(item, share, depth + 1)}" for key, item in entries]
    return f"{{{', '.join(parts)}{', ...' if len(value) > len(entries) else ''}}}"


def describe(value: Any, room: int = SHORT) -> str:
    """A small value itself, and a large one as its type, its size and its start, on one line."""
    return jsontext.dump(value) if is_shown_whole(value, room) else outline(value, room)


def outline(value: Any, room: int = SHORT) -> str:
    if isinstance(value, Rows):
        return f"table of {len(value)} rows: {_sketch(value[:4], room // 2)[: 6 * room]}"
    sketch = _sketch(value, room if isinstance(value, dict) else room // 2)[: 6 * room]
    if isinstance(value, str):
        return f"text of {len(value)} characters: {sketch}"
    return f"list of {len(value)}: {sketch}" if isinstance(value, list) else sketch
