"""The ways in which people write a number in digits."""

import re
from functools import lru_cache
from typing import NamedTuple

_MARKER = re.compile(r"n[/.]?a\.?|nan|null|none|\\N|--?|[\u2013\u2014]|#(n/a|div/0!|name\?|[a-z]+!)", re.IGNORECASE)
TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")
TYPOGRAPHY |= {0xFEE0 + code: code for code in b"0123456789.,-"}  # full-width forms
_CURRENCY = re.compile(r"^([-+(]?)([$€£¥₹₩]) ?| ?([$€£¥₹₩])(?=\)?$)")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_TELEPHONE = re.compile(r"\+\d{7,}|\+\d+( \d+){2,}")


def _style(mark: str, group: str) -> re.Pattern[str]:
    """More than 15 digits before the mark, a leading zero, and a code such as 12E3 are no numbers."""
    groups = "|".join(rf"(?:[{separator}]\d{{3}}){{1,4}}" for separator in f"{group} '")
    indian = r"|[1-9]\d?(?:,\d\d){1,5},\d{3}" if group == "," else ""
    whole = rf"(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:{groups}){indian})"
    fraction = rf"(?:{whole}[{mark}]\d+|\.\d+)" if mark == "." else rf"{whole},\d+"
    return re.compile(rf"[-+]?(?:{whole}(?:[eE][-+]\d{{1,3}})?|{fraction}(?:[eE][-+]?\d{{1,3}})?)", re.ASCII)


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}


class Numeral(NamedTuple):
    """A cell's text, taken apart as a number."""

    digits: str
    """In plain characters, without a currency or an accountant's sign."""
    marks: str
    """The decimal marks with which it is a number. There are none if it is no number."""
    currency: str | None
    is_accounting: bool
    """It is negative by brackets, or by a minus sign after it."""

    @property
    def is_ambiguous(self) -> bool:
        return len(self.marks) == 2 and bool(re.search("[.,]", self.digits))

    @property
    def may_not_fit_a_float(self) -> bool:
        return bool(re.search(r"(\d\D?){16}|[eE][-+]?\d{3}", self.digits))


@lru_cache(4096)
def numeral(text: str) -> Numeral:
    text = text.translate(TYPOGRAPHY)
    sign = _CURRENCY.search(text)
    text = _CURRENCY.sub(r"\1", text, count=1)
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    marks = "".join(mark for mark, style in _STYLES.items() if style.fullmatch(text))
    return Numeral(text, "" if _TELEPHONE.fullmatch(text) else marks, sign and (sign[2] or sign[3]), bool(negative))


@lru_cache(4096)
def is_marker(text: str) -> bool:
    """Whether a cell says that there is no number, as `n/a`, `#DIV/0!` and an accountant's `$ -` do."""
    return bool(_MARKER.fullmatch(_CURRENCY.sub(r"\1", text, count=1).strip()))
