"""Decides, a cell at a time, whether a whole column holds numbers, and in which style they are written."""

import math
import re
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
_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "#div/0!", "#ref!", "#value!", "#name?", "#num!"}
_CURRENCY = re.compile(r"^([-+]?)[$€£¥₹₩] ?| ?[$€£¥₹₩]$")
_UNIT = re.compile(r"\D{1,12}")
_TELEPHONE = re.compile(r"\+\d{7,}")


def _written(cell: str) -> str | None:
    """The cell in plain characters, unless it stands for no number."""
    text = cell.translate(_TYPOGRAPHY)
    return None if text.lower() in _NO_NUMBER else _CURRENCY.sub(r"\1", text, count=1) or text


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not _written(cell))


def _number(text: str, mark: str) -> int | float:
    digits = re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)


class Column:
    def __init__(self, name: str) -> None:
        self.name = name
        self.is_filled = False
        self._has_numbers = False
        self._sums = dict.fromkeys(_STYLES, 0.0)
        """For each decimal mark that fits every cell so far, their sum."""
        self._currencies: set[str] = set()
        self._marked: tuple[int, str] | None = None

    def see(self, line: int, cell: Any) -> None:
        self.is_filled |= cell is not None
        if not self._sums or is_blank(cell):
            return
        self._has_numbers = True
        self._sums = {
            mark: total + number for mark, total in self._sums.items() if (number := _as(cell, mark)) is not None
        }
        if isinstance(cell, str) and (sign := _CURRENCY.search(cell)):
            self._currencies.add(sign[0].strip("-+ "))
            self._sums = self._sums if len(self._currencies) == 1 else {}
        if not self._marked and isinstance(cell, str) and re.search("[.,]", cell.translate(_TYPOGRAPHY)):
            self._marked = (line, cell)

    @property
    def is_numeric(self) -> bool:
        return bool(self._sums and self._has_numbers)

    def could_be_in(self, cell: Any) -> bool:
        """Whether `cell` is no number itself, but could be the unit of those seen so far."""
        return self.is_numeric and isinstance(cell, str) and bool(_UNIT.fullmatch(_written(cell) or ""))

    def adds_up_to(self, cell: Any) -> bool:
        numbers = ((_as(cell, mark), total) for mark, total in self._sums.items()) if cell is not None else ()
        return any(number and math.isclose(number, total) for number, total in numbers)

    def check(self) -> None:
        """For a file whose decimal mark is not known. Raises ValueError if both would do, with different results."""
        if len(self._sums) > 1 and self._marked:
            where, cell = f"line {self._marked[0]}, column {self.name!r}", self._marked[1]
            raise ValueError(f"{where}: {cell} could be a decimal or thousands; save without thousands separators")

    def value(self, cell: Any) -> Any:
        return _as(cell, next(iter(self._sums))) if self.is_numeric and isinstance(cell, str) else cell


def _as(cell: Any, mark: str) -> int | float | None:
    if isinstance(cell, int | float):
        return cell
    text = _written(cell)
    return _number(text, mark) if text and _STYLES[mark].fullmatch(text) and not _TELEPHONE.fullmatch(text) else None
