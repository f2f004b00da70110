"""The rows of a job, from a file or from Python, read one at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from treadle.engine.batch.documents import FILE, Documents
from treadle.engine.data import files
from treadle.engine.data.lines import json_lines, open_text, text_problem
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.table import Table
from treadle.engine.data.tables.arrow import numbered_rows
from treadle.engine.data.tables.readers import TYPED_SUFFIXES, Row, open_table
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line


@dataclass(frozen=True)
class Source:
    """A job's input rows, with what is known about the file that they come from."""

    rows: Callable[[], Iterator[Row]]
    columns: list[str] | None = None
    """The column names of a table, whose rows are data and never requests."""
    delimiter: str = ","
    notes: list[str] = field(default_factory=list)
    """What was left out of the file or changed in it."""
    typed: Callable[[], Any] | None = None
    """Gives all the rows as an Arrow table, where their columns have types of their own."""
    documents: Documents | None = None
    """The files that the rows name, if the rows are those of a folder."""


def from_file(path: Path, options: ReadOptions | None = None, output: Path | None = None) -> Source:
    """The rows of a file or a folder. Its notes are logged. Raises UsageError for what makes all of it unreadable."""
    options, suffix = options or ReadOptions(), path.suffix.lower()
    with files.reading(path):
        if path.is_dir():
            documents = Documents(path, options, output)
            return Source(documents.rows, [FILE], documents=documents)
        if not path.is_file():
            raise ValueError("it is not a file" if path.exists() else "there is no such file")
        if suffix in files.JSON_LINES_SUFFIXES:
            with open_text(path, options.encoding) as file:
                if "\0" in (start := file.read(1000)):
                    raise ValueError(text_problem(1, start, options.encoding))
            return Source(lambda: (_row(*line) for line in json_lines(path, options.encoding)))
        if suffix in files.TABLE_SUFFIXES:
            table = open_table(path, options)
            notes, typed = files.announce(path.name, table.notes), table.arrow if suffix in TYPED_SUFFIXES else None
            return Source(table.__iter__, table.names, table.delimiter, notes, typed)
        if suffix == ".json" and isinstance(listed := files.read_json(path, options.encoding), list):
            return from_python(listed)
    kinds = ", ".join(sorted(files.TABLE_SUFFIXES))
    raise UsageError(f"cannot read {path}: a batch takes .jsonl, {kinds}, a list in .json, or a folder of documents")


def from_python(values: Iterable[Any]) -> Source:
    """The rows of a data frame or an Arrow table, or the objects and texts of any other iterable."""
    if (table := Table.of_frame(values)) is not None:
        return Source(lambda: numbered_rows([table.arrow]), table.names, notes=table.notes, typed=lambda: table.arrow)
    if isinstance(values, Mapping):
        raise UsageError("a batch takes rows, not one dict; put it in a list, or make a data frame of its columns")
    return Source(lambda: (_row(*item) for item in enumerate(values, 1)), notes=files.notes_of(values))


def _row(number: int, value: Any, problem: str | None = None) -> Row:
    if problem:
        return Row(number, {}, {}, problem)
    try:
        value = jsontext.plain({"text": value} if isinstance(value, str) else value)
    except ValueError as error:
        return Row(number, {}, {}, f"line {number} is not JSON data: {one_line(error)}")
    if not isinstance(value, dict):
        return Row(number, {}, {}, f"line {number} is neither an object nor a text")
    return Row(number, value, value)
