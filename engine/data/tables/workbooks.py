"""An Excel workbook as one table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from treadle.engine.core.items import unused
from treadle.engine.data.lines import Line, quoted
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.tables.arrow import to_rows
from treadle.engine.data.tables.blocks import Block
from treadle.engine.data.tables.grids import Grid
from treadle.engine.data.tables.layout import SAMPLE, find_layout
from treadle.engine.data.tables.readers import Row
from treadle.engine.data.tables.sheets import Sheet, read_sheets


class Workbook:
    """The rows of sheets that have the same columns. If there are several, each row names its own."""

    def __init__(self, sheets: list[Sheet], notes: list[str], options: ReadOptions) -> None:
        self.notes = list(notes)
        self.delimiter = ","
        self._grids: dict[Sheet, Grid] = {}
        for sheet in sheets:
            where = f"sheet {sheet.title!r}: " * (len(sheets) > 1)
            try:
                grid = _grid(sheet, options)
            except ValueError as error:
                raise ValueError(f"{where}{error}{'; --sheet reads only one sheet' * bool(where)}") from None
            if grid.count or len(sheets) == 1:
                self._grids[sheet] = grid
                self.notes += [where + note for note in grid.notes]
            else:
                self.notes.append(f"{where}left out {quoted(list(sheet.written.values()))}, as it has no rows")
        grids = list(self._grids.values())
        if len({tuple(grid.names) for grid in grids}) > 1:
            titles = ", ".join(sheet.title for sheet in self._grids)
            raise ValueError(f"its sheets {titles} hold different tables; choose one with --sheet")
        names = grids[0].names if grids else []
        self._added = [unused("sheet", names)] * (len(grids) > 1)
        self.names = self._added + names
        for columns in zip(*(grid.columns.values() for grid in grids), strict=True):
            if len({"number" if c.is_numeric else c.type for c in columns if c.is_filled}) > 1:
                self.notes.append(f"the column {columns[0].name!r} is text, because its type differs between sheets")
                for column in columns:
                    column.is_text = True

    def arrow(self) -> pa.Table:
        tables = []
        for sheet, grid in self._grids.items():
            table = grid.arrow()
            for name in self._added:
                columns = [pa.nulls(len(c)) if c.null_count == len(c) else c for c in table.columns]
                table = pa.table([pa.repeat(sheet.title, len(table)), *columns], [name, *grid.names])
            tables.append(table)
        return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})

    def __iter__(self) -> Iterator[Row]:
        for sheet, grid in self._grids.items():
            named = dict.fromkeys(self._added, sheet.title)
            for row in grid:
                yield row._replace(values=named | row.values, cells=named | grid.written(sheet.written[row.line]))


def workbook_rows(path: Path, options: ReadOptions) -> tuple[list[Any], list[str]]:
    """A workbook's rows for reading as a text, and notes. If it is not one clear table, they are lists of cells."""
    sheets, notes = read_sheets(path, options.sheet)
    try:
        book = Workbook(sheets, notes, options.model_copy(update={"totals": options.totals or "keep"}))
        return to_rows(book.arrow()), book.notes
    except ValueError:
        return [{sheet.title: line.cells} for sheet in sheets for line in sheet.lines()[0]], notes


def _grid(sheet: Sheet, options: ReadOptions) -> Grid:
    layout = find_layout(sheet.lines()[0][: SAMPLE + (options.header_row or 0)], options.header_row)
    start, titles = layout.header.number if layout.header else 0, (layout.titles + [None] * sheet.width)[: sheet.width]
    lines, notes = sheet.lines(Line(start, titles))
    body = [Line(line.number, list(map(_exact, line.cells))) for line in lines if line.number > start]
    layout = layout._replace(titles=titles, notes=layout.notes + notes)
    return Grid(layout, [Block.of(body, sheet.width, is_typed=True)].__iter__, options)


def _exact(cell: Any) -> Any:
    """A whole number of more than 15 digits is an id, here as in a text file."""
    return str(cell) if isinstance(cell, int) and abs(cell) >= 10**15 else cell
