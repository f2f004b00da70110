"""Gathers the characters of a PDF page into pieces of text that know where they are."""

import math
import re
import unicodedata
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

    def upright(self, angle: int) -> Piece:
        """As it lies once the page is turned so that text at `angle` is level."""
        if not angle:
            return self
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        corners = [(x * cos + y * sin, y * cos - x * sin) for x in self.box[::2] for y in self.box[1::2]]
        return self._replace(box=Box.around(Box(x, y, x, y) for x, y in corners))


def box_of(left: float, bottom: float, right: float, top: float) -> Box:
    """A rectangle that is given in PDF's coordinates, in which y grows upwards."""
    return Box(min(left, right), -max(top, bottom), max(left, right), -min(top, bottom))


def _widen_empty_text(page: pdfium.PdfPage) -> None:
    """PDFium skips text of no width, as text may be if its font is not installed. An outline gives it some."""
    for item in page.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        if box_of(*item.get_bounds()).width < 0.01:
            raw.FPDFTextObj_SetTextRenderMode(item, raw.FPDF_TEXTRENDERMODE_STROKE)
            raw.FPDFPageObj_SetStrokeWidth(item, 1)
            item.transform(pdfium.PdfMatrix())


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
    _widen_empty_text(page)
    runs: list[list[Piece]] = []
    last = line = Box(0, 0, 0, 0)  # the last character, and the last that was not raised
    for char in _characters(page, omissions):
        box = char.upright(char.angle).box
        is_near = box.is_level_with(last) and box.distance(last) < _WIDE_GAP * max(box.height, last.height)
        is_vertical = last.is_above(box) and box.top - last.bottom < box.height and _is_wide(char.text[0])
        if not (runs and (is_near or is_vertical) and char.angle == runs[-1][0].angle):
            runs.append([])
        if runs[-1] and box.height < 0.85 * line.height and box.bottom < line.bottom - 0.25 * line.height:
            char = char._replace(text=superscript(char.text))
        else:
            line = box
        runs[-1].append(char)
        last = box
    return list(map(_joined, runs))


def _is_wide(char: str) -> bool:
    """Whether it is of a script that may be written from top to bottom."""
    return unicodedata.east_asian_width(char) in ("W", "F")


def _joined(run: list[Piece]) -> Piece:
    """Vertical writing counts as turned. PDFium gives a character beyond U+FFFF as two surrogates."""
    text = "".join(char.text for char in run).strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    is_vertical = not run[0].angle and len(run) > 1 and run[0].box.is_above(run[-1].box) and _is_wide(text[-1])
    return Piece(text, Box.around(char.box for char in run), 90 if is_vertical else run[0].angle)
