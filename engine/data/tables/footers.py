"""Finds the notes under a table."""

import re
from collections.abc import Sequence
from itertools import pairwise

from treadle.engine.data.lines import Line
from treadle.engine.data.tables.layout import Layout
from treadle.engine.data.tables.roles import cells_in, follows_gap, is_note, kind_of, usual_kind


def footer(last: Sequence[Line], layout: Layout) -> list[Line]:
    """Of a table's last lines, those that are notes under it. A line that could as well be a row is none."""
    width = sum(title is not None for title in layout.titles) or len(layout.titles)
    start = len(last)
    while start > 1 and not last[start - 1].problem and _is_sparse(last[start - 1], width):
        start -= 1
    rows = [line for line in layout.body if start < len(last) and line.number < last[start].number]
    if width < 2 or not rows:
        return []
    has_sparse_rows = any(_is_sparse(line, width) for line in rows)
    has_gaps = any(follows_gap(pair, 1) for pair in pairwise(rows))
    for index, line in enumerate(last[start:], start):
        first = line.filled[0]
        column = cells_in(rows, line.cells.index(first))
        signs = [
            is_note(line) and not any(map(is_note, rows)),
            follows_gap(last, index) and not has_gaps,
            usual_kind(column) not in ("word", None, kind_of(first)),
        ]
        if re.search(r"[^\W\d]", str(first)) and sum(signs) > (
            has_sparse_rows or not (signs[0] or len(str(first).split()) > 2)
        ):
            return list(last[index:])
    return []


def _is_sparse(line: Line, width: int) -> bool:
    return len(line.filled) == 1 or (is_note(line) and len(line.filled) < width)
