"""Measures the pictures and drawings of a PDF page, to tell a scan from a page that only has little text."""

import pypdfium2 as pdfium
from pypdfium2 import raw

from treadle.engine.data.documents.layout import Box
from treadle.engine.data.documents.pdf.characters import Piece, box_of

_MARGIN = 0.1
"""The share of each side of a page in which stamps, headers and page numbers stand."""
_STAMP_CHARS = 100
"""Less text than this within the margins may be only a stamp."""
_PICTURE, _HALF_PAGE = 0.02, 0.5
"""The shares of a page from which images are more than a logo, and from which they may be a scan under a stamp."""
_WORD_SEGMENTS, _PARAGRAPH_SEGMENTS = 50, 2000
"""About how many strokes the outlines of a word and of a paragraph have."""
_RECTANGLE_SEGMENTS, _LETTER_POINTS = 5, 30


def _bounds(item: pdfium.PdfObject) -> Box:
    bounds = item.get_bounds()
    while (item := item.container) is not None:
        bounds = item.get_matrix().on_rect(*bounds)
    return box_of(*bounds)


def _shared_area(one: Box, other: Box) -> float:
    return max(-one.distance(other), 0) * max(min(one.bottom, other.bottom) - max(one.top, other.top), 0)


class Graphics:
    """What a page shows other than text. Rules, frames and backgrounds of one colour do not count."""

    def __init__(self, page: pdfium.PdfPage) -> None:
        paper = box_of(*page.get_bbox())
        across, down = _MARGIN * paper.width, _MARGIN * paper.height
        self.body = Box(paper.left + across, paper.top + down, paper.right - across, paper.bottom - down)
        self.image_share = 0.0
        self.segments = 0
        self.has_ocr = False
        for item in page.get_objects():
            if item.type == raw.FPDF_PAGEOBJ_IMAGE:
                self.image_share += _shared_area(_bounds(item), paper) / (paper.width * paper.height)
            elif item.type == raw.FPDF_PAGEOBJ_PATH:
                count, box = raw.FPDFPath_CountSegments(item), _bounds(item)
                if count > _RECTANGLE_SEGMENTS or max(box.width, box.height) < _LETTER_POINTS:
                    self.segments += count
            elif item.type == raw.FPDF_PAGEOBJ_TEXT:
                self.has_ocr |= raw.FPDFTextObj_GetTextRenderMode(item) == raw.FPDF_TEXTRENDERMODE_INVISIBLE

    @property
    def has_pictures(self) -> bool:
        return self.image_share >= _PICTURE or self.segments >= _PARAGRAPH_SEGMENTS

    def stand_for_text(self, pieces: list[Piece]) -> bool:
        """Whether the page's content is in its graphics, and the text that it has is at most a stamp on them."""
        if not pieces:
            return self.image_share > 0 or self.segments > 0
        chars = sum(len(piece.text) for piece in pieces if _shared_area(piece.box, self.body))
        if self.has_ocr or chars >= _STAMP_CHARS:
            return False
        if chars:
            return self.image_share >= _HALF_PAGE or self.segments >= _PARAGRAPH_SEGMENTS
        return self.image_share >= _PICTURE or self.segments >= _WORD_SEGMENTS
