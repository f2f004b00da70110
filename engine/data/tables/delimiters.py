"""Finds the character that parts the cells of a text file, if it has more than one column."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby

from treadle.engine.data.lines import Line, quoted
from treadle.engine.data.numerals import numeral
from treadle.engine.data.tables.layout import MOST_TITLES
from treadle.engine.data.tables.roles import is_phrase, role

ONE_COLUMN = "\0"
"""A delimiter that no text holds."""


def find_delimiter(split: Callable[[str], list[Line]], text: Sequence[str], header_row: int | None) -> str:
    """Raises ValueError if two readings are equally good.

    `text` is the file's first lines, from the header on if that is known, and `split` parses them with a delimiter.
    """
    samples = {mark: split(mark) for mark in ",;\t|" if any(mark in line for line in text)}
    samples = {
        mark: lines
        for mark, lines in samples.items()
        if any(len(line.cells) > 1 for line in (lines[:1] if header_row else lines))
    }
    scores = {mark: _score(mark, lines, text) for mark, lines in samples.items()}
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        line = samples[best[0]][0].number
        raise ValueError(f"line {line} can be parted at {best[0]!r} or at {best[1]!r}; say which with --delimiter")
    return best[0] if best and _is_table(best[0], samples[best[0]], text) else ONE_COLUMN


def _is_punctuation(mark: str, text: Sequence[str]) -> bool:
    """Whether the mark only ever stands where prose or a number would have it."""
    elsewhere = r"(?<!\d),(?! )|,(?![ \d])" if mark == "," else rf"{re.escape(mark)}(?! )"
    return not any(re.search(elsewhere, line) for line in text)


def _score(mark: str, lines: Sequence[Line], text: Sequence[str]) -> tuple[int, ...]:
    """Best is the mark that parts the most lines in a row. The other terms only break a tie."""
    widths = [len(line.cells) for line in lines if not line.problem]
    run = max(len(list(group)) for is_parted, group in groupby(widths, lambda width: width > 1) if is_parted)
    regular = max(Counter(width for width in widths if width > 1).values())
    return run, mark == "\t", not _is_punctuation(mark, text), regular


def _is_table(mark: str, lines: Sequence[Line], text: Sequence[str]) -> bool:
    """Under a first line that is not parted, tells a titled table from one column whose cells hold the mark."""
    start = next(index for index, line in enumerate(lines) if len(line.cells) > 1)
    if not start:
        return True
    header, *rows = lines[start:]
    if all(numeral(line.strip()).marks for line in text[1:] if mark in line):
        return False
    for index, line in enumerate(lines[start:MOST_TITLES], start):
        if _is_usual(line, rows) and role(line, lines[index + 1 :]) == "header":
            return True
    parted = sum(len(line.cells) > 1 or bool(line.problem) for line in rows)
    is_prose = _is_punctuation(mark, text)
    if header.number - lines[0].number > start:  # an empty line is above it
        if _is_usual(header, rows) and (rows or not is_prose):
            return True
    if not rows or parted < len(rows):
        return False
    if not is_prose and (mark != "," or is_phrase(lines[0])):
        return True
    if any(len(line.cells) != len(header.cells) for line in rows):
        return False
    raise ValueError(
        f"{quoted(lines[:1])} could be the header of one column, or a title above the header {quoted([header])}; "
        "say which line is the header with --header-row"
    )


def _is_usual(line: Line, rows: Sequence[Line]) -> bool:
    return len(line.cells) > 1 and sum(len(row.cells) == len(line.cells) for row in rows) * 2 >= len(rows)
