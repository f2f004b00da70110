"""Reads a document as the text that a reader of its pages would see."""

import io
import logging
from collections.abc import Iterator
from typing import Any

from treadle.engine.data.documents.archives import check_unpacked_size

__all__ = ["SUFFIXES", "check_unpacked_size", "read_document"]

SUFFIXES = frozenset({".pdf", ".docx"})


def _pdf(data: bytes) -> str:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    pages = [page.extract_text() for page in PdfReader(io.BytesIO(data)).pages]
    if not any(page.strip() for page in pages):
        raise ValueError("it holds no text; if it is a scan, run OCR on it first")
    return "\f".join(pages)


def _docx(data: bytes) -> str:
    import docx
    from docx.oxml.ns import qn

    def paragraphs(node: Any) -> Iterator[str]:
        for child in node:
            if child.tag == qn("w:p"):
                yield "".join(run.text for run in child.xpath(".//w:r[not(ancestor::w:moveFrom)]"))
            elif child.tag == qn("w:tbl"):
                rows = (row.findall(qn("w:tc")) for row in child.findall(qn("w:tr")))
                yield "\n".join(" | ".join(" ".join(paragraphs(cell)) for cell in cells) for cells in rows)
            else:
                yield from paragraphs(child)

    check_unpacked_size(data)
    return "\n\n".join(filter(str.strip, paragraphs(docx.Document(io.BytesIO(data)).element.body)))


def read_document(
    data: bytes, suffix: str, allow_gaps: bool = False, encoding: str | None = None
) -> tuple[str, list[str]]:
    """A document's text, and a sentence on each thing that was left out. Raises ValueError with the cause."""
    try:
        return (_pdf if suffix.lower() == ".pdf" else _docx)(data), []
    except ImportError:
        raise
    except Exception as error:  # document libraries raise errors of every kind for a damaged file
        if type(error) is ValueError:
            raise
        raise ValueError(f"it is damaged: {error}") from None
