"""Values as the cells of a table that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from treadle.grammars import jsontext

_PLAIN_NUMBER = re.compile(r"[-+]\d[\d.,]*")


def cell(value: Any) -> str:
    """A value as a cell's text. An apostrophe goes before a text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return "" if value is None else jsontext.dump(value)
    is_formula = value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and not _PLAIN_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def csv_line(values: Iterable[Any], delimiter: str = ",") -> str:
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(map(cell, values))
    return line.getvalue()
