"""Finds a table's header among the first lines of a file, and the notes among its last."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

from treadle.engine.data.lines import Line, quoted
from treadle.engine.data.numerals import is_marker, numeral

SAMPLE = 200
"""How many lines decide the layout."""
MOST_TITLES = 30
_MOST_CLOSE_TITLES = 4
"""With no empty line between them and a header of words above words."""
_NOTE = re.compile(
    r"[*†©#]|\(?\d+ (rows?|records?)\b|end of\b|(generated|exported|printed|created|updated|copyright)\b"
    r"|(sources?|notes?|quelle|hinweis|stand|fuente|nota|注|备注|(数据)?来源) ?[:：]",
    re.IGNORECASE,
)


class Layout(NamedTuple):
    titles: list[str | None]
    """The header's cells. An untitled column has None."""
    header: Line | None
    body: list[Line]
    """The first rows."""
    notes: list[str]


def find_layout(sample: Sequence[Line], header_row: int | None) -> Layout:
    """Takes the first lines that are not empty. Raises ValueError if it is unclear which is the header."""
    if header_row == 0 or not (sample or header_row):
        return Layout([None] * max((len(line.cells) for line in sample), default=0), None, list(sample), [])
    numbers = [line.number for line in sample]
    if header_row and header_row not in numbers:
        raise ValueError(f"--header-row is {header_row}, but no row starts on that line")
    start = numbers.index(header_row) if header_row else _header_index(sample)
    above, header, body = list(sample[:start]), sample[start], list(sample[start + 1 :])
    if problem := next((line.problem for line in ([header] if header_row else [*above, header]) if line.problem), None):
        raise ValueError(problem)
    if not header_row:
        _refuse_data_as_header(header, body)
        _refuse_units(header, body)
    titles, notes = [None if cell is None else str(cell) for cell in header.cells], []
    if len(set(header.filled)) < len(header.filled) and above and _names_groups(above[-1], header):
        titles = _grouped(above.pop(), titles)
        notes.append(f"the columns' names are joined from lines {header.number - 1} and {header.number}")
    if above:
        advice = "" if header_row else "; if the header is another line, give --header-row"
        notes.insert(0, f"left out {quoted(above)}, above the header{advice}")
    return Layout(titles, header, body, notes)


def _kind(cell: Any) -> str | None:
    """What cells of one column have in common: "number", "address", "word", or a pattern such as 9-9-9 for dates."""
    if cell is None or is_marker(text := str(cell)):
        return None
    if isinstance(cell, int | float) or text.isdigit() or numeral(text).marks:
        return "number"
    if re.fullmatch(r"\S+(@|://)\S+", text):
        return "address"
    return pattern if "9" in (pattern := re.sub(r"\d+", "9", text)) else "word"


def _below(lines: Sequence[Line], index: int) -> list[Any]:
    return [line.cells[index] for line in lines if index < len(line.cells) and _kind(line.cells[index])]


def _usual_kind(cells: Sequence[Any]) -> str | None:
    return next((kind for kind, count in Counter(map(_kind, cells)).items() if count * 2 > len(cells)), None)


def _is_year(cell: Any) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", str(cell)))


def _counts_columns(line: Line) -> bool:
    """Whether it is 0, 1, 2 as pandas titles columns, or a word and then 1, 2, 3, 4 as for months."""
    first, *others = [*map(str, line.filled)] or [""]
    is_count = others == [str(number) for number in range(1, len(others) + 1)]
    return is_count and (len(others) > 1 if first == "0" else len(others) > 3 and _kind(first) == "word")


def role(line: Line, following: Sequence[Line]) -> Literal["header", "data"] | None:
    """A header's cells differ in kind from those below them, and a row of data has cells like theirs."""
    others, is_alike = [other for other in following if other.cells != line.cells], False
    for index, cell in enumerate(line.cells):
        if not (kind := _kind(cell)) or not (below := _below(others, index)):
            continue
        usual = _usual_kind(below)
        is_formal = usual in ("number", "address") or (usual and not re.search(r"[^\W\dTZ]", usual))
        if is_formal and (kind != usual or (_is_year(cell) and not any(map(_is_year, below)))):
            return "header"
        recurs = 1 < below.count(cell) < len(below) + bool(index)  # a first column may hold only its own title
        is_alike |= kind == usual != "word" or recurs
    return "data" if is_alike and not _counts_columns(line) else None


def _header_index(sample: Sequence[Line]) -> int:
    """Titles fill fewer cells than a header, but so does a header with untitled columns."""
    if not (wide := _first_wide(sample)):
        return 0
    line, found = sample[wide], role(sample[wide], sample[wide + 1 :])
    # The lines just above it that have a cell for every column could be a header and its first rows.
    first = wide
    while first and not _follows_gap(sample, first) and len(sample[first - 1].cells) >= len(line.cells):
        first -= 1
    if found == "header" or first == wide:
        return wide
    is_as_sparse = [len(row.filled) <= len(sample[first].filled) for row in sample[wide + 1 :]]
    if found == "data" or wide - first > _MOST_CLOSE_TITLES or sum(is_as_sparse) * 2 >= len(is_as_sparse):
        return first
    if len(line.filled) > 2 * len(sample[first].filled):
        return wide
    raise ValueError(f"the header could be {quoted([sample[first]])} or {quoted([line])}; say which with --header-row")


def _first_wide(sample: Sequence[Line]) -> int:
    """The first line that fills most columns, or a header below it if that line is a detail such as "Date:, May 1"."""
    counts = [len(line.filled) for line in sample]
    usual = max(Counter(n for n in counts if n > 1).items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))[0]
    wide = next((n for n, count in enumerate(counts) if count > 1 and count * 2 > usual), 0)
    if not _is_note(sample[wide]) and role(sample[wide], sample[wide + 1 :]) == "header" and counts[wide] >= usual:
        return wide
    for index in range(wide + 1, min(len(sample), MOST_TITLES)):
        is_fullest = counts[index] > max(counts[:index])
        if is_fullest or _is_note(sample[wide]) > _is_note(sample[index]):
            found = role(sample[index], sample[index + 1 :])
            is_apart = _follows_gap(sample, index) and len(sample[index].cells) > len(sample[wide].cells)
            if found == "header" or (is_apart and not found):
                return index
            if is_fullest and counts[index] >= usual:
                break
    return wide


def _follows_gap(lines: Sequence[Line], index: int) -> bool:
    before = lines[index - 1]
    return lines[index].number > before.number + 1 + sum(str(cell).count("\n") for cell in before.filled)


def _is_note(line: Line) -> bool:
    return bool(line.filled and (_NOTE.match(first := str(line.filled[0])) or first.endswith(":")))


def _refuse_data_as_header(header: Line, body: Sequence[Line]) -> None:
    if role(header, body) == "data":
        raise ValueError(
            f"{quoted([header])} looks like a row of data; give --header-row 0 if the table has no header, "
            f"or --header-row {header.number} if that is it"
        )


def _refuse_units(header: Line, body: Sequence[Line]) -> None:
    """Read as data, a row of units under the header would turn every column of numbers into text."""
    cells = {index: cell for line in body[:1] for index, cell in enumerate(line.cells) if _kind(cell)}
    units = (
        re.fullmatch(r"\D{1,12}", str(cell)) and set(map(_kind, _below(body[1:], index))) == {"number"}
        for index, cell in cells.items()
    )
    if cells and len(header.cells) > 1 and all(units):
        raise ValueError(
            f"line {body[0].number} seems to hold the columns' units; move them to the header, "
            f"or give --header-row {header.number} to read it as a row"
        )


def _names_groups(line: Line, header: Line) -> bool:
    return line.number + 1 == header.number and len(line.filled) > 1


def _grouped(groups: Line, titles: Sequence[str | None]) -> list[str | None]:
    """The titles, each after the name of its group, which holds until the next group starts."""
    names = accumulate((groups.cells + [None] * len(titles))[: len(titles)], lambda last, cell: cell or last)
    pairs = zip(names, titles, strict=True)
    return [f"{name} {title}" if name and title and name != title else title for name, title in pairs]


def footer(last: Sequence[Line], layout: Layout) -> list[Line]:
    """Of a table's last lines, those that are notes under it. A line that could as well be a row is none."""
    width = sum(title is not None for title in layout.titles) or len(layout.titles)
    start = len(last)
    while start > 1 and not last[start - 1].problem and _is_sparse(last[start - 1], width):
        start -= 1
    rows = [line for line in layout.body if start < len(last) and line.number < last[start].number]
    if width < 2 or not rows:
        return []
    has_sparse_rows = any(_is_sparse(line, width) for line in rows)
    has_gaps = any(_follows_gap(pair, 1) for pair in pairwise(rows))
    for index, line in enumerate(last[start:], start):
        first = line.filled[0]
        column = _below(rows, line.cells.index(first))
        signs = [
            _is_note(line) and not any(_NOTE.match(str(cell)) for cell in column),
            _follows_gap(last, index) and not has_gaps,
            _usual_kind(column) not in ("word", None, _kind(first)),
        ]
        if re.search(r"[^\W\d]", str(first)) and sum(signs) > (has_sparse_rows or not (signs[0] or " " in str(first))):
            return list(last[index:])
    return []


def _is_sparse(line: Line, width: int) -> bool:
    return len(line.filled) == 1 or (_is_note(line) and len(line.filled) < width)
