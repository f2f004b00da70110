"""Turns a date, a time or a number that was copied from a text into the values that it can stand for."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from treadle.engine.data.spellings.dates import dates_in, possible_days
from treadle.engine.data.spellings.numbers import possible_values
from treadle.engine.data.spellings.spans import blanked
from treadle.engine.data.spellings.times import times_in
from treadle.grammars.shapes import Shape

_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d{1,2})?", re.ASCII)
_BESIDE_A_DATE = 14
"""The most letters beside a date, such as a weekday's. More words may make it another day."""


def values_of(copied: str, shape: Shape, text: str) -> list[Any]:
    """The values of the shape's type that are left by what `text` shows. Of two dates, the first has its day first."""
    if shape.spelled == "number":
        is_own = copied not in text and _JSON_NUMBER.fullmatch(copied)
        return _valid(
            [_as_json(n, shape) for n in ([Decimal(copied)] if is_own else possible_values(copied, text))], shape
        )
    return _valid([copied], shape) or _valid(_moments(copied, shape, text), shape)


def _as_json(number: Decimal, shape: Shape) -> Any:
    if "integer" not in shape.type.kinds:
        return f"{number:f}"
    return float(number) if "." in f"{number:f}" else int(number)


def _moments(copied: str, shape: Shape, text: str) -> list[str]:
    dates = dates_in(copied)
    times = times_in(rest := blanked(copied, dates))
    rest = blanked(rest, times)
    has_zone_name = times and shape.spelled != "date" and re.search(r"\b[A-Z]{3,4}\b", rest)
    if (
        dates[1:]
        or times[1:]
        or has_zone_name
        or re.search(r"\d", rest)
        or len(re.findall(r"\w", rest)) > _BESIDE_A_DATE
    ):
        return []
    clock = [found.time.isoformat() for found in times]
    if shape.spelled == "time":
        return clock
    days = [day.isoformat() for found in dates for day in possible_days(found, text).values()]
    return days if shape.spelled == "date" else ["T".join([day, *clock]) for day in days]


def _valid(values: list[Any], shape: Shape) -> list[Any]:
    kept = []
    for value in values:
        with suppress(ValueError):
            kept.append(shape.type.check(value))
    return kept
