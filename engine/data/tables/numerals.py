"""Reads a column of numbers, however people have written them.

The rules apply to a cell's shape, which is its text with 9 for every digit except a 0 that leads a run of digits.
A column of a million numbers has only a few shapes, so the rules run a few times and Arrow does the rest.
"""

from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treadle.engine.data.numerals import TYPOGRAPHY, numeral
from treadle.engine.data.tables.blocks import characters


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
    used = {character: character.translate(TYPOGRAPHY) for character in set().union(*shapes)}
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
