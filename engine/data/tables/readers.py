"""Opens a file of any table format. The readers, and Arrow with them, are imported on first use."""

from collections.abc import Callable, Iterator
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from treadle.engine.data.options import ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from treadle.engine.data.tables.blocks import Block

TYPED_SUFFIXES = frozenset({".parquet", ".arrow", ".feather"})
"""The formats that store each column's type."""
SUFFIXES = TYPED_SUFFIXES | {".csv", ".tsv", ".xlsx"}


class Row(NamedTuple):
    line: int
    values: dict[str, Any]
    cells: dict[str, Any]
    """As they are written."""
    problem: str | None = None


class Table(Protocol):
    """A file's table, to be read whole or a row at a time."""

    names: list[str]
    delimiter: str
    notes: list[str]
    """What was left out or changed, without the file's name."""

    def arrow(self) -> pa.Table:
        """All rows. Raises ValueError at the first bad one."""

    def __iter__(self) -> Iterator[Row]:
        """Each row. A bad one carries its problem."""


def _kept(blocks: Iterator[Block]) -> Callable[[], Iterator[Block]]:
    """A function that gives the blocks from the first, as often as it is called. Each block is made only once."""

    def again() -> Iterator[Block]:
        nonlocal blocks
        blocks, own = tee(blocks)
        return own

    return again


def open_table(path: Path, options: ReadOptions, in_memory: bool = False) -> Table:
    """Raises ValueError for what makes the whole table unclear. With `in_memory`, a text is parsed only once."""
    if path.suffix.lower() in TYPED_SUFFIXES:
        from treadle.engine.data.tables.columnar import ColumnarFile

        return ColumnarFile(path)
    if path.suffix.lower() == ".xlsx":
        from treadle.engine.data.tables.sheets import read_sheets
        from treadle.engine.data.tables.workbooks import Workbook

        return Workbook(*read_sheets(path, options.sheet), options)
    from treadle.engine.data.tables.delimited import DelimitedFile
    from treadle.engine.data.tables.delimiters import ONE_COLUMN
    from treadle.engine.data.tables.grids import Grid

    file = DelimitedFile(path, options)
    blocks = _kept(file.blocks()) if in_memory else file.blocks
    return Grid(file.layout, blocks, options, file.delimiter.replace(ONE_COLUMN, ","))
