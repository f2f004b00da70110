"""A table as a run holds it: in columns, and turned into rows only where something needs them."""

import hashlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from treadle.engine.data.tables.arrow import from_rows, normalised, to_arrow, to_rows, with_dates
from treadle.grammars.jsontext import Rows, fingerprint, plain

if TYPE_CHECKING:
    import pyarrow as pa

_PART_ROWS = 2**17
_SAMPLED_ROWS = 2**12
_CACHED = 32
_SERIALS = itertools.count()


class Table(Rows):
    """An Arrow table that reads as a list of rows. It never changes."""

    def __init__(self, arrow: pa.Table, notes: Iterable[str] = (), is_result: bool = False) -> None:
        self.arrow = arrow
        """Its columns. Dates that came as text are still text."""
        self.notes = list(notes)
        """What was left out or changed when it was read from its file."""
        self.is_result = is_result
        """A query gave it, so a single cell, row or column of it can stand for a value."""
        self.serial = next(_SERIALS)

    @classmethod
    def of_arrow(cls, arrow: pa.Table, is_result: bool = False) -> Self:
        return cls(normalised(arrow), is_result=is_result)

    @classmethod
    def of_frame(cls, value: object) -> Table | None:
        """A pandas or Polars frame or an Arrow table as a Table. None for any other value."""
        if isinstance(value, Table):
            return value
        return None if (arrow := to_arrow(value)) is None else cls(arrow)

    @classmethod
    def of_rows(cls, rows: list[Any]) -> Self:
        """A list of objects as a table. Any other items are its one column, `item`."""
        is_objects = any(rows) and all(row is None or isinstance(row, dict) for row in rows)
        return cls(from_rows([row or {} for row in rows] if is_objects else [{"item": row} for row in rows]))

    @property
    def names(self) -> list[str]:
        return list(self.arrow.column_names)

    @property
    def nbytes(self) -> int:
        return int(self.arrow.nbytes)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return to_rows(self.arrow)

    def typed(self, columns: Collection[str] | None = None) -> pa.Table:
        """Its columns with ISO dates as dates: all, or the first and those whose names in lower case are given."""
        kept = [n for n, name in enumerate(self.names) if columns is None or name.lower() in columns]
        return with_dates(self.arrow.select(kept or [0]))

    def __len__(self) -> int:
        return int(self.arrow.num_rows)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return to_rows(self.arrow.slice(range(len(self))[index], 1))[0]
        start, stop, step = index.indices(len(self))
        return to_rows(self.arrow.slice(start, max(stop - start, 0))) if step == 1 else self.rows[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Table):
            return self is other or bool(self.arrow.equals(other.arrow))
        return isinstance(other, list) and len(other) == len(self) and other == self.rows

    def __repr__(self) -> str:
        return f"Table({len(self)} rows: {', '.join(self.names)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.arrow, self.notes, self.is_result)

    @cached_property
    def parts(self) -> list[tuple[str, pa.Buffer]]:
        """Its stored form: compressed Arrow streams of some rows each, with their hashes."""
        return self._by_parts(_packed)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of its content, which does not depend on how that is compressed or cut into chunks."""
        return fingerprint(self._by_parts(_content_hash))

    def _by_parts[T](self, work: Callable[[pa.Table], T]) -> list[T]:
        import pyarrow as pa

        slices = [self.arrow.slice(start, _PART_ROWS) for start in range(0, len(self) or 1, _PART_ROWS)]
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            return list(threads.map(work, slices))

    @classmethod
    def of_parts(cls, parts: Iterable[bytes], is_result: bool) -> Self:
        import pyarrow as pa

        return cls(pa.concat_tables(map(_unpacked, parts)), is_result=is_result)


def part_hash(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _stream(rows: pa.Table, codec: pa.Codec | None = None) -> pa.Buffer:
    import pyarrow as pa

    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
    with pa.ipc.new_stream(sink, rows.schema, options=options) as stream:
        stream.write_table(rows)
    return sink.getvalue()


def _content_hash(rows: pa.Table) -> str:
    """Each column is copied first, since the stream of a slice can hold bytes of the rows beside it."""
    import pyarrow as pa

    columns = [pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)]) for column in rows.columns]
    return part_hash(_stream(pa.table(columns, rows.column_names)))


def _packed(rows: pa.Table) -> tuple[str, pa.Buffer]:
    """A column of text that repeats itself is stored as a dictionary, which is both smaller and quicker to compress."""
    import pyarrow as pa

    for index, (field, column) in enumerate(zip(rows.schema, rows.columns, strict=True)):
        if field.type == pa.string() and len(column[:_SAMPLED_ROWS].unique()) * 2 < _SAMPLED_ROWS <= len(column):
            coded = column.dictionary_encode()
            if len(coded.chunk(0).dictionary) < 2**15:
                coded = coded.cast(pa.dictionary(pa.int16(), field.type))
            rows = rows.set_column(index, field.with_type(coded.type), coded)
    return part_hash(data := _stream(rows, pa.Codec("zstd", 1))), data


def _unpacked(part: bytes) -> pa.Table:
    import pyarrow as pa

    rows = pa.ipc.open_stream(part).read_all()
    for index, field in enumerate(rows.schema):
        if pa.types.is_dictionary(field.type):
            rows = rows.set_column(index, field.with_type(kind := field.type.value_type), rows[index].cast(kind))
    return rows


class TableCache:
    """The tables that one run has made of its lists, so that a list is converted once however often it is queried."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[list[Any], Table]] = {}

    def of(self, value: list[Any] | Table) -> Table:
        if isinstance(value, Table):
            return value
        known = self._made.pop(id(value), None)
        made = self._made[id(value)] = known or (value, Table.of_rows(value))
        for oldest in list(self._made)[:-_CACHED]:
            self._made.pop(oldest, None)
        return made[1]


def as_variable(value: Any) -> Any:
    """A caller's value as a run holds it: a Table for a data frame, and else a copy as JSON. Raises ValueError."""
    return table if (table := Table.of_frame(value)) is not None else plain(value)


def fingerprint_of(value: Any) -> str:
    """A hash of a variable's value, for which a table is not turned into rows."""
    return value.fingerprint if isinstance(value, Table) else fingerprint(value)
