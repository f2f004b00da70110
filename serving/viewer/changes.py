"""The places at which two values differ, however deep they lie."""

import re
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import Any, NamedTuple

from treadle.engine.core.previews import describe
from treadle.grammars import jsontext
from treadle.grammars.jsontext import Rows

_MOST = 30
_ROOM, _CONTEXT = 400, 60
_MOST_ALIGNED = 2000
"""Aligning two sequences can take quadratic time, so longer ones are only compared at their starts and their ends."""
_MOST_ROWS = 100_000
_SENTENCE, _WORD = re.compile(r"[^\n.。]*[\n.。]|[^\n.。]+"), re.compile(r"\w+|.", re.DOTALL)


class Change(NamedTuple):
    """One difference. In a text, `head` and `tail` are the unchanged words around it."""

    place: str
    parts: tuple[str, str]
    """What was removed, and what was added."""
    head: str = ""
    tail: str = ""


def between(old: Any, new: Any) -> list[Change | None]:
    """The first differences between two values, and then None if there are more."""
    found = list(islice(_changes(old, new, ""), _MOST + 1))
    return [change if number < _MOST else None for number, change in enumerate(found)]


def _changes(old: Any, new: Any, place: str) -> Iterator[Change]:
    if type(old) is type(new) and old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{place}.{key}" if key.isidentifier() else f"{place}[{jsontext.dump(key)}]"
            if key in old and key in new:
                yield from _changes(old[key], new[key], inner)
            else:
                yield Change(inner, (_shown([old[key]]), "") if key in old else ("", _shown([new[key]])))
    elif all(isinstance(side, list | Rows) and len(side) <= _MOST_ROWS for side in (old, new)):
        yield from _in_lists(jsontext.expanded(old), jsontext.expanded(new), place)
    elif isinstance(old, str) and isinstance(new, str):
        yield from _in_texts(old, new, place)
    else:
        yield Change(place, (_shown([old]), _shown([new])))


def _shown(items: list[Any]) -> str:
    return describe(items[0] if len(items) == 1 else items, _ROOM) if items else ""


def _in_lists(old: list[Any], new: list[Any], place: str) -> Iterator[Change]:
    for was, now in _edits(list(map(jsontext.compact, old)), list(map(jsontext.compact, new))):
        if len(removed := old[was]) == len(added := new[now]):
            for index, pair in enumerate(zip(removed, added, strict=True), now.start):
                yield from _changes(*pair, f"{place}[{index}]")
        else:
            yield Change(f"{place}[{now.start}]", (_shown(removed), _shown(added)))


def _in_texts(old: str, new: str, place: str) -> Iterator[Change]:
    before, after = _SENTENCE.findall(old), _SENTENCE.findall(new)
    for was, now in _edits(before, after):
        pairs = zip(before[was], after[now], strict=True)
        if was.stop - was.start != now.stop - now.start:
            pairs = zip(["".join(before[was])], ["".join(after[now])], strict=True)
        for pair in pairs:
            if pair[0] != pair[1]:
                yield from _in_sentence(*map(_WORD.findall, pair), place=place)


def _in_sentence(old: list[str], new: list[str], *, place: str) -> Iterator[Change]:
    start, end = _shared_ends(old, new)
    removed, added = ("".join(side[start : len(side) - end]) for side in (old, new))
    head, tail = "".join(new[:start]).lstrip(), "".join(new[len(new) - end :]).rstrip()
    head = f"…{head[-_CONTEXT:]}" if len(head) > _CONTEXT else head
    yield Change(place, (_cut(removed, _ROOM), _cut(added, _ROOM)), head, _cut(tail, _CONTEXT))


def _cut(text: str, room: int) -> str:
    return f"{text[:room]}…" if len(text) > room else text


def _shared_ends(old: Sequence[Hashable], new: Sequence[Hashable]) -> tuple[int, int]:
    """How many items two sequences start with in common, and how many of the others they end with."""
    shorter = min(len(old), len(new))
    start = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    return start, next((n for n in range(shorter - start) if old[-1 - n] != new[-1 - n]), shorter - start)


def _edits(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[slice, slice]]:
    """Each stretch of `old` that is replaced, with the stretch of `new` that replaces it."""
    start, end = _shared_ends(old, new)
    was, now = slice(start, len(old) - end), slice(start, len(new) - end)
    if max(was.stop, now.stop) - start > _MOST_ALIGNED:
        return [(was, now)]
    found = SequenceMatcher(None, old[was], new[now]).get_opcodes()
    return [(slice(start + a, start + b), slice(start + c, start + d)) for tag, a, b, c, d in found if tag != "equal"]
