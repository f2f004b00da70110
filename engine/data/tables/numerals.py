"""The ways in which people write numbers in a table.

The rules apply to a cell's shape, which is its text with 9 for every digit except a 0 that leads a run of digits.
A column of a million numbers has only a few shapes, so the rules run a few times and Arrow does the rest.
"""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treadle.engine.data.tables.blocks import characters

_MARKER = re.compile(r"n[/.]?a\.?|nan|null|none|\\N|--?|[\u2013\u2014]|#(n/a|div/0!|name\?|[a-z]+!)", re.IGNORECASE)
_TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")
_TYPOGRAPHY |= {0xFEE0 + code: code for code in b"0123456789.,-"}  # full-width forms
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
    text = text.translate(_TYPOGRAPHY)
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


def shapes_of(text: pa.StringArray) -> pa.StringArray:
    data, starts = characters(text)
    is_digit = np.zeros(len(data) + 1, np.bool_)
    np.less(data - np.uint8(ord("0")), 10, out=is_digit[1:])
    follows_digit = is_digit.copy()
    follows_digit[starts] = False
    nines = is_digit[1:] & (follows_digit[:-1] | (data != ord("0")))
    shaped = np.maximum(data, nines.view(np.uint8) * np.uint8(ord("9")))
    return pa.Array.from_buffers(text.type, len(text), [*text.buffers()[:2], pa.py_buffer(shaped)], offset=text.offset)


def plain(text: pa.StringArray, shapes: Iterable[str], mark: str) -> pa.StringArray:
    """Numbers of the given shapes as a program would write them."""
    shapes = list(shapes)
    used = {character: character.translate(_TYPOGRAPHY) for character in set().union(*shapes)}
    # The decimal mark comes last, when no point is left between thousands.
    for character, usual in sorted(used.items(), key=lambda pair: pair[1] == mark):
        replacement = {mark: ".", "(": "-"}.get(usual, usual if usual in "0123456789-eE" else "")
        if replacement != character:
            text = pc.replace_substring(text, character, replacement)
    if any(numeral(shape).is_accounting for shape in shapes):
        text = pc.replace_substring_regex(text, "^(.+)-$", r"-\1")
    return text


def first_inexact(text: pa.StringArray) -> int | None:
    """The position of the first plain number with digits that a float would lose."""
    floats = text.cast(pa.float64())
    for position in pc.indices_nonzero(pc.not_equal(floats.cast(pa.string()), text)).to_pylist():
        written, held = Decimal(text[position].as_py()), floats[position].as_py()
        if written not in (Decimal(repr(held)), Decimal(f"{held:.{len(written.as_tuple().digits) - 1}e}")):
            return int(position)
    return None
