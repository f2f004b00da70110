"""The rows of a job, from a file or from Python, read one at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from treadle.engine.data import files, tables
from treadle.engine.data.tables import Row
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line


@dataclass(frozen=True)
class Source:
    rows: Callable[[], Iterator[Row]]
    columns: list[str] | None = None
    """Set for a table, whose rows are data and never requests."""
    delimiter: str = ","


def from_file(path: Path) -> Source:
    def opened() -> TextIO:
        return path.open(encoding="utf-8-sig", errors="surrogateescape")

    with files.reading(path):
        if not path.is_file():
            raise ValueError("it is not a file" if path.exists() else "there is no such file")
        match path.suffix.lower():
            case ".jsonl" | ".ndjson":
                with opened() as file:
                    if "\0" in file.read(1000):
                        raise ValueError("it is binary, or text that is not UTF-8")
                return Source(lambda: _json_lines(opened))
            case ".csv" | ".tsv" as suffix:
                table = tables.delimited(opened, "\t" if suffix == ".tsv" else None)
                return Source(table.__iter__, table.names, table.delimiter)
            case ".xlsx":
                book = files.read_workbook(path)
                return Source(book.__iter__, book.names)
            case ".json" if isinstance(listed := files.read_json(path), list):
                return from_python(listed)
    raise UsageError(f"cannot read {path}: a batch takes .jsonl, .csv, .tsv, .xlsx, or a list in .json")


def _json_lines(opened: Callable[[], TextIO]) -> Iterator[Row]:
    with opened() as file:
        for number, line in enumerate(file, 1):
            if problem := tables.text_problem(number, line):
                yield Row(number, {}, {}, problem)
            elif line.strip():
                try:
                    yield _row(number, jsontext.plain(jsontext.parse(line)))
                except ValueError as error:
                    yield Row(number, {}, {}, f"line {number} is not JSON: {getattr(error, 'msg', one_line(error))}")


def _row(number: int, value: Any) -> Row:
    value = {"text": value} if isinstance(value, str) else value
    if not isinstance(value, dict):
        return Row(number, {}, {}, f"line {number} is neither an object nor a text")
    return Row(number, value, value)


def from_python(values: Iterable[Mapping[str, Any] | str]) -> Source:
    def rows() -> Iterator[Row]:
        for number, value in enumerate(values, 1):
            try:
                yield _row(number, jsontext.plain(value))
            except ValueError as error:
                yield Row(number, {}, {}, f"line {number} is not JSON data: {one_line(error)}")

    return Source(rows)
