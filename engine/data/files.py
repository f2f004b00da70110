"""Reads a file or a folder as the JSON value that a run sees."""

import io
import logging
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from treadle.engine.data import tables
from treadle.engine.data.workbooks import Workbook
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line

MAX_FILE_BYTES = 500_000_000
_BINARY = (
    ".7z .avi .bin .bmp .db .doc .dll .epub .exe .gif .gz .heic .ico .jpeg .jpg .mov .mp3 .mp4 .npy .odp .ods .odt "
    ".parquet .pkl .png .ppt .pptx .pyc .rar .rtf .safetensors .so .sqlite .tar .tif .tiff .wav .webp .xls .xz .zip"
)


def _text(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise ValueError("it is binary, or text that is not UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _json(data: bytes) -> Any:
    return jsontext.parse(_text(data))


def _json_lines(data: bytes) -> list[Any]:
    rows = []
    for number, line in enumerate(_text(data).split("\n"), 1):
        try:
            if line.strip():
                rows.append(jsontext.parse(line))
        except ValueError as error:
            raise ValueError(f"line {number} is not JSON: {getattr(error, 'msg', error)}") from None
    return rows


def _delimited(data: bytes, delimiter: str | None = None) -> list[dict[str, Any]]:
    return tables.whole(tables.delimited(partial(io.StringIO, _text(data)), delimiter))


def _unpacked(data: bytes) -> io.BytesIO:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > 2 * MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to more than {2 * MAX_FILE_BYTES:,} bytes")
    return io.BytesIO(data)


def _pdf(data: bytes) -> str:
    """Pages are parted by form feeds, so that a source can name its page."""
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
        """In reading order, through tables, content controls and tracked insertions."""
        for child in node:
            if child.tag == qn("w:p"):
                yield "".join(run.text for run in child.xpath(".//w:r[not(ancestor::w:moveFrom)]"))
            elif child.tag == qn("w:tbl"):
                rows = (row.findall(qn("w:tc")) for row in child.findall(qn("w:tr")))
                yield "\n".join(" | ".join(" ".join(paragraphs(cell)) for cell in cells) for cells in rows)
            else:
                yield from paragraphs(child)

    return "\n\n".join(filter(str.strip, paragraphs(docx.Document(_unpacked(data)).element.body)))


_READERS: dict[str, Callable[[bytes], Any]] = {
    ".json": _json,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".csv": lambda data: _delimited(data),
    ".tsv": lambda data: _delimited(data, "\t"),
    ".xlsx": lambda data: tables.whole(Workbook(_unpacked(data))),
    ".pdf": _pdf,
    ".docx": _docx,
}


def is_binary(path: Path) -> bool:
    return path.suffix.lower() in _BINARY.split()


def _read(path: Path, reader: Callable[[bytes], Any]) -> Any:
    if is_binary(path):
        raise UsageError(f"cannot read {path}: use a text file, or one of {', '.join(_READERS)}")
    with reading(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        return reader(path.read_bytes())


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong within becomes a UsageError that names the file."""
    try:
        yield
    except UsageError:
        raise
    except ImportError:
        raise UsageError(f"cannot read {path}: install Treadle with its `documents` extra") from None
    except Exception as error:  # document libraries raise errors of every kind for a damaged file
        cause = error.strerror if isinstance(error, OSError) and error.strerror else one_line(error)
        damaged = "" if type(error) is ValueError or path.suffix.lower() not in (".pdf", ".docx", ".xlsx") else _DAMAGED
        raise UsageError(f"cannot read {path}: {damaged if path.exists() else ''}{cause}") from None


_DAMAGED = "it is damaged or locked: "


def read_json(path: Path) -> Any:
    return _read(path, _json)


def read_workbook(path: Path) -> Workbook:
    book: Workbook = _read(path, lambda data: Workbook(_unpacked(data)))
    return book


def read_text(path: Path) -> str:
    """Any readable file as a text, a spreadsheet as a row on each line."""
    suffix = path.suffix.lower()
    value = _read(path, _READERS[suffix] if suffix in (".pdf", ".docx", ".xlsx") else _text)
    return value if isinstance(value, str) else "\n".join(map(jsontext.dump, value))


def files_in(folder: Path) -> list[Path]:
    """Its files at any depth, without hidden ones, office lock files, or links that lead out of it."""
    root, found = folder.resolve(), []

    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX", "__pycache__"))]
        found += [Path(parent, name) for name in names if not name.startswith((".", "~$", "Thumbs.db", "desktop.ini"))]
    return sorted(path for path in found if path.is_file() and path.resolve().is_relative_to(root))


def load(path: str | os.PathLike[str]) -> Any:
    """The value of a file or a folder, as `--input` gives it to a run. Raises UsageError."""
    path = Path(path).expanduser()
    if path.is_dir():
        return [{"name": file.relative_to(path).as_posix(), "text": read_text(file)} for file in files_in(path)]
    return _read(path, _READERS.get(path.suffix.lower(), _text))
