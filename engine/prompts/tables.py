"""What the model is shown of a table: its size, its columns and types, and the values of columns that have few."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from treadle.engine.core.previews import is_shown_whole
from treadle.engine.data.passages import document
from treadle.engine.data.table import Table
from treadle.engine.data.tables.arrow import to_rows
from treadle.engine.prompts.leaves import Question
from treadle.engine.prompts.wording import load, say
from treadle.engine.tools.sql.parsing import reserved_words
from treadle.grammars import jsontext
from treadle.grammars.instructions import Example
from treadle.grammars.types import ValueType

_FEW_VALUES, _SAMPLES, _VALUE_CHARS = 12, 2, 40
_SAMPLED_ROWS, _SAMPLED_PROSE = 2000, 100
_SMALL_ROWS, _SMALL_CHARS = 30, 8000
_PROSE_WORDS = 5
_UNSPACED = re.compile("[\u3040-\u9fff]")
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")
_TYPES = {
    "string": "TEXT",
    "map": "MAP",
    "int": "BIGINT",
    "uint": "BIGINT",
    "double": "DOUBLE",
    "bool": "BOOLEAN",
    "date": "DATE",
    "time": "TIME",
}
_TYPES |= {"timestamp": "TIMESTAMP", "decimal": "DECIMAL", "list": "LIST", "struct": "STRUCT", "duration": "INTERVAL"}


def is_table(value: Any) -> bool:
    """Whether the model is offered queries over a value: a Table, or a list of objects that are not documents."""
    if isinstance(value, list) and value:
        return all(isinstance(row, dict) and row for row in value[:_SAMPLED_ROWS]) and not document(value[0])
    return isinstance(value, Table)


def sql_name(name: str) -> str:
    """A column's name as the model writes it in a query."""
    is_plain = _PLAIN_NAME.fullmatch(name) and name.lower() not in reserved_words()
    return name if is_plain else f"`{' '.join(name.replace('`', '``').splitlines())}`"


def text_columns(table: Table) -> list[str]:
    """The columns that hold text, which `ask` and `label` can read."""
    start = Table(table.arrow.slice(0, _SAMPLED_ROWS)).typed()
    return [field.name for field in start.schema if _sql_type(field.type) == "TEXT"]


def prose_columns(table: Table) -> list[str]:
    """The columns of text whose cells are sentences rather than names."""
    cells = {name: table.arrow[name][:_SAMPLED_PROSE].drop_null().to_pylist() for name in text_columns(table)}
    return [name for name, texts in cells.items() if texts and _words(texts) >= _PROSE_WORDS * len(texts)]


def _words(texts: list[Any]) -> float:
    """A word of Chinese or Japanese is counted as two characters."""
    joined = " ".join(map(str, texts))
    return len(joined.split()) + len(_UNSPACED.findall(joined)) / 2


@cache
def search_question() -> Question:
    """Asks of a task whether it looks for `words` or for a `meaning`."""
    data = load("searches")
    examples = [Example(input=task, answer=label) for task, label in data["examples"].items()]
    return Question(data["task"], ValueType.of(list(data["labels"])), False, data["labels"], examples)


def foreign_keys(table: Table, others: Mapping[str, Table]) -> dict[str, str]:
    """A note for each column that is named after another table's key, and whose first values are all found there."""
    import pyarrow.compute as pc

    notes = {}
    for other, target in others.items():
        key = target.names[0] if target.names else ""
        ending = (f"{other.rstrip('s')}_id" if key.lower() == "id" else key).lower()
        for name in (name for name in table.names if target is not table and name.lower().endswith(ending)):
            cells, keys = table.arrow[name][:_SAMPLED_ROWS].drop_null(), target.arrow[key]
            if cells.type == keys.type and _sql_type(keys.type) in ("TEXT", "BIGINT"):
                is_unique = len(keys[:_SAMPLED_ROWS].unique()) == len(keys[:_SAMPLED_ROWS])
                if is_unique and len(keys.filter(pc.is_in(keys, cells.unique()))) == len(cells.unique()) > 0:
                    notes[name] = say("joins", table=sql_name(other), column=sql_name(key))
    return notes


def schema_text(table: Table, values: bool = True, others: Mapping[str, Table] | None = None) -> str:
    """A table's size, and a line for each column. Without `values`, the lines have only names, types and joins."""
    arrow, joins = table.typed(), foreign_keys(table, others or {})
    lines = [
        f"  {sql_name(name)} {_sql_type(column.type)}{_values(column) if values else ''}{joins.get(name, '')}"
        for name, column in zip(arrow.column_names, arrow.columns, strict=True)
    ]
    return say("table", count=len(table), columns="\n".join(lines))


def is_small(table: Table) -> bool:
    """Whether all the rows can be shown. Shown sentences, a model would judge by eye what it should have read."""
    return len(table) <= _SMALL_ROWS and is_shown_whole(table, _SMALL_CHARS) and not prose_columns(table)


def rows_text(name: str, table: Table) -> str:
    cells = (("" if cell is None else jsontext.unquoted(cell) for cell in row.values()) for row in table)
    header, *rows = (" | ".join(" ".join(cell.split()) for cell in line) for line in (table.names, *cells))
    return say("whole_table", name=name, header=header, rows="\n".join(rows))


def _sql_type(kind: Any) -> str:
    return _TYPES.get(re.split(r"[^a-z]", str(kind).removeprefix("large_"))[0], "BLOB")


def _values(column: Any) -> str:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind, nulls = _sql_type(column.type), say("nulls") if column.null_count else ""
    if kind in ("LIST", "STRUCT", "MAP", "BLOB", "INTERVAL") or column.null_count == len(column):
        return nulls
    distinct = column.slice(0, _SAMPLED_ROWS).drop_null().unique()
    if len(distinct) <= _FEW_VALUES:
        distinct = column.drop_null().unique()
    if kind not in ("TEXT", "BOOLEAN") and len(distinct) > _SAMPLES:
        ends = pc.min_max(column)
        low, high = _spelled(pa.array([ends["min"], ends["max"]], column.type))
        return say("range", low=low, high=high) + nulls
    shown = _spelled(distinct[: _FEW_VALUES + 1])
    is_all = len(shown) <= _FEW_VALUES and not any(text.endswith("...'") for text in shown)
    return say("values" if is_all else "samples", values=", ".join(shown if is_all else shown[:_SAMPLES])) + nulls


def _spelled(cells: Any) -> list[str]:
    """Cells as SQL writes them, each on one line and cut short."""
    import pyarrow as pa

    spelled = []
    for row in to_rows(pa.table({"cell": cells})):
        if isinstance(cell := row["cell"], str):
            text = jsontext.dump(cell[:_VALUE_CHARS])[1:-1].replace('\\"', '"').replace("'", "''")
            spelled.append(f"'{text}{'...' * (len(cell) > _VALUE_CHARS)}'")
        else:
            spelled.append(jsontext.dump(cell))
    return spelled
