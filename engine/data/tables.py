"""Tables as people save them, as rows with numbers where a whole column holds numbers."""

import csv
import datetime
import io
import math
import re
from collections import Counter
from typing import Any

_SIGN = r"[-+]?"
_WHOLE = r"(?:0|[1-9]\d{0,14})"
# For each decimal mark, the numbers that can be written with it. Longer digit strings and leading zeros are ids.
_STYLES = {
    ".": re.compile(
        rf"{_SIGN}(?:(?:{_WHOLE}|[1-9]\d{{0,2}}(?:[, ']\d{{3}})+)(?:\.\d+)?|\.\d+)(?:[eE][-+]\d\d?)?", re.A
    ),
    ",": re.compile(rf"{_SIGN}(?:{_WHOLE}|[1-9]\d{{0,2}}(?:[. ']\d{{3}})+)(?:,\d+)?(?:[eE][-+]\d\d?)?", re.A),
}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"})
_TYPOGRAPHY |= {0xFEE0 + n: chr(n) for n in b"0123456789.,-"}  # full-width forms
_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "-"}
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?|合计|总计", re.IGNORECASE)
_SAMPLE = 200


def from_delimited(text: str, delimiter: str | None = None) -> list[dict[str, Any]]:
    csv.field_size_limit(2**31 - 1)
    if declared := re.match(r'"?sep=(.)"?\n', text):
        delimiter, text = declared[1], text[declared.end() - 1 :]
    delimiter = delimiter or max(",;\t|", key=lambda mark: _regularity(text[:100_000], mark))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, [cell.strip() or None for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} has a quote that is not closed properly: {error}") from None
    return _rows(lines, decimal={",": ".", ";": None}.get(delimiter))


def _regularity(sample: str, delimiter: str) -> tuple[int, int]:
    """How many lines the delimiter splits into the same number of cells, and into how many."""
    widths = [len(cells) for cells in csv.reader(io.StringIO(sample), delimiter=delimiter) if cells]
    width, lines = max(Counter(widths).items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))
    return (lines, width) if width > 1 else (0, 0)


def from_workbook(file: io.BytesIO) -> list[dict[str, Any]]:
    from openpyxl import load_workbook

    sheets = {}
    values, formulas = (load_workbook(file, read_only=True, data_only=computed) for computed in (True, False))
    for sheet, written in zip(values.worksheets, formulas.worksheets, strict=True):
        if sheet.sheet_state == "visible" and (rows := _rows(_lines(sheet, written), decimal=None)):
            sheets[sheet.title] = rows
    if len({tuple(rows[0]) for rows in sheets.values()}) > 1:
        raise ValueError(f"its sheets {', '.join(sheets)} hold different tables; save the one you mean as its own file")
    if len(sheets) > 1:
        return [{"sheet": title, **row} for title, rows in sheets.items() for row in rows]
    return next(iter(sheets.values()), [])


def _lines(sheet: Any, written: Any) -> list[tuple[int, list[Any]]]:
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
    return [(number, [_cell(cell) for cell in row]) for number, row in enumerate(grid, 1)]


def _cell(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value if isinstance(value, int | float | None) else str(value).strip() or None


def _rows(lines: list[tuple[int, list[Any]]], decimal: str | None) -> list[dict[str, Any]]:
    lines = [(number, cells) for number, cells in lines if any(cell is not None for cell in cells)]
    if not lines:
        return []
    start = _header_index([_filled(cells) for _, cells in lines[:_SAMPLE]])
    header, body = lines[start][1], lines[start + 1 :]
    for number, cells in body:
        if any(cell is not None for cell in cells[len(header) :]):
            raise ValueError(f"line {number} has more cells than the header's {len(header)}; is a quote missing?")
    columns: dict[str, list[Any]] = {}
    for index, title in enumerate(header):
        cells = [row[index] if index < len(row) else None for _, row in body]
        if title is not None or any(cell is not None for cell in cells):
            name = f"column{index + 1}" if title is None else str(title)
            if name in columns:
                raise ValueError(f"line {lines[start][0]} names the column {name!r} twice")
            columns[name] = _typed(name, cells, decimal, [number for number, _ in body])
    if _ends_in_totals(list(columns.values())):
        return _rows(lines[:-1], decimal)
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _ends_in_totals(columns: list[list[Any]]) -> bool:
    """Whether the last row is called a total and holds a column's sum. As data, it would double every sum."""
    if len(columns[0]) < 3 or not any(_TOTAL.fullmatch(str(column[-1])) for column in columns):
        return False
    numeric = (column for column in columns if all(isinstance(cell, int | float | None) for cell in column))
    return any(column[-1] and math.isclose(column[-1], sum(filter(None, column[:-1]))) for column in numeric)


def _filled(cells: list[Any]) -> int:
    """An index column often has no title, so a line that lacks only its first cell counts as full."""
    return len(cells) if None not in cells[1:] else len(cells) - cells.count(None)


def _header_index(filled: list[int]) -> int:
    """Titles and notes above a table fill one cell, or less than half as many as its rows do."""
    usual = max(Counter(filled[1:] or filled).items(), key=lambda pair: (pair[1], pair[0]))[0]
    wide = (n for n, count in enumerate(filled) if count > 1 and count * 2 > usual)
    return 0 if usual == 1 and filled.count(1) * 2 > len(filled) + 4 else next(wide, 0)


def _typed(name: str, cells: list[Any], decimal: str | None, lines: list[int]) -> list[Any]:
    texts = {cell: cell.translate(_TYPOGRAPHY) for cell in cells if isinstance(cell, str)}
    written = {cell: text for cell, text in texts.items() if text.lower() not in _NO_NUMBER}
    if not written and not any(isinstance(cell, int | float) for cell in cells):
        return cells
    if any(re.fullmatch(r"\+\d{7,}", text) for text in written.values()):  # telephone numbers
        return cells
    marks = [mark for mark, style in _STYLES.items() if all(map(style.fullmatch, written.values()))]
    if not marks:
        return cells
    numbers = {cell: _number(text, marks[0]) for cell, text in written.items()}
    if len(marks) > 1 and decimal is None:
        for cell, text in written.items():
            if "." in text or "," in text:
                where = f"line {lines[cells.index(cell)]}, column {name!r}"
                raise ValueError(f"{where}: {cell} could be a decimal or thousands; save without thousands separators")
    return [numbers.get(cell) if isinstance(cell, str) else cell for cell in cells]


def _number(text: str, mark: str) -> int | float:
    digits = re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
