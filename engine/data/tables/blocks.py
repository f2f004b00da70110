"""A stretch of a table's rows, held as columns of text so that each rule runs on many cells at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treadle.engine.data.lines import Line

Mask = NDArray[np.bool_]


class Cells(NamedTuple):
    """The cells of one column in a block."""

    lines: NDArray[np.int64]
    text: pa.StringArray
    typed: list[Any] | None = None
    """For a workbook: the numbers and truth values that it stores as such, and None for every other cell."""


@dataclass(frozen=True)
class Block:
    lines: NDArray[np.int64]
    columns: list[pa.StringArray]
    """Without spaces around a cell. Empty cells, and all those of a row with a problem, are null."""
    records: dict[int, Line] = field(default_factory=dict)
    """By line, the rows that were read one at a time. Only those can be short, typed or have a problem."""
    is_typed: bool = False

    @classmethod
    def of(cls, lines: Sequence[Line], width: int, is_typed: bool = False) -> Self:
        lines = [_checked(line, width) for line in lines]
        rows = [[None] * width if line.problem else (line.cells + [None] * width)[:width] for line in lines]
        columns = [[row[index] for row in rows] for index in range(width)]
        texts = [pa.array(map(_text, column) if is_typed else column, pa.string()) for column in columns]
        records = {line.number: line for line in lines}
        return cls(np.array(list(records), np.int64), texts, records, is_typed)

    def __len__(self) -> int:
        return len(self.lines)

    def __add__(self, other: Block) -> Block:
        columns = [pa.concat_arrays(pair) for pair in zip(self.columns, other.columns, strict=True)]
        return Block(np.concatenate([self.lines, other.lines]), columns, self.records | other.records, self.is_typed)

    def where(self, mask: Mask) -> Block:
        if mask.all():
            return self
        lines, keep = self.lines[mask], pa.array(mask)
        records = {number: self.records[number] for number in lines.tolist() if number in self.records}
        return Block(lines, [column.filter(keep) for column in self.columns], records, self.is_typed)

    def line(self, position: int) -> Line:
        number = int(self.lines[position])
        return self.records.get(number) or Line(number, [column[position].as_py() for column in self.columns])

    def cells(self, index: int) -> Cells:
        if not self.is_typed:
            return Cells(self.lines, self.columns[index])
        stored = (line.cells[index] if index < len(line.cells) else None for line in self.records.values())
        return Cells(self.lines, self.columns[index], [None if isinstance(cell, str) else cell for cell in stored])

    @property
    def problems(self) -> dict[int, str]:
        return {number: line.problem for number, line in self.records.items() if line.problem}


def _checked(line: Line, width: int) -> Line:
    if any(cell is not None for cell in line.cells[width:]):
        problem = f"line {line.number} has more cells than the header's {width}; is a quote missing?"
        return line._replace(problem=f"{problem} If not, give --header-row or --delimiter")
    return line


def _text(cell: Any) -> str | None:
    return str(cell).upper() if isinstance(cell, bool) else None if cell is None else str(cell)


def as_mask(truths: pa.BooleanArray) -> Mask:
    """Null counts as false."""
    return np.array(truths.fill_null(False).to_numpy(zero_copy_only=False))


def characters(text: pa.StringArray) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The UTF-8 bytes of all cells, one after the other, and the position at which each starts and the last ends."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    return np.frombuffer(data or b"", np.uint8)[: starts[-1]], starts
