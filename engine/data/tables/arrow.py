"""Converts between Arrow tables, data frames and rows of JSON values. Arrow is imported on first use."""

import base64
import datetime
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, count, repeat
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from treadle.engine.data.tables.readers import Row
from treadle.grammars import jsontext

if TYPE_CHECKING:
    import pyarrow as pa

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def to_arrow(value: object) -> pa.Table | None:
    """A pandas or Polars frame or any Arrow table as an Arrow table in which NaN is null. None for anything else."""
    kind = type(value)
    if not (hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")):
        return None
    if not any(hasattr(kind, name) for name in ("columns", "schema")):  # a single column
        return None
    import pyarrow as pa

    return normalised(_from_pandas(value) if hasattr(kind, "reset_index") else pa.table(value))


def _from_pandas(frame: Any) -> pa.Table:
    """An index becomes columns, unless it is nameless and only numbers the rows."""
    import pyarrow as pa

    if any(name is not None for name in frame.index.names) or (len(frame) and frame.index.dtype.kind not in "iu"):
        is_copy = all(
            name in frame.columns and frame[name].equals(frame.index.to_series()) for name in frame.index.names
        )
        frame = frame.reset_index(drop=is_copy, allow_duplicates=True)
    names, arrays = [], []
    for name, column in frame.items():
        names.append(" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name))
        try:
            array = pa.array(column, from_pandas=True)
            is_readable = "pandas." not in str(array.type)  # periods and intervals, which are stored as numbers
        except pa.ArrowException, OverflowError:  # values of several types
            is_readable = False
        if not is_readable:
            array = pa.array([str(cell) for cell in column], pa.string(), mask=column.isna().to_numpy())
        arrays.append(array)
    return pa.table(arrays, names)


def from_rows(rows: list[dict[str, Any]]) -> pa.Table:
    """Rows of JSON values as a table. A column whose values have no common type holds their text."""
    import pyarrow as pa

    names, arrays = list(dict.fromkeys(chain.from_iterable(rows))) or ["item"], []
    for name in names:
        cells = [row.get(name) for row in rows]
        try:
            array = pa.array(cells)
            is_typed = not pa.types.is_null(array.type) and "struct<>" not in str(array.type)
            is_typed &= array.type != pa.float64() or not any(isinstance(cell, bool) for cell in cells)
        except pa.ArrowException, OverflowError:
            is_typed = False
        if not is_typed:
            array = pa.array(
                [cell if isinstance(cell, str | None) else jsontext.dump(cell) for cell in cells], pa.string()
            )
        arrays.append(array)
    return pa.table(arrays, names)


def normalised(table: pa.Table) -> pa.Table:
    """The table with distinct column names, null for NaN, and one type for each kind of value."""
    import pyarrow as pa

    return pa.table(list(map(_normalised, table.columns)), _distinct(table.column_names))


def _normalised(column: pa.ChunkedArray) -> pa.ChunkedArray:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type
    if pa.types.is_dictionary(kind):
        chunks = [_normalised(pa.chunked_array([c.dictionary])).take(c.indices) for c in column.chunks]
        empty = _normalised(pa.chunked_array([], kind.value_type))
        return pa.chunked_array([part for chunk in chunks for part in chunk.chunks], empty.type)
    if pa.types.is_floating(kind):
        # By way of its shortest text, a 32-bit 0.1 stays 0.1.
        column = column if kind == pa.float64() else column.cast(pa.string()).cast(pa.float64())
        return pc.if_else(nan, None, column) if pc.any(nan := pc.is_nan(column)).as_py() else column
    with suppress(pa.ArrowInvalid):  # too large for the usual type
        if pa.types.is_integer(kind):
            return column.cast(pa.int64())
        if pa.types.is_string_view(kind) or pa.types.is_large_string(kind):
            column = column.cast(pa.large_string())
            return column.cast(pa.string())
    return column.cast(pa.date32()) if pa.types.is_date64(kind) else column


def _distinct(names: list[str]) -> list[str]:
    """A name that occurs again gets a number, as in `id` and `id_2`."""
    result: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in count(2))
        result.append(next(n for n in numbered if n not in names + result) if name in result else name)
    return result


def with_dates(table: pa.Table) -> pa.Table:
    """The table with dates or timestamps for each column of text that is wholly ISO dates or times."""
    import pyarrow as pa

    kinds = [pa.date32(), *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))]
    for index, column in enumerate(table.columns):
        if column.type != pa.string() or column.null_count == len(column):
            continue
        first = next(filter(len, (chunk.drop_null() for chunk in column.chunks)))[:100]
        for kind in kinds if all(map(_ISO_DATE.fullmatch, first.to_pylist())) else ():
            with suppress(pa.ArrowInvalid):
                first.cast(kind)  # a cast that fails is slow, so a few cells try it first
                table = table.set_column(index, table.column_names[index], column.cast(kind))
                break
    return table


def to_rows(table: pa.Table) -> list[dict[str, Any]]:
    """Its rows as JSON values. Dates and times are ISO text, and a decimal is a number where that is exact."""
    table = normalised(table)
    columns = map(_json_values, table.columns)
    return list(map(dict, map(zip, repeat(table.column_names), zip(*columns, strict=True))))


def numbered_rows(tables: Iterable[pa.Table]) -> Iterator[Row]:
    """The rows of a table that comes in parts, converted a few at a time."""
    parts = (to_rows(table.slice(start, 1000)) for table in tables for start in range(0, len(table), 1000))
    for number, values in enumerate((row for part in parts for row in part), 1):
        yield Row(number, values, values)


def _json_values(column: pa.ChunkedArray) -> list[Any]:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type
    if pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind):
        column = pc.replace_substring(column.cast(pa.string()), " ", "T")
        if not pa.types.is_date(kind):
            column = pc.replace_substring_regex(column, r"\.0+($|[-+Z])", r"\1")
        if getattr(kind, "tz", None):
            column = pc.replace_substring_regex(column, r"([-+]\d\d)(\d\d)$", r"\1:\2")
    is_plain = column.type in (pa.string(), pa.int64(), pa.bool_())
    if is_plain or (kind == pa.float64() and not pc.any(pc.is_inf(column)).as_py()):
        return list(column.to_pylist())
    return list(map(_json_value, column.to_pylist(maps_as_pydicts="strict")))


def _json_value(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None if math.isnan(value) else str(Decimal(value))
        case Decimal() if value == int(value):
            return int(value)
        case Decimal():
            return float(value) if Decimal(repr(float(value))) == value else f"{value:f}"
        case dict():
            return {str(_json_value(key)): _json_value(item) for key, item in value.items()}
        case list():
            return list(map(_json_value, value))
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return to_jsonable_python(value, fallback=str)
