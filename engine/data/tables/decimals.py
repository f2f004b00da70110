"""Chooses each column's decimal mark, from the evidence in the whole table."""

import re
from collections.abc import Sequence

from treadle.engine.data.tables.columns import Column


def choose_marks(columns: Sequence[Column], is_comma_separated: bool) -> tuple[list[str], list[str]]:
    """Sets every column's mark. Gives notes, and a refusal for each column whose mark nothing settles."""
    for column in columns:
        column.mark = column.marks[:1] or "."
    numeric = [column for column in columns if column.is_numeric]
    evidence = {column.marks: column.name for column in numeric if len(column.marks) == 1}
    notes, refusals = [], []
    if len(evidence) == 2:
        notes.append(f"the column {evidence['.']!r} is read with a decimal point, and {evidence[',']!r} with a comma")
    for column in numeric:
        if not (example := column.ambiguous):
            continue
        if len(evidence) == 1:
            [column.mark] = evidence
        elif not evidence and is_comma_separated and _counts_thousands(column):
            notes.append(f"the comma in {example} is read as between thousands; --decimal , makes it the decimal mark")
        elif evidence or not is_comma_separated or any("," in shape.digits for shape in column.shapes):
            refusals.append(
                f"line {example.line}, column {column.name!r}: {example.text} could be a decimal or thousands; "
                "give the decimal mark with --decimal"
            )
    return notes, refusals


def _counts_thousands(column: Column) -> bool:
    """Whether 1,250 stands beside 980 or has a currency of the decimal point's countries, and nothing is like 1250."""
    shapes = column.shapes
    if any(re.search(r"\.|\d{4}", shape.digits) for shape in shapes):
        return False
    return any("," not in shape.digits or shape.currency not in (None, "€") for shape in shapes)
