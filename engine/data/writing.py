"""Writes tables to files. In CSV, no cell is one that a spreadsheet would run."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treadle.engine.data.table import Table
from treadle.engine.data.tables.readers import TYPED_SUFFIXES
from treadle.grammars import jsontext

if TYPE_CHECKING:
    import pyarrow as pa

TABLE_OUTPUTS = (".csv", ".jsonl", *sorted(TYPED_SUFFIXES))
_PLAIN_NUMBER = re.compile(r"[-+]\d[\d.,]*")


def cell(value: Any) -> str:
    """A value as a cell's text. An apostrophe goes before a text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return "" if value is None else jsontext.dump(value)
    is_formula = value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and not _PLAIN_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def csv_line(values: Iterable[Any], delimiter: str = ",") -> str:
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(map(cell, values))
    return line.getvalue()


def draft_of(path: Path) -> Path:
    """Where a file is written until it is whole."""
    return path.with_name(f".{path.name}.part")


def write_columnar(table: pa.Table, path: Path, publishing: Callable[[Path], None] | None = None) -> None:
    """Writes a Parquet or an Arrow file. It is a draft, which `publishing` is shown, until it is whole."""
    from pyarrow import feather, parquet

    draft = draft_of(path)
    try:
        draft.touch(path.stat().st_mode if path.exists() else 0o666)
        (parquet.write_table if path.suffix.lower() == ".parquet" else feather.write_feather)(table, str(draft))
        if publishing:
            publishing(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_rows(rows: Table | list[dict[str, Any]], path: Path) -> None:
    """Writes a new file of one of the TABLE_OUTPUTS. Raises OSError if it exists."""
    suffix = path.suffix.lower()
    with path.open("x", encoding="utf-8-sig" if suffix == ".csv" else "utf-8", newline="") as file:
        if suffix == ".csv":
            names = rows.names if isinstance(rows, Table) else list(dict.fromkeys(key for row in rows for key in row))
            file.writelines(map(csv_line, [names, *(map(row.get, names) for row in rows)]))
        elif suffix == ".jsonl":
            file.writelines(f"{jsontext.dump(row)}\n" for row in rows)
    if suffix in TYPED_SUFFIXES:
        write_columnar((rows if isinstance(rows, Table) else Table.of_rows(rows)).typed(), path)
