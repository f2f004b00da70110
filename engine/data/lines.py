"""Text files, read by numbered lines, and the words in which notes and errors name those lines."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from treadle.grammars import jsontext
from treadle.grammars.errors import one_line

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Line(NamedTuple):
    """One record of a table, numbered by the line on which it starts. An empty cell is None."""

    number: int
    cells: list[Any]
    problem: str | None = None

    @property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if cell is not None]

    @property
    def is_fence(self) -> bool:
        """Whether the line is a Markdown code fence, as around a table that was copied from a chat."""
        return len(self.filled) == 1 and bool(re.fullmatch(r"```\w*", str(self.cells[0])))


def open_text(path: Path, encoding: str | None) -> TextIO:
    """Opens a file so that bytes that are not text spoil only their own line, where `text_problem` finds them."""
    return path.open(encoding="utf-8-sig" if encoding in (None, "utf-8") else encoding, errors="surrogateescape")


def text_problem(number: int, text: str, encoding: str | None) -> str | None:
    """Names the first line that is binary or in another encoding, in a text that starts on line `number`."""
    if not (found := _NOT_TEXT.search(text)):
        return None
    number += text.count("\n", 0, found.start())
    what = "is binary or is not" if found[0] == "\0" else "is not"
    return f"line {number} {what} {(encoding or 'utf-8').upper()} text; save the file as UTF-8, or give --encoding"


def json_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, Any, str | None]]:
    """For each line of a JSON Lines file that is not blank: its number, its value, and its problem if it has one."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if problem := text_problem(number, line, encoding):
                yield number, None, problem
            elif line.strip():
                try:
                    yield number, jsontext.parse(line), None
                except ValueError as error:
                    yield number, None, f"line {number} is not JSON: {getattr(error, 'msg', one_line(error))}"


def listed(noun: str, items: Sequence[object], count: int = 0) -> str:
    """A phrase such as "line 4" or "lines 4, 6 and 7". `count` is how many there are, if `items` are only the first."""
    shown = [str(item) for item in items[:10]]
    if more := max(count, len(items)) - len(shown):
        shown.append(f"{more:,} more")
    return f"{noun} {shown[0]}" if len(shown) == 1 else f"{noun}s {', '.join(shown[:-1])} and {shown[-1]}"


def quoted(lines: Sequence[Line]) -> str:
    """The lines' numbers, and the beginning of what they say."""
    text = " / ".join(", ".join(map(str, line.filled)) for line in lines)
    return f"{listed('line', [line.number for line in lines])} ({text[:120] + '...' * (len(text) > 120)!r})"


class Tally:
    """The first few of any number of lines, and how many there are."""

    def __init__(self) -> None:
        self.first: list[int] = []
        self.count = 0

    def add(self, numbers: Sequence[int]) -> None:
        self.first += numbers[: 10 - len(self.first)]
        self.count += len(numbers)

    def __str__(self) -> str:
        return listed("line", self.first, self.count)
