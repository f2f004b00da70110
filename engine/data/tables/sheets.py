"""Reads the cells of an Excel workbook's sheets, with what is merged and hidden in them."""

import datetime
import re
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import get_column_letter

from treadle.engine.data.documents import check_unpacked_size
from treadle.engine.data.lines import Line, listed


class Sheet:
    def __init__(self, sheet: Any) -> None:
        self.title: str = sheet.title
        self._merged = sorted(sheet.merged_cells.ranges, key=lambda area: (area.min_row, area.min_col))
        rows: dict[int, dict[int, Any]] = defaultdict(dict)
        # The public iter_rows would create every empty cell up to the last one that has a style.
        for (row, column), cell in sheet._cells.items():
            if (value := _value(cell)) is not None:
                rows[row][column] = value
        self.width = max(map(max, rows.values()), default=0)
        self.written = {n: Line(n, [rows[n].get(c + 1) for c in range(self.width)]) for n in sorted(rows)}
        """Its rows that are not empty, by number. A merged cell's value is only in the first of its cells."""
        self._hidden_rows = [n for n, row in sorted(sheet.row_dimensions.items()) if row.hidden and n in rows]
        spans = (range(span.min, span.max + 1) for span in sheet.column_dimensions.values() if span.hidden)
        used = set().union(*rows.values())
        self._hidden_columns = [get_column_letter(n) for span in spans for n in span if n in used]

    def lines(self, header: Line | None = None) -> tuple[list[Line], list[str]]:
        """Its rows with each merged cell's value in the rows that it spans, and notes.

        Below a `header`, the value is also in the titled columns that it spans.
        """
        rows, filled = {number: list(line.cells) for number, line in self.written.items()}, {}
        for area in self._merged:
            top, left = self.written.get(area.min_row), area.min_col - 1
            if not top or left >= self.width or (value := top.cells[left]) is None:
                continue
            columns, is_alone = [left], sum(cell is not None for cell in rows[top.number]) == 1
            if is_alone and area.min_col < area.max_col:
                del rows[top.number][area.min_col :]  # a title or a note, which has no cell for each column
                continue
            if header and top.number > header.number:
                columns += [n for n in range(left + 1, min(area.max_col, self.width)) if header.cells[n] is not None]
            places = [(n, c) for n in range(area.min_row, area.max_row + 1) if n in rows for c in columns]
            for number, column in places[1:]:
                rows[number][column] = value
                filled[area.coord] = True
        notes = [f"every cell of the merged {listed('range', list(filled))} has the range's value"] if filled else []
        for noun, hidden in (("line", self._hidden_rows), ("column", self._hidden_columns)):
            notes += [f"kept the hidden {listed(noun, hidden)}"] if hidden else []
        return [Line(number, cells) for number, cells in rows.items()], notes


def read_sheets(path: Path, name: str | None) -> tuple[list[Sheet], list[str]]:
    """The sheet of that name or else all visible ones, without empty ones, and notes. Raises ValueError."""
    check_unpacked_size(path.read_bytes())
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl could not save again
        book = load_workbook(path, data_only=True, keep_links=False)
        chosen = [s for s in book.worksheets if (s.title == name if name else s.sheet_state == "visible")]
        if name and not chosen:
            raise ValueError(f"it has no sheet {name!r}; it has {', '.join(sheet.title for sheet in book.worksheets)}")
        for sheet in chosen:
            _refuse_uncomputed(path, sheet)
    hidden = [repr(s.title) for s in book.worksheets if not name and s not in chosen and Sheet(s).written]
    notes = [f"left out the hidden {listed('sheet', hidden)}, which --sheet can read"] if hidden else []
    return [sheet for sheet in map(Sheet, chosen) if sheet.written], notes


def _refuse_uncomputed(path: Path, sheet: Any) -> None:
    """A formula that a script wrote has no saved result, and must not pass for an empty cell."""
    if not (blank := {place for place, cell in sheet._cells.items() if cell.value is None and cell.data_type == "n"}):
        return
    with path.open("rb") as file:
        formulas: Any = load_workbook(file, read_only=True)[sheet.title]
        formulas.reset_dimensions()
        for row in formulas.iter_rows():
            for cell in row:
                if cell.data_type == "f" and (cell.row, cell.column) in blank:
                    raise ValueError(
                        f"{cell.coordinate} is a formula with no saved result; open the file and save it again"
                    )


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value if isinstance(value, int | float | None) else str(value).strip() or None
