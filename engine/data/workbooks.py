"""Reads the tables in an Excel workbook."""

import datetime
import io
import re
from collections.abc import Iterator
from typing import Any

from treadle.engine.data.tables import Line, Row, Table


class Workbook:
    """Its visible sheets as one table. If there are several, each row names its own."""

    def __init__(self, file: io.BytesIO) -> None:
        from openpyxl import load_workbook

        self._sheets: dict[str, Table] = {}
        values, formulas = (load_workbook(file, read_only=True, data_only=computed) for computed in (True, False))
        for sheet, written in zip(values.worksheets, formulas.worksheets, strict=True):
            if sheet.sheet_state == "visible" and (table := Table(_lines(sheet, written).__iter__)).count:
                self._sheets[sheet.title] = table
        if len(shapes := {tuple(table.names) for table in self._sheets.values()}) > 1:
            names = ", ".join(self._sheets)
            raise ValueError(f"its sheets {names} hold different tables; save the one you mean as its own file")
        self.names = ["sheet"] * (len(self._sheets) > 1) + list(next(iter(shapes), ()))
        self.delimiter = ","

    def __iter__(self) -> Iterator[Row]:
        for title, table in self._sheets.items():
            named = {"sheet": title} if len(self._sheets) > 1 else {}
            yield from (row._replace(values=named | row.values, cells=named | row.cells) for row in table)


def _lines(sheet: Any, written: Any) -> list[Line]:
    """A sheet's cells. A formula that a script wrote has no saved result, and must not pass for an empty cell."""
    for view in (sheet, written):
        view.reset_dimensions()
    grid = list(sheet.iter_rows())
    blank = {c.coordinate for row in grid for c in row if c.value is None and c.data_type == "n" and hasattr(c, "row")}
    for row in written.iter_rows() if blank else ():
        for cell in row:
            if cell.data_type == "f" and cell.coordinate in blank:
                raise ValueError(
                    f"{cell.coordinate} is a formula with no saved result; open the file and save it again"
                )
    return [Line(number, [_cell(cell) for cell in row]) for number, row in enumerate(grid, 1)]


def _cell(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value if isinstance(value, int | float | None) else str(value).strip() or None
