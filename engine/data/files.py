"""Reads a file or a folder as the JSON value that a run sees, with notes on what was left out or changed."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treadle.engine.data import documents
from treadle.engine.data.lines import json_lines, open_text, text_problem
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.table import Table
from treadle.engine.data.tables import readers
from treadle.engine.data.tables.arrow import to_rows
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line

if TYPE_CHECKING:
    import pyarrow as pa

MAX_FILE_BYTES = 500_000_000
MAX_TABLE_BYTES = 5_000_000_000
TABLE_SUFFIXES = readers.SUFFIXES
JSON_LINES_SUFFIXES = frozenset({".jsonl", ".ndjson"})
_PACKED_TABLES = readers.TYPED_SUFFIXES | {".xlsx"}
_BINARY = (
    ".7z .avi .bin .bmp .db .doc .dll .epub .exe .gif .gz .heic .ico .jpeg .jpg .mov .mp3 .mp4 .npy .odp .ods .odt "
    ".pkl .png .ppt .pyc .rar .rtf .safetensors .so .sqlite .tar .tif .tiff .wav .webp .xls .xz .zip"
)
_DEFAULTS = ReadOptions()


class _NotedList(list[Any]):
    notes: list[str]


class _NotedText(str):
    notes: list[str]
    file: str


def file_of(value: object) -> str | None:
    """The name of the file that `load` read a text from."""
    return value.file if isinstance(value, _NotedText) else None


def notes_of(value: object) -> list[str]:
    """What was left out or changed when `load` read this value, as sentences that start with the file's name."""
    return list(value.notes) if isinstance(value, _NotedList | _NotedText | Table) else []


def announce(name: str, notes: Iterable[str]) -> list[str]:
    """Makes a reader's notes into sentences about the file of that name, and logs them."""
    sentences = [f"{name}: {note.removesuffix('.')}." for note in notes]
    for sentence in sentences:
        logging.getLogger("treadle").warning("%s", sentence)
    return sentences


def is_binary(path: Path) -> bool:
    """Whether a file's suffix marks it as a kind that cannot be read."""
    return path.suffix.lower() in _BINARY.split()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns any error within the block into a UsageError that names the file."""
    try:
        yield
    except UsageError:
        raise
    except ImportError:
        raise UsageError(f"cannot read {path}: install Treadle with its `documents` extra") from None
    except Exception as error:  # file libraries raise errors of every kind for a damaged file
        cause = error.strerror if isinstance(error, OSError) and error.strerror else one_line(error)
        is_packed = path.suffix.lower() in _PACKED_TABLES | documents.SUFFIXES
        is_damaged = is_packed and type(error) is not ValueError and path.exists()
        raise UsageError(f"cannot read {path}: {'it is damaged or locked: ' * is_damaged}{cause}") from None


@contextmanager
def _reading_whole(path: Path, limit: int = MAX_FILE_BYTES) -> Iterator[None]:
    with reading(path):
        if is_binary(path):
            known = sorted({".json", *JSON_LINES_SUFFIXES, *TABLE_SUFFIXES, *documents.SUFFIXES} - {".msg"})
            raise ValueError(f"use a text file, or one of {', '.join(known)}")
        if path.stat().st_size > limit:
            raise ValueError(f"it is larger than {limit:,} bytes")
        yield


def _text(path: Path, encoding: str | None) -> str:
    with open_text(path, encoding) as file:
        text = file.read()
    if problem := text_problem(1, text, encoding):
        raise ValueError(problem)
    return text


def read_json(path: Path, encoding: str | None = None) -> Any:
    with _reading_whole(path):
        return jsontext.parse(_text(path, encoding))


def _read_json_lines(path: Path, encoding: str | None) -> list[Any]:
    values = []
    with _reading_whole(path):
        for _, value, problem in json_lines(path, encoding):
            if problem:
                raise ValueError(problem)
            values.append(value)
    return values


def _read_table(path: Path, options: ReadOptions) -> tuple[pa.Table, list[str]]:
    with _reading_whole(path, MAX_TABLE_BYTES):
        table = readers.open_table(path, options, in_memory=True)
        return table.arrow(), table.notes


def read_noted_text(path: Path, options: ReadOptions = _DEFAULTS) -> tuple[str, list[str]]:
    """Any readable file as a text, and its reader's notes. A table that is no text file has a row on each line."""
    with _reading_whole(path):
        if (suffix := path.suffix.lower()) in documents.SUFFIXES:
            return documents.read_document(path.read_bytes(), suffix, options.allow_gaps, options.encoding)
        if suffix == ".xlsx":
            from treadle.engine.data.tables.workbooks import workbook_rows

            rows, notes = workbook_rows(path, options)
        elif suffix in readers.TYPED_SUFFIXES:
            rows, notes = to_rows(_read_table(path, options)[0]), []
        else:
            return _text(path, options.encoding), []
        return "\n".join(map(jsontext.dump, rows)), notes


def read_text(path: Path) -> str:
    """Any readable file as a text. Its notes are logged."""
    text, notes = read_noted_text(path)
    announce(path.name, notes)
    return text


def files_in(folder: Path) -> list[Path]:
    """A folder's files at any depth, without hidden ones, office lock files, or links that lead out of it."""
    root, found = folder.resolve(), []

    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX", "__pycache__"))]
        found += [Path(parent, name) for name in names if not name.startswith((".", "~$", "Thumbs.db", "desktop.ini"))]
    return sorted(path for path in found if path.is_file() and path.resolve().is_relative_to(root))


def load(path: str | os.PathLike[str], **options: Any) -> Any:
    """The value of a file or a folder, as `--input` gives it to a run. The options are those of `ReadOptions`.

    What was left out or changed is logged, and `notes_of` gives it for the value. Raises UsageError.
    """
    value, notes = _load(Path(path).expanduser(), ReadOptions.of(options))
    if isinstance(value, str):
        (value := _NotedText(value)).file = Path(path).name
    elif notes:
        value = _NotedList(value)
    else:
        return value
    value.notes = notes
    return value


def _load(path: Path, options: ReadOptions) -> tuple[Any, list[str]]:
    suffix = path.suffix.lower()
    if path.is_dir():
        texts = {file.relative_to(path).as_posix(): read_noted_text(file, options) for file in files_in(path)}
        sentences = [sentence for name, (_, notes) in texts.items() for sentence in announce(name, notes)]
        return [{"name": name, "text": text} for name, (text, _) in texts.items()], sentences
    if suffix == ".json":
        return read_json(path, options.encoding), []
    if suffix in JSON_LINES_SUFFIXES:
        return _read_json_lines(path, options.encoding), []
    if suffix in TABLE_SUFFIXES:
        table, notes = _read_table(path, options)
        return to_rows(table), announce(path.name, notes)
    text, notes = read_noted_text(path, options)
    return text, announce(path.name, notes)


def load_table(path: str | os.PathLike[str], **options: Any) -> Table:
    """A table file in columns, which is far quicker and smaller than the rows that `load` gives. Raises UsageError."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise UsageError(f"cannot read {path} as a table: use one of {', '.join(sorted(TABLE_SUFFIXES))}")
    table, notes = _read_table(path, ReadOptions.of(options))
    return Table(table, announce(path.name, notes))
