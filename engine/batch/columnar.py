"""A job's output as a Parquet or Arrow file, which is written whole when its rows are finished."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from treadle.engine.batch.columns import AnswerColumns
from treadle.engine.batch.items import BatchItem
from treadle.engine.batch.output import cells_of
from treadle.engine.batch.sources import Source
from treadle.engine.core.items import unused
from treadle.engine.data.table import Table
from treadle.engine.data.writing import write_columnar


def write_results(
    path: Path,
    source: Source,
    columns: AnswerColumns,
    finished: Iterable[tuple[BatchItem, Mapping[str, Any]]],
    publishing: Callable[[Path], None],
) -> None:
    """Writes the input's columns with their types, and then those of the answer."""
    own, added, names = [], [], columns.names(())
    for item, result in finished:
        own.append({} if source.typed else cells_of(item) if item.is_request else item.row.values)
        added.append(dict(zip(names, columns.cells(result), strict=True)))
    table = source.typed().slice(0, len(added)) if source.typed else Table.of_rows(own).typed()
    results = Table.of_rows(added).typed()
    for name in results.column_names if added else ():
        table = table.append_column(unused(name, table.column_names), results[name])
    write_columnar(table, path, publishing)


def file_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
