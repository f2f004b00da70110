"""Tables as people save them, as rows with numbers where a whole column holds numbers.

A table is read twice, to learn its columns and then to give its rows, so that its size does not decide the memory.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, TextIO

from treadle.engine.data.columns import Column, is_blank

_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?|合计|总计", re.IGNORECASE)
_FENCE = re.compile(r"```\w*")
_SAMPLE = 200


class Line(NamedTuple):
    number: int
    cells: list[Any]
    problem: str | None = None


class Row(NamedTuple):
    line: int
    values: dict[str, Any]
    cells: dict[str, Any]
    """As they are written."""
    problem: str | None = None


def whole(rows: Iterable[Row]) -> list[dict[str, Any]]:
    """Raises ValueError at the first bad row."""
    values = []
    for row in rows:
        if row.problem:
            raise ValueError(row.problem)
        values.append(row.values)
    return values


def text_problem(number: int, text: str) -> str | None:
    """For a line that was decoded with surrogateescape."""
    return (
        f"line {number} is not UTF-8 text; save the file as UTF-8" if re.search("[\\0\\udc80-\\udcff]", text) else None
    )


def delimited(opened: Callable[[], TextIO], delimiter: str | None = None) -> "Table":
    csv.field_size_limit(2**31 - 1)
    with opened() as file:
        sample = file.read(100_000)
    if declared := re.match(r'"?sep=(.)"?\n', sample):
        delimiter = declared[1]
    mark = delimiter or max(",;\t|", key=lambda mark: _regularity(sample, mark))

    def lines() -> Iterator[Line]:
        with opened() as file:
            yield from _records(islice(enumerate(file, 1), bool(declared), None), mark)

    return Table(lines, mark)


def _records(lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[Line]:
    """After a quote that is not closed, reading goes on with the next line, so that it spoils only its own."""
    taken: list[tuple[int, str]] = []
    again: deque[tuple[int, str]] = deque()

    def feed() -> str:
        taken.append(again.popleft() if again else next(lines, (0, "")))
        return taken[-1][1]

    while True:
        try:
            for cells in csv.reader(iter(feed, ""), delimiter=delimiter, skipinitialspace=True, strict=True):
                problem = next(filter(None, (text_problem(*line) for line in taken)), None)
                yield Line(taken[0][0], [] if problem else [cell.strip() or None for cell in cells], problem)
                taken.clear()
            return
        except csv.Error as error:
            yield Line(taken[0][0], [], f"line {taken[0][0]} has a quote that is not closed properly: {error}")
            again.extendleft(line for line in reversed(taken[1:]) if line[0])
            taken.clear()


def _regularity(sample: str, delimiter: str) -> tuple[int, int]:
    """How many lines the delimiter splits into the same number of cells, and into how many."""
    widths = [len(cells) for cells in csv.reader(io.StringIO(sample), delimiter=delimiter) if cells]
    width, lines = max(Counter(widths).items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))
    return (lines, width) if width > 1 else (0, 0)


class Table:
    def __init__(self, lines: Callable[[], Iterable[Line]], delimiter: str | None = None) -> None:
        """Raises ValueError for what makes the whole table unclear. A bad row only carries its problem."""
        self.delimiter = delimiter or ","
        self._lines = lines
        self._start = self.count = 0
        self._columns: dict[int, Column] = {}
        if not (sample := list(islice(self._filled_lines(), _SAMPLE))):
            return
        self._start = _header_index([_filled(line.cells) for line in sample])
        if problem := next((line.problem for line in sample[: self._start + 1] if line.problem), None):
            raise ValueError(problem)
        header = sample[self._start]
        if body := sample[self._start + 1 :]:
            _refuse_units(body[0], body[1:])
        self._width = len(header.cells)
        columns = [Column(f"column{n}" if title is None else str(title)) for n, title in enumerate(header.cells, 1)]
        self._learn(columns)
        for index, (title, column) in enumerate(zip(header.cells, columns, strict=True)):
            if title is not None or column.is_filled:
                if column.name in self.names:
                    raise ValueError(f"line {header.number} names the column {column.name!r} twice")
                if delimiter != ",":
                    column.check()
                self._columns[index] = column

    @property
    def names(self) -> list[str]:
        return [column.name for column in self._columns.values()]

    def _filled_lines(self) -> Iterator[Line]:
        filled = (line for line in self._lines() if line.problem or any(cell is not None for cell in line.cells))
        return (line for line in filled if not (len(line.cells) == 1 and _FENCE.fullmatch(str(line.cells[0]))))

    def _body(self) -> Iterator[Line]:
        for line in islice(self._filled_lines(), self._start + 1, None):
            if any(cell is not None for cell in line.cells[self._width :]):
                problem = f"line {line.number} has more cells than the header's {self._width}; is a quote missing?"
                line = line._replace(problem=problem)
            yield line

    def _learn(self, columns: list[Column]) -> None:
        """A last row that is called a total and holds a column's sum is left out: it would double every sum."""
        for line, following in pairwise(chain(self._body(), [None])):
            assert line
            cells = [] if line.problem else list(zip(columns, line.cells, strict=False))
            if not following and self.count > 1 and any(_TOTAL.fullmatch(str(cell)) for _, cell in cells):
                if any(column.adds_up_to(cell) for column, cell in cells):
                    return
            self.count += 1
            for column, cell in cells:
                column.see(line.number, cell)

    def __iter__(self) -> Iterator[Row]:
        for number, written, problem in islice(self._body(), self.count):
            found = [(column, written[n] if n < len(written) else None) for n, column in self._columns.items()]
            values = {} if problem else {column.name: column.value(cell) for column, cell in found}
            yield Row(number, values, {column.name: cell for column, cell in found}, problem)


def _refuse_units(first: Line, others: list[Line]) -> None:
    """Read as data, a row of units under the header would turn every column of numbers into text."""
    columns = {index: Column("") for index, cell in enumerate(first.cells) if not is_blank(cell)}
    for line in others:
        for index in columns.keys() & range(len(line.cells)):
            columns[index].see(line.number, line.cells[index])
    if len(first.cells) > 1 and {column.could_be_in(first.cells[n]) for n, column in columns.items()} == {True}:
        raise ValueError(f"line {first.number} seems to hold the columns' units; move them to the header, or remove it")


def _filled(cells: list[Any]) -> int:
    """An index column often has no title, so a line that lacks only its first cell counts as full."""
    return len(cells) if None not in cells[1:] else len(cells) - cells.count(None)


def _header_index(filled: list[int]) -> int:
    """Titles and notes above a table fill one cell, or less than half as many as its rows do."""
    usual = max(Counter(filled[1:] or filled).items(), key=lambda pair: (pair[1], pair[0]))[0]
    wide = (n for n, count in enumerate(filled) if count > 1 and count * 2 > usual)
    return 0 if usual == 1 and filled.count(1) * 2 > len(filled) + 4 else next(wide, 0)
