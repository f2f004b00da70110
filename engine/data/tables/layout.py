"""Finds a table's header among the first lines of a file."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from treadle.engine.data.lines import Line, quoted
from treadle.engine.data.tables.roles import cells_in, follows_gap, is_note, is_phrase, kind_of, role

SAMPLE = 200
"""How many lines decide the layout."""
MOST_TITLES = 30
_MOST_CLOSE_TITLES = 4
"""With no empty line between them and a header of words above words."""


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
        _refuse_second_header(header, body)
    titles, notes = [None if cell is None else str(cell) for cell in header.cells], []
    if len(set(header.filled)) < len(header.filled) and above and _names_groups(above[-1], header):
        titles = _grouped(above.pop(), titles)
        notes.append(f"the columns' names are joined from lines {header.number - 1} and {header.number}")
    if above:
        advice = "" if header_row else "; if the header is another line, give --header-row"
        notes.insert(0, f"left out {quoted(above)}, above the header{advice}")
    return Layout(titles, header, body, notes)


def _header_index(sample: Sequence[Line]) -> int:
    """Titles fill fewer cells than a header, but so does a header with untitled columns."""
    if all(len(line.filled) < 2 for line in sample):
        return _header_of_one_column(sample)
    if not (wide := _first_wide(sample)):
        return 0
    line, found = sample[wide], role(sample[wide], sample[wide + 1 :])
    # The lines just above it that have a cell for every column could be a header and its first rows.
    first = wide
    while first and not follows_gap(sample, first) and len(sample[first - 1].cells) >= len(line.cells):
        first -= 1
    if found == "header" or first == wide:
        return wide
    is_as_sparse = [len(row.filled) <= len(sample[first].filled) for row in sample[wide + 1 :]]
    if found == "data" or wide - first > _MOST_CLOSE_TITLES or sum(is_as_sparse) * 2 >= len(is_as_sparse):
        return first
    if len(line.filled) > 2 * len(sample[first].filled) and is_phrase(sample[first]):
        return wide
    raise _unclear(sample[first], line)


def _unclear(one: Line, other: Line) -> ValueError:
    return ValueError(f"the header could be {quoted([one])} or {quoted([other])}; say which with --header-row")


def _header_of_one_column(sample: Sequence[Line]) -> int:
    """Here a title fills as many cells as the header, so only its wording or an empty line tells them apart."""
    start = next((index for index, line in enumerate(sample) if not _is_detail(line)), 0)
    gaps = [index for index in range(start + 1, len(sample)) if follows_gap(sample, index)]
    if len(gaps) != 1 or gaps[0] > start + _MOST_CLOSE_TITLES or gaps[0] == len(sample) - 1:
        return start
    found = role(sample[gaps[0]], sample[gaps[0] + 1 :])
    if not found and gaps[0] == start + 1:
        raise _unclear(sample[start], sample[gaps[0]])
    return gaps[0] if found == "header" else start


def _is_detail(line: Line) -> bool:
    return is_note(line) and bool(re.search(r"[:：] ?\S|^# ", str(line.filled[0])))


def _first_wide(sample: Sequence[Line]) -> int:
    """The first line that fills most columns, or a header below it if that line is a detail such as "Date:, May 1"."""
    counts = [len(line.filled) for line in sample]
    usual = max(Counter(n for n in counts if n > 1).items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))[0]
    wide = next((n for n, count in enumerate(counts) if count > 1 and count * 2 > usual), 0)
    if not is_note(sample[wide]) and role(sample[wide], sample[wide + 1 :]) == "header" and counts[wide] >= usual:
        return wide
    for index in range(wide + 1, min(len(sample), MOST_TITLES)):
        is_fullest = counts[index] > max(counts[:index])
        if is_fullest or is_note(sample[wide]) > is_note(sample[index]):
            found = role(sample[index], sample[index + 1 :])
            is_apart = follows_gap(sample, index) and len(sample[index].cells) > len(sample[wide].cells)
            if found == "header" or (is_apart and not found):
                return index
            if is_fullest and counts[index] >= usual:
                break
    return wide


def _refuse_data_as_header(header: Line, body: Sequence[Line]) -> None:
    if role(header, body) == "data":
        raise ValueError(
            f"{quoted([header])} looks like a row of data; give --header-row 0 if the table has no header, "
            f"or --header-row {header.number} if that is it"
        )


def _refuse_units(header: Line, body: Sequence[Line]) -> None:
    """Read as data, a row of units under the header would turn every column of numbers into text."""
    cells = {index: cell for line in body[:1] for index, cell in enumerate(line.cells) if kind_of(cell)}
    units = (
        re.fullmatch(r"\D{1,12}", str(cell)) and set(map(kind_of, cells_in(body[1:], index))) == {"number"}
        for index, cell in cells.items()
    )
    if cells and len(header.cells) > 1 and all(units):
        raise ValueError(
            f"line {body[0].number} seems to hold the columns' units; move them to the header, "
            f"or give --header-row {header.number} to read it as a row"
        )


def _refuse_second_header(header: Line, body: Sequence[Line]) -> None:
    """A line of words right above the first numbers is the real header, if it is no row that only lacks them."""
    for index, line in enumerate(body[:MOST_TITLES]):
        if "number" in map(kind_of, line.cells):
            return
        rows = body[index + 1 :]
        numeric = [n for n in range(len(line.cells)) if set(map(kind_of, cells_in(rows, n))) == {"number"}]
        words = {line.cells[n] for n in numeric if kind_of(line.cells[n])}
        is_apart = follows_gap([header, *body], index + 1) or len(line.cells) < len(header.filled)
        if len(rows) > 1 and len(words) == len(numeric) > (not is_apart) and line.cells != header.cells:
            raise _unclear(header, line)


def _names_groups(line: Line, header: Line) -> bool:
    return line.number + 1 == header.number and len(line.filled) > 1


def _grouped(groups: Line, titles: Sequence[str | None]) -> list[str | None]:
    """The titles, each after the name of its group, which holds until the next group starts."""
    cells = (groups.cells + [None] * len(titles))[: len(titles)]
    names: Iterator[Any] = accumulate(cells, lambda last, cell: cell or last)
    pairs = zip(names, titles, strict=True)
    return [f"{name} {title}" if name and title and name != title else title for name, title in pairs]
