"""Reads a document as the text that a reader of its pages would see, and says what was left out."""

from treadle.engine.data.documents.archives import check_unpacked_size
from treadle.engine.data.documents.formats import SUFFIXES, read
from treadle.engine.data.documents.omissions import Omissions

__all__ = ["SUFFIXES", "check_unpacked_size", "read_document"]


def read_document(
    data: bytes, suffix: str, allow_gaps: bool = False, encoding: str | None = None
) -> tuple[str, list[str]]:
    """A document's text, and a sentence on each thing that was left out. Raises ValueError with the cause.

    `encoding` is that of an HTML file, and of the parts of a mail that declare none.
    """
    omissions = Omissions()
    text = read(data, suffix, omissions, encoding)
    if omissions.gaps and not allow_gaps:
        raise ValueError(f"{'; '.join(omissions.gaps)}; or pass --allow-gaps to go on without what cannot be read")
    return text, [f"{clause[0].upper()}{clause[1:]}." for clause in (*omissions.gaps, *omissions.notes)]
