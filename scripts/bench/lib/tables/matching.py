"""Whether an answer says what the gold rows say, whatever its form. It is the same for every method."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import product
from typing import Any

from lib.tables import wikitables
from lib.tables.question import Question, Rows

_NUMBER = re.compile(r"\$?([-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?) ?%?")
_MIDNIGHT = re.compile(r"(?<=\d{4}-\d\d-\d\d)[t ]00:00:00$")
_TRUTH = {True: ("true", "yes", "是"), False: ("false", "no", "否")}


def _number(cell: Any) -> float | None:
    if isinstance(cell, str):
        return float(found[1].replace(",", "")) if (found := _NUMBER.fullmatch(cell.strip())) else None
    return cell if type(cell) in (int, float) and math.isfinite(cell) else None


def _rounds_to(gold: float, given: float) -> bool:
    """To within 5%, and to one decimal or more for a value below 100."""
    decimals = -int(Decimal(repr(given)).normalize().as_tuple().exponent)
    step = 10.0 ** -max(decimals, 0 if abs(gold) >= 100 else 1)
    return abs(given - gold) <= min(step / 2, abs(gold) / 20) + 1e-9 * max(abs(gold), 1)


def _same(cell: Any, gold: Any) -> bool:
    text = _MIDNIGHT.sub("", str(cell).strip().removesuffix(".").casefold())
    if isinstance(gold, bool):
        return text in _TRUTH[gold]
    if isinstance(gold, str):
        is_month = re.fullmatch(r"\d{4}-\d\d", gold)
        return text == gold.casefold() or bool(is_month and text == f"{gold}-01")
    if (number := _number(cell)) is None:
        return False
    return number == gold if isinstance(gold, int) else _rounds_to(gold, number)


def _row(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]


def _readings(answer: Any, width: int) -> Iterator[Rows]:
    """Each way to take the answer as rows."""
    parts = _row(answer)
    is_flat = not any(isinstance(part, dict | list) for part in parts)
    if isinstance(answer, dict):
        yield [parts]
        yield [[key, *_row(value)] for key, value in answer.items()]
        if parts and all(isinstance(part, dict) for part in parts):
            yield [[key, inner, *_row(value)] for key, part in answer.items() for inner, value in part.items()]
        if parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
            yield [list(row) for row in zip(*parts, strict=True)]
    else:
        yield [_row(part) for part in parts]
        # A longer list of like values is several answers, and not one row with extra columns.
        if is_flat and (len(parts) == width or len({isinstance(part, str) for part in parts}) > 1):
            yield [parts]
    if len(parts) == 1 and not is_flat:
        yield from _readings(parts[0], width)


def _same_rows(rows: Rows, gold: Rows, ordered: bool) -> bool:
    left = list(rows)
    for wanted in gold:
        fitting = [row for row in (left[:1] if ordered else left) if all(map(_same, row, wanted, strict=False))]
        if not fitting:
            return False
        left.remove(fitting[0])
    return True


def _holds(rows: Rows, gold: Rows, ordered: bool) -> bool:
    """Some of the columns, in some order, are the gold ones."""
    if len(rows) != len(gold):
        return False
    columns = range(min(map(len, rows)))
    options = [[at for at in columns if any(_same(row[at], wanted) for row in rows)] for wanted in gold[0]]
    choices = (chosen for chosen in product(*options) if len(set(chosen)) == len(chosen))
    return any(_same_rows([[row[at] for at in chosen] for row in rows], gold, ordered) for chosen in choices)


def is_right(question: Question, answer: Any) -> bool:
    if question.family == "wikitables":
        return wikitables.matches(answer, question.gold[0][0])
    golds = [question.gold]
    if question.share:
        golds.append([[*row[:-1], 100 * row[-1]] for row in question.gold])
    readings = _readings(answer, len(question.gold[0]))
    return any(_holds(rows, gold, question.ordered) for rows in readings for gold in golds)
