"""Tables in a plain DuckDB, for gold queries and the text-to-SQL baseline. It uses nothing of Treadle's."""

import re
import tempfile
import threading
from decimal import Decimal
from typing import Any, Self

import duckdb

from lib.tables.question import Rows, Tables, write_files

MAX_ROWS = 10_000
_FEW_VALUES, _FEW_CHARS, _SAMPLE_CHARS = 12, 300, 60
_READ = """read_csv(?, header = true, skip = 0, delim = ',', quote = '"', escape = '"', sample_size = -1)"""


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _plain(cell: Any) -> Any:
    if isinstance(cell, list | tuple):
        return [_plain(inner) for inner in cell]
    if isinstance(cell, dict):
        return {str(key): _plain(inner) for key, inner in cell.items()}
    if isinstance(cell, Decimal):
        return float(cell)
    return cell if cell is None or isinstance(cell, int | float | str) else str(cell)


def _literal(value: Any) -> str:
    return "'" + " ".join(value.replace("'", "''").split("\n")) + "'" if isinstance(value, str) else str(value)


class Database:
    """Once its tables are loaded, it reaches no file, network or setting."""

    def __init__(self, tables: Tables) -> None:
        self._names = list(tables)
        self._connection = duckdb.connect(config={"threads": 1, "memory_limit": "1GB", "temp_directory": ""})
        with tempfile.TemporaryDirectory() as folder:
            for name, file in write_files(tables, folder).items():
                self._connection.execute(f"CREATE TABLE {_quoted(name)} AS FROM {_READ}", [str(file)])
        self._connection.execute("SET enable_external_access = false; SET lock_configuration = true")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._connection.close()

    def rows(self, sql: str, seconds: float = 10) -> Rows:
        """The result as JSON values. Raises duckdb.Error."""
        (timer := threading.Timer(seconds, self._connection.interrupt)).start()
        try:
            result = self._connection.execute(sql)
            return _plain(result.fetchmany(MAX_ROWS)) if result else []
        finally:
            timer.cancel()

    def describe(self) -> str:
        """Each table as CREATE TABLE, with its row count and each column's few values or two samples."""
        parts = []
        for table in self._names:
            [[count]] = self.rows(f"SELECT count(*) FROM {_quoted(table)}")
            lines = [f"CREATE TABLE {table} ( -- {count} rows"]
            for column, kind, *_ in self.rows(f"DESCRIBE {_quoted(table)}"):
                lines.append(f"{self._spelled(column)} {kind}, -- {self._values(table, column, kind)}")
            parts.append("\n".join([*lines, ");"]))
        return "\n".join(parts)

    def _spelled(self, column: str) -> str:
        """The name as a query must have it: in quotes, unless it is a word that DuckDB does not reserve."""
        reserved = "FROM duckdb_keywords() WHERE keyword_category <> 'unreserved' AND keyword_name = "
        is_plain = re.fullmatch(r"[^\W\d]\w*", column) and not self.rows(f"{reserved}'{column.lower()}'")
        return column if is_plain else _quoted(column)

    def _values(self, table: str, column: str, kind: str) -> str:
        distinct = self.rows(f"SELECT {_quoted(column)} FROM {_quoted(table)} GROUP BY 1 ORDER BY min(rowid)")
        values = [value for [value] in distinct if value is not None]
        nulls = ["NULL"] * (len(values) < len(distinct))
        every = ", ".join([*map(_literal, values), *nulls])
        if kind == "VARCHAR" and len(values) <= _FEW_VALUES and len(every) <= _FEW_CHARS:
            return every
        samples = [_literal(value[:_SAMPLE_CHARS] if isinstance(value, str) else value) for value in values[:2]]
        return f"e.g. {', '.join([*samples, *nulls])}"
