"""A position in a template: what has to come next, and what may."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from treadle.grammars.template import Choice, Hole, Part, Template

_QUOTE, _BACKSLASH, _SPACE = b'"\\ '
_WORD = re.compile(rb"[\w\x80-\xff]")


@dataclass(frozen=True, slots=True)
class Inside:
    """A hole that is partly written. Its grammar is enforced elsewhere; this only finds where it ends."""

    hole: Hole
    in_string: bool
    begun: bool
    depth: int = 0
    escaped: bool = False
    tokens: int = 0

    @property
    def can_resume(self) -> bool:
        """Whether a grammar can start here, given that a whole character was written last."""
        return bool(self.hole.rest) and self.in_string and not self.escaped

    def read(self, data: bytes) -> Inside | bytes | None:
        """The state after `data`, or the bytes left over once the hole has ended, or None if this isn't the hole."""
        in_string, begun, depth, escaped = self.in_string, self.begun, self.depth, self.escaped
        for index, byte in enumerate(data):
            if not begun:
                if byte == _SPACE:
                    continue
                if byte not in self.hole.opens:
                    return None
                begun = True
            if in_string:
                in_string = escaped or byte != _QUOTE
                escaped = not escaped and byte == _BACKSLASH
                if not in_string and not depth:
                    return data[index + 1 :]
            elif byte == _QUOTE:
                in_string = True
            elif byte in b"[{":
                depth += 1
            elif byte in b",]}" and not depth:
                return data[index:]
            elif byte in b"]}":
                depth -= 1
                if not depth:
                    return data[index + 1 :]
        return Inside(self.hole, in_string, begun, depth, escaped, self.tokens + 1)


type Path = tuple[Part | Inside, ...]


def expand(path: Path) -> Iterator[Path]:
    """The ways through `path`, each starting with its whole first text or with a hole."""
    if path and isinstance(path[0], Choice):
        for option in path[0].options:
            yield from expand(_join(option, path[1:]))
    else:
        yield path


def _join(first: Path, second: Path) -> Path:
    if first and second and isinstance(first[-1], bytes) and isinstance(second[0], bytes):
        return (*first[:-1], first[-1] + second[0], *second[1:])
    return first + second


def _advance(paths: Iterable[Path], data: bytes) -> Iterator[Path]:
    for path in paths:
        if not data:
            yield path
        elif path:
            head = path[0]
            if isinstance(head, Hole):
                head = Inside(head, in_string=not head.opens, begun=not head.opens)
            if isinstance(head, Inside):
                after = head.read(data)
                if isinstance(after, Inside):
                    yield (after, *path[1:])
                elif after is not None:
                    yield from _advance(expand(path[1:]), after)
            elif isinstance(head, bytes):
                if data.startswith(head):
                    yield from _advance(expand(path[1:]), data[len(head) :])
                elif head.startswith(data):
                    yield (head[len(data) :], *path[1:])


def _lead(path: Path) -> bytes:
    return path[0] if path and isinstance(path[0], bytes) else b""


@lru_cache(maxsize=4096)
def _punctuation(rest: Path, room: int = 4) -> list[bytes]:
    """The runs of punctuation, of up to `room` bytes, that the ways through `rest` start with."""
    runs = set()
    for path in expand(rest):
        run = _WORD.split(lead := _lead(path)[:room], maxsplit=1)[0]
        goes_on = 0 < len(run) == len(lead) < room and len(path) > 1 and isinstance(path[1], Choice)
        runs.update([run + more for more in _punctuation(path[1:], room - len(run))] if goes_on else [run])
    return sorted(runs)


class Cursor:
    """Every way in which an output can still continue. It has no paths once the output has left the template."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = list(paths)
        self.inside = [path[0] for path in self.paths if path and isinstance(path[0], Inside)]

    @classmethod
    def start(cls, template: Template) -> Cursor:
        return _start(template)

    def after(self, data: bytes) -> Cursor:
        return _after(self, data) if self.inside else _known_after(self, data)

    @property
    def done(self) -> bool:
        return () in self.paths

    @property
    def decided(self) -> bool:
        """Whether only fixed text is left."""
        return len(self.paths) == 1 and all(isinstance(part, bytes) for part in self.paths[0])

    @property
    def ends_with_choice(self) -> bool:
        """Whether nothing is left but one of some fixed texts."""
        return all(len(path) == 1 for path in self.paths)

    @property
    def ends_with_hole(self) -> bool:
        """Whether only fixed text follows what starts here."""
        return all(len(path) <= 2 and all(isinstance(part, bytes) for part in path[1:]) for path in self.paths)

    @cached_property
    def holes(self) -> list[tuple[Hole, list[bytes]]]:
        """The holes that start or go on here, each with the texts that can follow it."""
        return [
            (head.hole if isinstance(head, Inside) else head, [_lead(rest) for rest in expand(path[1:])])
            for path in self.paths
            if path and isinstance(head := path[0], Hole | Inside)
        ]

    def parts(self) -> Iterator[Hole | Choice]:
        """Each hole and choice that can still be reached."""
        seen: set[Hole | Choice] = set()
        waiting = list(self.paths)
        while waiting:
            for found in waiting.pop():
                part = found.hole if isinstance(found, Inside) else found
                if not isinstance(part, bytes) and part not in seen:
                    seen.add(part)
                    waiting += part.options if isinstance(part, Choice) else ()
                    yield part

    @cached_property
    def spellings(self) -> list[bytes]:
        """The fixed texts that can come next; an empty one stands for a hole.

        Each runs on into the punctuation after it, so that it tokenises as it would in a finished output.
        """
        paths = self.paths
        while len(paths) == 1 and len(paths[0]) > 1 and _lead(paths[0]) and isinstance(paths[0][1], Choice):
            paths = [_join(paths[0][:1], rest) for rest in expand(paths[0][1:])]
        texts: dict[bytes, None] = {}
        for path in paths:
            lead, rest = _lead(path), path[1:]
            for ending in _punctuation(rest) if lead and rest and isinstance(rest[0], Choice) else [b""]:
                texts[lead + ending] = None
        return list(texts)


@lru_cache(maxsize=256)
def _start(template: Template) -> Cursor:
    return Cursor(expand(template))


def _after(cursor: Cursor, data: bytes) -> Cursor:
    paths = tuple(dict.fromkeys(_advance(cursor.paths, data)))
    return Cursor(paths) if any(path and isinstance(path[0], Inside) for path in paths) else _outside(paths)


# Outside holes, outputs pass through the same few positions again and again.
_outside, _known_after = lru_cache(maxsize=1024)(Cursor), lru_cache(maxsize=2048)(_after)
