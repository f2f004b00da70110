"""Large values as JSON, a piece at a time.

One call of a JSON library holds Python's global lock until it returns, so it stops the event loop even from another
thread. Between two pieces the loop gets its turn.
"""

import asyncio
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from treadle.engine.core import collector
from treadle.grammars import jsontext
from treadle.grammars.jsontext import MAX_NESTING, Rows

PIECE = 100_000
"""About how many bytes are read or written in one call."""
_SAMPLED, _PARTS = 8, 16
_SIZED = (str, list, dict, Rows)
_SPACE = re.compile(rb"[ \t\r\n]*")
_SCALAR = re.compile(rb"[^,\]} \t\r\n]*")
_CHARACTERS = re.compile(rb'(?:[^"\\]+|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....|\\[^u])*+')


def is_large(value: Any) -> bool:
    """Whether a value seems to be larger than a piece. Of a long list or object only a few members are looked at."""
    size, pending = 0.0, [(value, 1.0)]
    for node, weight in pending:
        if isinstance(node, str):
            size += weight * len(node)
        elif isinstance(node, list | dict):
            size += weight * (count := len(node)) * (6 if isinstance(node, list) else 16)
            members: Any = node if isinstance(node, list) else node.values()
            if count > 4 * _SAMPLED:
                members = node[:: -(count // _SAMPLED)] if isinstance(node, list) else list(islice(members, _SAMPLED))
                weight *= count / len(members)
            pending += [(member, weight) for member in members if isinstance(member, _SIZED)]
        elif isinstance(node, Rows):
            size += weight * node.nbytes
        if size > PIECE:
            return True
    return False


def pieces(value: Any, sort: bool = False) -> Iterator[bytes]:
    """Pieces that join to `jsontext.compact(value)`, or with `sort` to that with each object's keys in order."""
    if not is_large(value):
        yield jsontext.compact(_in_order(value) if sort else value)
    elif isinstance(value, str):
        yield b'"'
        yield from (jsontext.compact(value[at : at + PIECE])[1:-1] for at in range(0, len(value), PIECE))
        yield b'"'
    elif isinstance(value, dict):
        yield b"{"
        yield from _members({key: value[key] for key in sorted(value)} if sort else value, sort)
        yield b"}"
    else:
        yield b"["
        yield from _members(jsontext.expanded(value), sort)
        yield b"]"


def _members(node: Any, sort: bool) -> Iterator[bytes]:
    if not is_large(node):
        yield next(pieces(node, sort))[1:-1]
    elif len(node) > 1:
        step, members = -(-len(node) // _PARTS), iter(node.items() if isinstance(node, dict) else node)
        for at in range(0, len(node), step):
            yield b"," * bool(at)
            yield from _members(type(node)(islice(members, step)), sort)
    elif isinstance(node, dict):
        [(key, member)] = node.items()
        yield jsontext.compact(key) + b":"
        yield from pieces(member, sort)
    else:
        yield from pieces(node[0], sort)


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list) else value


def joined(parts: Iterable[str]) -> str:
    """`"".join(parts)`, with a turn for other threads between them. Python grows such a text in place."""
    text = ""
    for part in parts:
        text += part
    return text


async def size(value: Any) -> int:
    """`jsontext.size`, worked out in a thread if the value is large."""
    if isinstance(value, Rows) or not is_large(value):
        return jsontext.size(value)
    return await asyncio.to_thread(lambda: sum(map(len, pieces(value))))


def parse(data: bytes, whole: Callable[[bytes], Any]) -> Any:
    """What `whole(data)` gives, with `whole` called only on pieces. Raises ValueError, also for a repeated key."""
    if len(data) <= PIECE:
        return whole(data)
    parser = _Parser(data, whole)
    value = parser.value(0)
    parser.take(b"")
    return value


class _Parser:
    """Cuts JSON between members, and within long texts."""

    def __init__(self, data: bytes, whole: Callable[[bytes], Any]) -> None:
        self._data, self._whole, self._at = data, whole, 0

    def _end_of(self, pattern: re.Pattern[bytes]) -> int:
        found = pattern.match(self._data, self._at, self._at + PIECE)
        return found.end() if found else self._at

    def _next(self) -> bytes:
        """Passes any white space, and gives the byte after it."""
        while (end := self._end_of(_SPACE)) > self._at:
            self._at = end
        return self._data[self._at : self._at + 1]

    def take(self, *expected: bytes) -> bytes:
        if (mark := self._next()) not in expected:
            raise ValueError(f"unexpected {'data' if mark else 'end'} at byte {self._at}")
        self._at += 1
        return mark

    def _piece(self, end: int, marks: bytes = b"") -> Any:
        """Parses from here to `end`, as if that lay between these two marks."""
        try:
            value = self._whole(marks[:1] + self._data[self._at : end] + marks[1:])
        except json.JSONDecodeError as error:
            place = self._at + len(error.doc[: error.pos].encode()) - len(marks[:1])
            raise ValueError(f"{error.msg}: byte {place}") from None
        collector.exempt(value)
        self._at = end
        return value

    def value(self, depth: int) -> Any:
        if depth > MAX_NESTING + 1:
            raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
        if (mark := self._next()) in (b"[", b"{"):
            return self._container(b"[]" if mark == b"[" else b"{}", depth)
        return self._text() if mark == b'"' else self._piece(self._end_of(_SCALAR))

    def _text(self) -> str:
        self.take(b'"')
        parts = []
        while self._data[self._at : self._at + 1] != b'"':
            end = self._end_of(_CHARACTERS)
            while end > self._at and b"\x80" <= self._data[end : end + 1] < b"\xc0":  # within a character
                end -= 1
            if end == self._at:
                raise ValueError(f"a text is broken at byte {end}")
            parts.append(self._piece(end, b'""'))
        self._at += 1
        return joined(parts)

    def _container(self, marks: bytes, depth: int) -> Any:
        self.take(marks[:1])
        found = self._piece(self._at, marks)
        mark = self.take(marks[1:]) if self._next() == marks[1:] else b","
        while mark == b",":
            if self._next() not in b",]}" and (length := _whole_members(self._data[self._at : self._at + PIECE])):
                part = self._piece(self._at + length, marks)
            elif marks == b"[]":
                part = [self.value(depth + 1)]
            else:
                key, _ = self._text(), self.take(b":")
                part = {key: self.value(depth + 1)}
            if marks == b"[]":
                found += part
            elif repeated := [key for key in part if key in found]:
                raise ValueError(f"the key {repeated[0]!r} occurs twice")
            else:
                found |= part
            mark = self.take(b",", marks[1:])
        return found


def _whole_members(data: bytes) -> int:
    """`data` starts with a member of a list or an object. This is the length of those members that end within it."""
    import numpy as np

    codes = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    bare = np.where(np.logical_xor.accumulate(codes == ord('"')), 0, codes)
    folded = bare | 32  # [ and ] become { and }
    depth = np.cumsum((folded == ord("{")).view(np.int8) - (folded == ord("}")).view(np.int8), dtype=np.int32)
    if (closed := depth < 0).any():
        return int(closed.argmax())
    return int(np.flatnonzero((bare == ord(",")) & (depth == 0)).max(initial=0))
