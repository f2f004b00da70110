"""Finds the dates in a text, in English, German and Chinese, with every day that each can stand for."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from treadle.engine.data.spellings.han import HAN_DIGITS, han_number
from treadle.engine.data.spellings.spans import apart

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "dmy", "mdy", "ymd"
_MONTHS = (
    "january jan januar jänner, february feb februar, march mar märz maerz mär mrz, april apr, may mai, june jun juni, "
    "july jul juli, august aug, september sep sept, october oct oktober okt, november nov, december dec dezember dez"
)
_MONTH_OF = {name: number for number, names in enumerate(_MONTHS.split(","), 1) for name in names.split()}
_NAME = f"(?<![a-z])(?P<m>{'|'.join(sorted(_MONTH_OF, key=len, reverse=True))})(?![a-z])"
_DAY, _YEAR, _GAP = r"(?<!\d)(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<y>\d{4}|'?\d\d(?![:.]\d\d))(?!\d)", r"[\s.,/-]{0,3}"
_HAN = rf"[\d{HAN_DIGITS}]"
_IN_WORDS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_DAY}(?: (?:day )?of)?{_GAP}{_NAME}{_GAP}{_YEAR}",
        rf"{_NAME}{_GAP}{_DAY}(?!\d){_GAP}{_YEAR}",
        rf"(?<!\d)(?P<y>\d{{4}}){_GAP}{_NAME}{_GAP}(?P<d>\d\d?)(?!\d)",
        rf"(?<!{_HAN})(?P<y>{_HAN}{{4}}|\d\d) ?年 ?(?P<m>{_HAN}{{1,2}}) ?月 ?(?P<d>{_HAN}{{1,3}}) ?[日号號]?",
    )
]
_IN_DIGITS = re.compile(r"(?<!\d)(?<!\d[./-])(\d{4}|\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d?)(?!\d)(?![./]\d)")
_YEAR_FIRST_SCRIPTS = re.compile("[\u3040-\u9fff\uac00-\ud7af]")
_LAST_CENTURY = 40
"""A year of two digits is in the 1900s from this one on."""


class SpelledDate(NamedTuple):
    """A date's place in its text, and the day that it is in each order in which it can be read."""

    start: int
    end: int
    readings: dict[str, date]
    separator: str = ""


def _day(year: str, month: str, day: str) -> date:
    """Raises ValueError if there is no such day."""
    digits = "".join(str(int(unicodedata.numeric(digit))) for digit in year.lstrip("'"))
    if len(digits) not in (2, 4) or max(len(day), len(month) * month.isdigit()) > 3:
        raise ValueError(year)
    century = 0 if len(digits) == 4 else 1900 if int(digits) >= _LAST_CENTURY else 2000
    return date(century + int(digits), _MONTH_OF.get(month.lower()) or int(han_number(month)), int(han_number(day)))


def _found(text: str) -> Iterator[SpelledDate]:
    for match in (match for pattern in _IN_WORDS for match in pattern.finditer(text)):
        with suppress(ValueError):
            yield SpelledDate(*match.span(), {"": _day(*match.group("y", "m", "d"))})
    for match in _IN_DIGITS.finditer(text):
        readings = {}
        for order in (DAY_FIRST, MONTH_FIRST, YEAR_FIRST):
            with suppress(ValueError):
                parts = dict(zip(order, match.group(1, 3, 4), strict=True))
                readings[order] = _day(parts["y"], parts["m"], parts["d"])
        if readings:
            yield SpelledDate(*match.span(), readings, match[2])


def dates_in(text: str) -> list[SpelledDate]:
    return apart(_found(text))


def possible_days(spelled: SpelledDate, text: str) -> dict[str, date]:
    """The readings of a date that are left by what its text shows. Two are left if only its country can tell."""
    readings = spelled.readings
    if YEAR_FIRST in readings and len(readings) > 1:
        if _YEAR_FIRST_SCRIPTS.search(text):
            return {YEAR_FIRST: readings[YEAR_FIRST]}
        readings = {order: day for order, day in readings.items() if order != YEAR_FIRST}
    if len(set(readings.values())) > 1:
        alike = (
            other.readings.keys() - {YEAR_FIRST} for other in dates_in(text) if other.separator == spelled.separator
        )
        shown = {order for orders in alike if len(orders) == 1 for order in orders}
        if len(shown := shown or ({DAY_FIRST} if spelled.separator == "." else set())) == 1:
            return {order: readings[order] for order in shown}
        return readings
    return dict([next(iter(readings.items()))])
