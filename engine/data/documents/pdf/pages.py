"""Reads a PDF file, with a form feed between its pages."""

import threading
from collections import defaultdict
from contextlib import closing

import pypdfium2 as pdfium
from pypdfium2 import raw

from treadle.engine.data.documents.omissions import PICTURES, UNKNOWN, Omissions, numbered
from treadle.engine.data.documents.pdf.annotations import take_annotations
from treadle.engine.data.documents.pdf.characters import read_pieces
from treadle.engine.data.documents.pdf.graphics import Graphics
from treadle.engine.data.documents.pdf.lines import page_text

_PDFIUM = threading.Lock()
"""PDFium may be called by only one thread at a time, even for different files."""
_GARBLED = 0.2
"""The share of unreadable characters from which a page counts as unreadable."""


def read_pdf(data: bytes, omissions: Omissions) -> str:
    gaps: defaultdict[str, list[int]] = defaultdict(list)
    notes: defaultdict[str, list[int]] = defaultdict(list)
    pages = []
    with _PDFIUM, closing(_open(data)) as document:
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            raise ValueError("it is an XFA form, whose pages only Adobe Reader shows; print it to a new PDF file there")
        for index in range(document.count_attachments()):
            omissions.note(f"the attachment {document.get_attachment(index).get_name()} was not read")
        for index in range(len(document)):
            own = Omissions()
            pages.append(_page(document, index, own))
            for clauses, found in ((own.gaps, gaps), (own.notes, notes)):
                for clause in clauses:
                    found[clause].append(index + 1)
    omissions.gaps += [clause.format(numbered("page", numbers)) for clause, numbers in gaps.items()]
    omissions.notes += [f"{clause} ({numbered('page', numbers)})" for clause, numbers in notes.items()]
    return "\f".join(pages)


def _open(data: bytes) -> pdfium.PdfDocument:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ValueError("it is encrypted; save a copy without the password") from None
        raise
    document.init_forms()
    return document


def _page(document: pdfium.PdfDocument, index: int, omissions: Omissions) -> str:
    with closing(document[index]) as page:
        annotations = take_annotations(page, omissions)
        if raw.FPDFPage_GetAnnotCount(page):
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)  # stamps become content when the page is next loaded
    with closing(document[index]) as page:
        pieces = read_pieces(page, omissions)
        graphics = Graphics(page)
    text = "".join(piece.text for piece in pieces).replace(" ", "")
    if text.count(UNKNOWN) > _GARBLED * len(text):
        omissions.gaps.append("the fonts on {} do not say which letters they show; run OCR on the file first")
        return page_text([], annotations)
    if UNKNOWN in text:
        omissions.note(f"characters that could not be read are written as {UNKNOWN}")
    if graphics.stand_for_text(pieces):
        omissions.gaps.append("there is no text layer on {}; if it is a scan, run OCR on the file first")
    elif graphics.has_pictures:
        omissions.note(PICTURES)
    return page_text(pieces, annotations)
