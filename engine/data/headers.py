"""The header of the table that a place in a text lies in, so that a piece of the table can be read with it."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby

_ROWS = re.compile(r"^(?:[^\n|\t]*(?:\||(?<=\S)\t)[^\n]*(?:\n|$)){3,}", re.MULTILINE)
_RULE = re.compile(r"[\s|:+-]+")
_MOST_CHARS = 600


class Headers:
    """The tables of one text: runs of lines with as many bars or tabs each, or all of a CSV file."""

    def __init__(self, text: str, title: str = "") -> None:
        first = text[: text.find("\n") + 1]
        is_file = title.lower().endswith((".csv", ".tsv"))
        tables = [(len(first), len(text), first)] if is_file else _tables(text) if "|" in text or "\t" in text else ()
        self._tables = [table for table in tables if len(table[2]) <= _MOST_CHARS]

    def above(self, offset: int) -> str:
        """The header's lines, if `offset` lies among the rows under one."""
        index = bisect_right(self._tables, offset, key=lambda table: table[0])
        return self._tables[index - 1][2] if index and offset < self._tables[index - 1][1] else ""


def _tables(text: str) -> Iterator[tuple[int, int, str]]:
    """Where each table's rows start and end, and its header."""
    for block in _ROWS.finditer(text):
        start = block.start()
        for (bars, _), group in groupby(re.findall(r".+\n?", block[0]), _separators):
            lines = list(group)
            header = "".join(lines[: 2 if lines[1:] and _RULE.fullmatch(lines[1]) else 1])
            end = start + sum(map(len, lines))
            # Tabs stand for gaps on a page, so a row with an empty cell starts a new run, and is no header.
            if len(lines) > 2 and (bars or not re.search(r"\d", header)):
                yield start + len(header), end, header
            start = end


def _separators(line: str) -> tuple[int, int]:
    return (bars := line.count("|")), 0 if bars else line.count("\t")
