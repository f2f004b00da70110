"""Values as the cells of a table that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from treadle.grammars import jsontext

_PLAIN_NUMBER = re.compile(r"[-+]\d[\d.,]*")


def cell(value: Any) -> str:
    """A spreadsheet would run a text that starts like a formula, so an apostrophe goes before it."""
    if not isinstance(value, str):
        return "" if value is None else jsontext.dump(value)
    is_formula = value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and not _PLAIN_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def csv_line(values: Iterable[Any], delimiter: str = ",") -> str:
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(map(cell, values))
    return line.getvalue()
