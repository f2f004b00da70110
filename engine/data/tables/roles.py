"""The signs of what a line is in a table: a header, a row of data, a title or a note."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

from treadle.engine.data.lines import Line
from treadle.engine.data.numerals import is_marker, numeral

_NOTE = re.compile(
    r"[*†©#]|\(?\d+ (rows?|records?)\b|end of\b|(generated|exported|printed|created|updated|copyright)\b"
    r"|(sources?|notes?|quelle|hinweis|stand|fuente|nota|注|备注|(数据)?来源) ?[:：]",
    re.IGNORECASE,
)


@lru_cache(4096, typed=True)
def kind_of(cell: Any) -> str | None:
    """What cells of one column have in common: "number", "address", "word", or a pattern such as 9-9-9 for dates."""
    if cell is None or is_marker(text := str(cell)):
        return None
    if isinstance(cell, int | float) or text.isdigit() or numeral(text).marks:
        return "number"
    if re.fullmatch(r"\S+(@|://)\S+", text):
        return "address"
    return pattern if "9" in (pattern := re.sub(r"\d+", "9", text)) else "word"


def cells_in(lines: Sequence[Line], index: int) -> list[Any]:
    return [line.cells[index] for line in lines if index < len(line.cells) and kind_of(line.cells[index])]


def usual_kind(cells: Sequence[Any]) -> str | None:
    return next((kind for kind, count in Counter(map(kind_of, cells)).items() if count * 2 > len(cells)), None)


def role(line: Line, following: Sequence[Line]) -> Literal["header", "data"] | None:
    """A header's cells differ in kind from those below them, and a row of data has cells like theirs."""
    others, is_alike = [other for other in following if other.cells != line.cells], False
    for index, cell in enumerate(line.cells):
        if not (kind := kind_of(cell)) or not (below := cells_in(others, index)):
            continue
        usual = usual_kind(below)
        is_formal = usual in ("number", "address") or (usual and not re.search(r"[^\W\dTZ]", usual))
        if is_formal and (kind != usual or (_is_year(cell) and not any(map(_is_year, below)))):
            return "header"
        recurs = 1 < below.count(cell) < len(below) + bool(index)  # a first column may hold only its own title
        is_alike |= kind == usual != "word" or recurs
    return "data" if is_alike and not _counts_columns(line) else None


def _is_year(cell: Any) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", str(cell)))


def _counts_columns(line: Line) -> bool:
    """Whether it is 0, 1, 2 as pandas titles columns, or a word and then 1, 2, 3, 4 as for months."""
    first, *others = [*map(str, line.filled)] or [""]
    is_count = others == [str(number) for number in range(1, len(others) + 1)]
    return is_count and (len(others) > 1 if first == "0" else len(others) > 3 and kind_of(first) == "word")


def follows_gap(lines: Sequence[Line], index: int) -> bool:
    before = lines[index - 1]
    return lines[index].number > before.number + 1 + sum(str(cell).count("\n") for cell in before.filled)


def is_phrase(line: Line) -> bool:
    """Whether it starts with several words, as a title does and a column's name mostly does not."""
    return any(" " in str(cell) for cell in line.filled[:1])


def is_note(line: Line) -> bool:
    return bool(line.filled and (_NOTE.match(first := str(line.filled[0])) or first.endswith(":")))
