"""Gathers the characters of a PDF page into pieces of text that know where they are."""

import math
import re
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from treadle.engine.data.documents.layout import Box
from treadle.engine.data.documents.markup import superscript
from treadle.engine.data.documents.omissions import UNKNOWN, Omissions

_MEANINGLESS = re.compile("[\0-\x1f\x7f-\x9f\ue000-\uf8ff\ufffe\uffff]")
_WIDE_GAP = 0.75
"""In heights of the line: wider than the space between words, and narrower than that between columns."""


class Piece(NamedTuple):
    """Characters that follow each other on one line."""

    text: str
    box: Box
    angle: int = 0
    """In degrees, clockwise."""

    def upright(self, angle: int) -> "Piece":
        """As it lies once the page is turned so that text at `angle` is level."""
        if not angle:
            return self
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        corners = [(x * cos + y * sin, y * cos - x * sin) for x in self.box[::2] for y in self.box[1::2]]
        return self._replace(box=Box.around(Box(x, y, x, y) for x, y in corners))


def box_of(left: float, bottom: float, right: float, top: float) -> Box:
    """A rectangle that is given in PDF's coordinates, in which y grows upwards."""
    return Box(min(left, right), -max(top, bottom), max(left, right), -min(top, bottom))


def _characters(page: pdfium.PdfPage, omissions: Omissions) -> Iterator[Piece]:
    """Each has a space before it if it begins a word."""
    paper, space = box_of(*page.get_bbox()), ""
    with closing(page.get_textpage()) as text:
        for index in range(text.count_chars()):
            char = chr(raw.FPDFText_GetUnicode(text, index))
            is_unmapped = raw.FPDFText_HasUnicodeMapError(text, index) == 1
            if char.isspace() and (char == " " or not is_unmapped):
                space = " "
                continue
            if raw.FPDFText_IsHyphen(text, index) == 1:
                char = "-"
            elif is_unmapped or _MEANINGLESS.match(char):
                char = UNKNOWN
            box = box_of(*text.get_charbox(index, loose=True))
            if box.distance(paper) > 0 or box.top > paper.bottom or box.bottom < paper.top:
                omissions.note("text beyond the edge of the page was left out")
                continue
            matrix = raw.FS_MATRIX()
            raw.FPDFText_GetMatrix(text, index, matrix)
            yield Piece(space + char, box, round(math.degrees(math.atan2(-matrix.b, matrix.a))) % 360)
            space = ""


def read_pieces(page: pdfium.PdfPage, omissions: Omissions) -> list[Piece]:
    """In the file's order. A piece ends with its line, or at a wide gap."""
    runs: list[list[Piece]] = []
    last = line = Box(0, 0, 0, 0)  # the last character, and the last that was not raised
    for char in _characters(page, omissions):
        box = char.upright(char.angle).box
        is_near = box.is_level_with(last) and box.distance(last) < _WIDE_GAP * max(box.height, last.height)
        if not (runs and is_near and char.angle == runs[-1][0].angle):
            runs.append([])
        if runs[-1] and box.height < 0.85 * line.height and box.bottom < line.bottom - 0.25 * line.height:
            char = char._replace(text=superscript(char.text))
        else:
            line = box
        runs[-1].append(char)
        last = box
    return [Piece(_joined(run), Box.around(char.box for char in run), run[0].angle) for run in runs]


def _joined(run: list[Piece]) -> str:
    """PDFium gives a character beyond U+FFFF as two surrogates."""
    return "".join(char.text for char in run).strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace")
