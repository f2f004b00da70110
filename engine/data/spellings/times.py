"""Finds the times of day in a text, in English, German and Chinese."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import time
from typing import NamedTuple

from treadle.engine.data.spellings.han import HAN_DIGITS, han_number
from treadle.engine.data.spellings.spans import apart

_HAN = rf"[\d{HAN_DIGITS}]{{1,3}}"
_HALF, _PART = r"(?P<half> ?[ap]\.?m\b\.?)", r"(?P<half>上午|早上|早晨|凌晨|中午|下午|傍晚|晚上)"
_ZONE = r"(?: ?(?P<zone>Z\b|(?:UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?|\+\d\d:?\d\d|-\d{4}\b))?"
_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_PART} ?(?P<h>\d\d?)[:：](?P<m>\d\d)(?:[:：](?P<s>\d\d))?",
        rf"{_PART}? ?(?P<h>{_HAN}) ?[点點时時](?:(?P<m>半|{_HAN})分?(?:(?P<s>{_HAN})秒)?)?(?!刻)",
        rf"(?<![\d:])(?P<h>\d\d?)[:：](?P<m>\d\d)(?:[:：](?P<s>\d\d))?(?![\d:]){_HALF}?(?: Uhr)?{_ZONE}",
        rf"(?<![\d:.])(?P<h>\d\d?)(?:\.(?P<m>\d\d))?(?:{_HALF}| ?Uhr\b){_ZONE}",
    )
]
_AFTERNOON = ("p", "下午", "傍晚", "晚上")


class SpelledTime(NamedTuple):
    """A time's place in its text, and its value."""

    start: int
    end: int
    time: time


def _time(parts: dict[str, str | None]) -> time:
    """Raises ValueError if there is no such time."""
    hour, minute, second = (30 if (part := parts.get(key)) == "半" else int(han_number(part or "0")) for key in "hms")
    half = (parts["half"] or "").strip().lower()
    if half and hour <= 12:
        is_late = (half.startswith(_AFTERNOON) and (half, hour) != ("晚上", 12)) or (half == "中午" and hour != 11)
        hour = hour % 12 + 12 * is_late
    zone = parts.get("zone") or ""
    offset = re.search(r"([+-])(\d\d?):?(\d\d)?$", zone)
    ending = f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}" if offset else "Z" * bool(zone)
    return time.fromisoformat(f"{hour:02}:{minute:02}:{second:02}{ending}")


def _found(text: str) -> Iterator[SpelledTime]:
    for match in (match for pattern in _SPELLINGS for match in pattern.finditer(text)):
        with suppress(ValueError):
            yield SpelledTime(match.end() - len(match[0].lstrip()), match.end(), _time(match.groupdict()))


def times_in(text: str) -> list[SpelledTime]:
    return apart(_found(text))
