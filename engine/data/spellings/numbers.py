"""Finds the numbers in a text, with every value that each can stand for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from treadle.engine.data.numerals import numeral
from treadle.engine.data.spellings.dates import dates_in
from treadle.engine.data.spellings.han import HAN_DIGITS, HAN_UNITS, han_number
from treadle.engine.data.spellings.spans import apart, blanked

_SCALES = {
    **dict.fromkeys(("k", "thousand", "tausend", "tsd"), 10**3),
    **dict.fromkeys(("million", "millionen", "mio", "mn"), 10**6),
    **dict.fromkeys(("billion", "bn", "milliarde", "milliarden", "mrd"), 10**9),
    **dict.fromkeys("万萬", 10**4),
    **dict.fromkeys("亿億", 10**8),
}
_WORDS = "|".join(sorted((word for word in _SCALES if word.isascii()), key=len, reverse=True))
_GROUP = "'’\u00a0\u202f\u2009"
_DIGITS = rf"(?:\d+(?:[.,{_GROUP}]\d+)*|(?<![\w.])\.\d+)"
_SPACED = r"(?<![\d.,])[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?(?!\d)"
_SCALE = rf"(?: ?(?P<scale>(?:{_WORDS})\b|[万萬亿億](?!\d)))?"
_IN_DIGITS, _IN_GROUPS = (
    re.compile(rf"(?P<minus>(?<![\w.])[-−](?:[$€£¥] ?)?)?(?P<digits>{digits}){_SCALE}", re.IGNORECASE)
    for digits in (_DIGITS, _SPACED)
)
_HAN = f"{HAN_DIGITS}{HAN_UNITS}"
_IN_HAN = re.compile(
    rf"(?:[{HAN_DIGITS}]|\d+(?:\.\d+)?(?=[{HAN_UNITS}]))[\d{_HAN}]*(?:点[{_HAN}]+)?"
    rf"(?:[元圆圓块](?:[{HAN_DIGITS}]+(?:[角毛分]|(?!\w)))*)?"
)
_NOT_JSON = re.compile(
    rf"\d[,{_GROUP}]\d|\d\.\d{{3}}(?![\d.])|\d \d{{3}}[.,]\d"
    rf"|\d ?(?:(?:{_WORDS})\b|[{HAN_UNITS}])|[{HAN_DIGITS}][{_HAN}]",
    re.IGNORECASE,
)


class SpelledNumber(NamedTuple):
    """A number's place in its text, and its value with each decimal mark that it can be read with."""

    start: int
    end: int
    readings: dict[str, Decimal]


def has_odd_numbers(text: str) -> bool:
    """Whether the text has a number that means something else in JSON, or nothing."""
    return bool(_NOT_JSON.search(text))


def _in_digits(match: re.Match[str]) -> SpelledNumber:
    found = numeral(re.sub(r"^0+(?=\d)", "", match["digits"]))
    factor = _SCALES.get((match["scale"] or "").lower(), 1) * (-1 if match["minus"] else 1)
    plain = {mark: re.sub(rf"[^\d{mark}]", "", found.digits).replace(mark, ".") for mark in found.marks}
    return SpelledNumber(*match.span(), {mark: Decimal(digits) * factor for mark, digits in plain.items()})


def _found(text: str, spaced: bool) -> Iterator[SpelledNumber]:
    for pattern in [_IN_DIGITS, *[_IN_GROUPS] * spaced]:
        yield from (number for number in map(_in_digits, pattern.finditer(text)) if number.readings)
    for match in _IN_HAN.finditer(text):
        with suppress(ValueError):
            yield SpelledNumber(*match.span(), dict.fromkeys(".,", han_number(match[0])))


def numbers_in(text: str, spaced: bool = False) -> list[SpelledNumber]:
    """The numbers that are no part of a date. With `spaced`, a plain space can part the thousands of one."""
    return apart(_found(blanked(text, dates_in(text)), spaced))


def possible_values(copied: str, text: str) -> list[Decimal]:
    """What a number that was copied from the text can be, given the decimal mark of the text's other numbers.

    There is no value if the copy is not one number, or has something around it that may change its size or sign.
    """
    if len(found := numbers_in(copied := copied.strip(), spaced=True)) != 1:
        return []
    [(start, end, readings)] = found
    before, after = copied[:start], copied[end:]
    if re.search(r"[-−(负負]", before) or re.match(
        r"[mMbB]\b|-| ?(?i:hundred|trillion|lakh|crore|bio|cr\b|dozen)", after
    ):
        return []
    if len(set(readings.values())) > 1:
        shown = {mark for other in numbers_in(text) if len(other.readings) == 1 for mark in other.readings}
        readings = {mark: value for mark, value in readings.items() if {mark} == shown or len(shown) != 1}
    return sorted(set(readings.values()), key=abs, reverse=True)
