"""Tells rows of totals, which would count their amounts twice, from rows that are only called so."""

import re
from collections import deque
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treadle.engine.data.lines import Line, Tally, listed, quoted
from treadle.engine.data.tables.blocks import Block, Mask, as_mask, characters
from treadle.engine.data.tables.columns import Column

_SURE = r"sub[- ]?totals?|grand totals?|zwischensumme|sous-total|小计|小計"
_WORDS = (
    rf"{_SURE}|totals?|totale|totaal|sum|summe|suma|(?:ins)?gesamt(?:summe|betrag|ergebnis)?"
    "|合计|总计|合計|總計|итого|합계"
)
_LABEL = rf"^(?:(?:{_WORDS})(?:[ :(].{{0,30}})?|.{{1,30}}[ -](?:{_WORDS}):?)$"
_STEMS = ("tota", "sum", "gesamt")
"""Every label in ASCII holds one of these."""


def called_totals(block: Block) -> Mask:
    """The rows with a cell such as "Total", "Subtotal:" or "North total"."""
    found = np.zeros(len(block), np.bool_)
    for column in filter(_may_hold_labels, block.columns):
        found |= as_mask(pc.match_substring_regex(column, _LABEL, ignore_case=True))
    return found


def _may_hold_labels(column: pa.StringArray) -> bool:
    """Searches all its text at once, which is many times as fast as searching each cell."""
    data, _ = characters(column)
    if (highest := data.max(initial=0)) < ord("A"):
        return False
    ends = pa.py_buffer(np.array([0, len(data)], np.int32))
    text = pa.Array.from_buffers(pa.binary() if highest < 128 else pa.string(), 1, [None, ends, pa.py_buffer(data)])
    patterns = _STEMS if highest < 128 else [_WORDS]
    return any(pc.match_substring_regex(text, pattern, ignore_case=True)[0].as_py() for pattern in patterns)


class _Sums(NamedTuple):
    rows: int
    values: NDArray[np.float64]


class _Suspect(NamedTuple):
    line: Line
    adds_up: bool
    """In every number column that it fills, over more than one row."""
    may_add_up: bool = True
    is_sure: bool = False
    """Its label is no one's name."""


class Totals:
    """Checks the rows that are called totals against the rows above them. It sees a table's blocks in order."""

    def __init__(self, columns: dict[int, Column]) -> None:
        self._columns = {index: column for index, column in columns.items() if column.is_numeric}
        self._places = np.array([_last_place(column) for column in self._columns.values()])
        self._all = _Sums(0, np.zeros(len(self._columns)))
        """Of the rows of data so far."""
        self._starts = deque([self._all], maxlen=50)
        """The sums at which a group of rows may have started."""
        self._suspects: list[_Suspect] = []
        self._namesakes = Tally()
        self._top: tuple[Line, NDArray[np.float64]] | None = None
        self._last = 0

    def see(self, block: Block, called: Mask, is_last: bool) -> None:
        if not self._columns:
            return
        columns = [column.numbers(block.cells(index)) for index, column in self._columns.items()]
        numbers = np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])
        amounts, start, self._last = np.nan_to_num(numbers), 0, int(block.lines[-1])
        for position in np.flatnonzero(called).tolist():
            self._add(amounts[start:position])
            is_total = self._check(block.line(position), numbers[position], is_last and position == len(block) - 1)
            start = position + is_total
        self._add(amounts[start:])

    def _add(self, amounts: NDArray[np.float64]) -> None:
        self._all = _Sums(self._all.rows + len(amounts), self._all.values + amounts.sum(axis=0))

    def _matches(self, numbers: NDArray[np.float64], start: _Sums) -> tuple[bool, bool]:
        """Whether a row's numbers may be, and whether they are, the sums of the rows since `start`, up to rounding.

        They only may be if some are not, or if they repeat a single row.
        """
        rows, sums = self._all.rows - start.rows, self._all.values - start.values
        equal = abs(numbers - sums) <= self._places * rows**0.5 + abs(sums) * 1e-12
        every = bool((equal | np.isnan(numbers)).all())
        some = rows > (not every) and bool((equal & (numbers != 0)).any())
        return some, some and every and rows > 1

    def _check(self, line: Line, numbers: NDArray[np.float64], is_last: bool) -> bool:
        """Whether the row may be a total, and so is no part of later sums."""
        if np.isnan(numbers).all():
            return False
        matches = [self._matches(numbers, start) for start in (_Sums(0, 0 * self._places), *self._starts)]
        some, every = map(any, zip(*matches, strict=True))
        is_sure, is_bare = (
            any(re.fullmatch(rf"(?:{words}) ?:?", str(cell), re.IGNORECASE) for cell in line.filled)
            for words in (_SURE, _WORDS)
        )
        if every or is_sure or some or (is_bare and is_last):
            self._suspects.append(_Suspect(line, every, some, is_sure))
            self._starts.append(self._all)
            return True
        if not self._all.rows:
            self._top = (line, numbers)
        self._namesakes.add([line.number] * is_bare)
        return False

    def verdict(self, option: str | None) -> tuple[list[int], list[str]]:
        """The lines to leave out, and notes. Raises ValueError for subtotals, unless the option settles them."""
        suspects = self._suspects
        if self._top and self._matches(self._top[1], _Sums(1, np.nan_to_num(self._top[1])))[1]:
            suspects = [_Suspect(self._top[0], True), *suspects]
        lines = [suspect.line for suspect in suspects]
        numbers = [line.number for line in lines]
        if lines and option == "drop":
            return numbers, [f"left out {quoted(lines)}, as totals"]
        if numbers == [self._last] and suspects[0].adds_up:
            return numbers, [f"left out {quoted(lines)}, which adds up the rows above it; --totals keep keeps it"]
        if sum(s.may_add_up for s in suspects) > 1 or any(s.adds_up or s.is_sure for s in suspects):
            raise ValueError(
                f"totals or subtotals on {listed('line', numbers)} would count amounts twice; "
                "give --totals drop to leave them out, or --totals keep to read them as rows"
            )
        kept = "as data, since not every number there is a sum of rows above"
        if lines:
            return [], [f"kept {quoted(lines)} {kept}; if it is a total, give --totals drop"]
        return [], [f"kept what is called a total on {self._namesakes} {kept}"] if self._namesakes.count else []


def _last_place(column: Column) -> float:
    """The value of the last decimal place that is written, by which a sum of rounded amounts can be off."""
    places = [len(shape.digits.partition(column.mark)[2]) for shape in column.shapes]
    return 10.0 ** -max(places) if any(places) else 0.0
