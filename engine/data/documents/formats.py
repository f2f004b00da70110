"""Chooses the reader for a document by its suffix."""

from treadle.engine.data.documents.html import read_html
from treadle.engine.data.documents.mail import MailReader
from treadle.engine.data.documents.office.slides import read_slides
from treadle.engine.data.documents.office.word import read_word
from treadle.engine.data.documents.omissions import Omissions

SUFFIXES = frozenset({".docx", ".eml", ".htm", ".html", ".mbox", ".msg", ".pdf", ".pptx"})


def _text(data: bytes, suffix: str, omissions: Omissions, encoding: str | None) -> str:
    match suffix:
        case ".pdf":
            from treadle.engine.data.documents.pdf.pages import read_pdf

            return read_pdf(data, omissions)
        case ".docx":
            return read_word(data, omissions)
        case ".pptx":
            return read_slides(data, omissions)
        case ".html" | ".htm":
            return read_html(data.decode(encoding) if encoding else data, omissions)
        case ".eml":
            return MailReader(omissions, encoding, read, SUFFIXES).mail(data)
        case ".mbox":
            return MailReader(omissions, encoding, read, SUFFIXES).mailbox(data)
        case ".msg":
            raise ValueError("Outlook's .msg format is not read; save the mail as .eml")
    raise ValueError(f"{suffix} is not a format of documents")


def read(data: bytes, suffix: str, omissions: Omissions, encoding: str | None) -> str:
    """A document's text. What it lacks is added to `omissions`. Raises ValueError with the cause."""
    try:
        text = _text(data, suffix.lower(), omissions, encoding)
    except ImportError:
        raise
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not {error.encoding} text; name its encoding with --encoding") from None
    except Exception as error:  # document libraries raise errors of every kind for a damaged file
        if type(error) is ValueError:
            raise
        raise ValueError(f"it is damaged: {error}") from None
    if not text.strip() and not omissions.gaps:
        omissions.gaps.append("it holds no text; if it is a scan, run OCR on it first")
    return text
