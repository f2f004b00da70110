"""A job's output file, which is only ever extended, or replaced whole."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json, to_json

from treadle.engine.batch import openai
from treadle.engine.batch.columns import AnswerColumns
from treadle.engine.batch.items import BatchItem
from treadle.engine.core.items import unused
from treadle.engine.data.tables.readers import TYPED_SUFFIXES
from treadle.engine.data.writing import cell, csv_line
from treadle.grammars.errors import Conflict, UsageError


def cells_of(item: BatchItem) -> dict[str, Any]:
    """The columns that a row brought. For a request they are its id, its task and its inputs."""
    cells = item.row.cells
    if not item.is_request:
        return cells
    inputs = cells["inputs"] if isinstance(cells.get("inputs"), dict) else {}
    own = {key: value for key, value in cells.items() if key not in ("id", "inputs", "program", "limits", "labels")}
    return {"id": item.id, **own, **{unused(name, [*own, "id"]): value for name, value in inputs.items()}}


def changed(path: Path) -> Conflict:
    return Conflict(f"{path} has been changed since this job wrote it: move it away or choose another name")


class Layout:
    """The format of an output file: its header, and how a row's result is written as a line and read back."""

    def __init__(
        self, path: Path, columns: Sequence[str], delimiter: str, added: AnswerColumns, is_openai: bool = False
    ) -> None:
        if (suffix := path.suffix.lower()) not in (".jsonl", ".ndjson", ".csv", ".tsv", *TYPED_SUFFIXES):
            raise UsageError(f"the output must be a .jsonl, .csv, .tsv, .parquet or .arrow file, not {path}")
        self._delimiter = {".csv": ";" if delimiter == ";" else ",", ".tsv": "\t"}.get(suffix)
        self.is_columnar = suffix in TYPED_SUFFIXES
        """The file has no lines, and is written whole at the end."""
        if is_openai and (self._delimiter or self.is_columnar):
            raise UsageError(f"the output for one of OpenAI's Batch files must be a .jsonl file, not {path}")
        self._columns, self.added, self._is_openai = columns, added, is_openai
        self.header = b""
        if self._delimiter:
            self.header = csv_line([*columns, *added.names(columns)], self._delimiter).encode("utf-8-sig")

    def line(self, item: BatchItem, result: dict[str, Any]) -> bytes:
        if self.is_columnar:
            return b""
        if self._is_openai and (item.is_openai or item.problem):
            return to_json(openai.response(item.number, item.row.values, result)) + b"\n"
        if not self._delimiter:
            return to_json(result) + b"\n"
        cells, added = cells_of(item), self.added.cells(result)
        if self._delimiter == ";":  # where a semicolon parts the cells, a comma marks the decimals
            added = [str(value).replace(".", ",") if isinstance(value, float) else value for value in added]
        return csv_line([*map(cells.get, self._columns), *added], self._delimiter).encode()

    def result(self, header: bytes, line: bytes) -> dict[str, Any]:
        """As much of a row's result as its line shows."""
        if not self._delimiter:
            return dict(from_json(line))
        csv.field_size_limit(max(csv.field_size_limit(), len(line)))
        names, texts = csv.reader([header.decode("utf-8-sig"), line.decode()], delimiter=self._delimiter)
        return self.added.result(names, [text[1:] if cell(text[1:]) == text else text for text in texts])


class OutputFile:
    """A job's output file, opened to go on with it.

    Given all of the job's lines from the first, it checks those that the file has and appends the rest.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO = path.open("a+b")
        self._file.seek(0)
        self._unchecked = os.fstat(self._file.fileno()).st_size

    def write(self, data: bytes) -> None:
        if self._unchecked:
            present = self._file.read(min(len(data), self._unchecked))
            if not data.startswith(present):
                raise changed(self._path)
            data, self._unchecked = data[len(present) :], self._unchecked - len(present)
        if data:
            self._file.write(data)
            self._file.flush()

    def check_end(self) -> None:
        if self._unchecked:
            raise changed(self._path)

    def close(self) -> None:
        try:
            os.fsync(self._file.fileno())
        finally:
            self._file.close()
