"""A grid of cells as a table: which lines are its rows, what its columns are called, and what they hold.

The blocks are gone through once to learn all this and again to give the rows, so a table need not fit in memory.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treadle.engine.data.lines import Line, Tally, quoted
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.tables.blocks import Block, Mask, as_mask, characters
from treadle.engine.data.tables.columns import Column
from treadle.engine.data.tables.decimals import choose_marks
from treadle.engine.data.tables.footers import footer
from treadle.engine.data.tables.layout import Layout
from treadle.engine.data.tables.readers import Row
from treadle.engine.data.tables.totals import Totals, called_totals

_TAIL = 30
"""How many of the last lines can be notes."""


class Grid:
    """Raises ValueError for what makes the whole table unclear. A bad row only carries its problem."""

    def __init__(
        self, layout: Layout, blocks: Callable[[], Iterable[Block]], options: ReadOptions, delimiter: str | None = None
    ) -> None:
        self.delimiter = delimiter or ","
        self.notes = list(layout.notes)
        self.count = 0
        self._layout, self._blocks, self._is_comma_separated = layout, blocks, delimiter == ","
        self._left_out: list[int] = []
        self._short, self._swallowing = Tally(), Tally()
        titles = enumerate(layout.titles)
        self.columns = {n: Column(title or f"column{n + 1}", options.decimal) for n, title in titles}
        """By their place in the grid."""
        if self._learn(set_totals_aside=options.totals != "keep"):
            self._judge_totals(options.totals)
        self.columns = {n: column for n, column in self.columns.items() if layout.titles[n] or column.is_filled}
        self.names = [column.name for column in self.columns.values()]
        if twice := next((name for name in self.names if self.names.count(name) > 1), None):
            line = layout.header and layout.header.number
            raise ValueError(f"line {line} names the column {twice!r} twice; rename one, or give --header-row")
        notes, refusals = choose_marks(list(self.columns.values()), self._is_comma_separated)
        if refusals:
            raise ValueError(refusals[0])
        if self._short.count:
            notes.append(f"cells are missing at the end of {self._short}, and are null")
        if self._swallowing.count:
            notes.append(
                f"a quoted cell on {self._swallowing} goes on over lines that look like rows; is a quote stray?"
            )
        self.notes += notes + [note for column in self.columns.values() for note in column.notes]

    def _body(self, repeated: Tally | None = None) -> Iterator[Block]:
        """The blocks without the lines that are no rows, as far as those are known."""
        for block in self._blocks():
            headers = self._repeated_headers(block)
            if repeated:
                repeated.add(block.lines[headers].tolist())
            if block := block.where(~(_empty_rows(block) | headers | np.isin(block.lines, self._left_out))):
                yield block

    def _repeated_headers(self, block: Block) -> Mask:
        """The rows that repeat the header, as where files or pages were joined. In one column they could be data."""
        header = self._layout.header
        found = np.full(len(block), bool(header and len(header.filled) > 1))
        # The first title comes last, since a joined file's byte-order mark makes it the slowest to compare.
        for index, title in reversed(list(enumerate(header.cells if header else ()))):
            if title is not None and found.any():
                column = block.columns[index] if index else pc.utf8_ltrim(block.columns[index], "\ufeff")
                found &= as_mask(pc.equal(column, str(title)))
        return found

    def _learn(self, set_totals_aside: bool) -> bool:
        """Shows the rows to the columns. Tells whether there are rows that are called totals, which they do not see."""
        repeated, has_totals = Tally(), False
        for block in self._without_footer(self._body(repeated)):
            called = called_totals(block) if set_totals_aside else np.zeros(len(block), np.bool_)
            has_totals |= bool(called.any())
            self._see(block.where(~called))
        if repeated.count:
            self.notes.append(f"left out {repeated}, where the header is repeated")
        return has_totals

    def _without_footer(self, blocks: Iterator[Block]) -> Iterator[Block]:
        if not (last := next(blocks, None)):
            return
        for block in blocks:
            if len(block) >= _TAIL:
                yield last
            last = block if len(block) >= _TAIL else last + block
        tail = [last.line(position) for position in range(len(last))[-_TAIL:]]
        fence = [tail.pop()] if tail[-1].is_fence else []
        if notes := footer(tail, self._layout):
            self.notes.append(f"left out {quoted(notes)}, as notes under the table")
        self._left_out += [line.number for line in notes + fence]
        yield last.where(~np.isin(last.lines, self._left_out))

    def _see(self, block: Block) -> None:
        self.count += len(block)
        width = max(
            (n for n, title in enumerate(self._layout.titles, 1) if title or not self._layout.header), default=0
        )
        if not block.is_typed:
            self._short.add([n for n, line in block.records.items() if len(line.cells) < width and not line.problem])
            self._swallowing.add(block.lines[_holds_rows(block, self.delimiter)].tolist())
        for index, column in self.columns.items():
            column.see(block.cells(index))

    def _judge_totals(self, option: str | None) -> None:
        choose_marks(list(self.columns.values()), self._is_comma_separated)
        totals = Totals(self.columns)
        for block, following in pairwise(chain(self._body(), [None])):
            assert block
            totals.see(block, called_totals(block), is_last=not following)
        lines, notes = totals.verdict(option)
        self._left_out += lines
        self.notes += notes
        for block in self._body():
            self._see(block.where(called_totals(block)))

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.columns.values()])

    def _converted(self, block: Block, schema: pa.Schema) -> pa.RecordBatch:
        columns = zip(self.columns.items(), schema.types, strict=True)
        return pa.record_batch([column.values(block.cells(n), kind) for (n, column), kind in columns], schema)

    def arrow(self) -> pa.Table:
        """All rows, with dates as they are written. Raises ValueError at the first bad row."""
        blocks, schema = list(self._body()), self.schema
        if problem := next((problem for block in blocks for problem in block.problems.values()), None):
            raise ValueError(problem)
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return pa.Table.from_batches(list(pool.map(self._converted, blocks, repeat(schema))), schema)

    def __iter__(self) -> Iterator[Row]:
        schema = self.schema
        for block in self._body():
            problems, values = block.problems, _rows(self._converted(block, schema))
            texts = _rows(pa.record_batch([block.columns[index] for index in self.columns], self.names))
            for number, row, cells in zip(block.lines.tolist(), values, texts, strict=True):
                if number in problems:
                    yield Row(number, {}, self.written(block.records[number]), problems[number])
                else:
                    yield Row(number, row, cells)

    def written(self, line: Line) -> dict[str, Any]:
        return {column.name: line.cells[n] if n < len(line.cells) else None for n, column in self.columns.items()}


def _rows(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    for start in range(0, len(batch), 1000):
        yield from batch.slice(start, 1000).to_pylist()


def _holds_rows(block: Block, delimiter: str) -> Mask:
    """The rows with a cell that has a row's delimiters for each of its line breaks, as between two ditto marks."""
    found, marks = np.zeros(len(block), np.bool_), len(block.columns) - 1
    for column in block.columns:
        if marks and characters(column)[0].min(initial=255) <= ord("\n"):
            breaks, bare, spaced = (pc.count_substring(column, text) for text in ("\n", delimiter, f"{delimiter} "))
            is_even = pc.equal(pc.subtract(bare, spaced), pc.multiply(breaks, marks))
            found |= as_mask(is_even) & as_mask(pc.greater(breaks, 0))
    return found


def _empty_rows(block: Block) -> Mask:
    if not all(column.null_count for column in block.columns):
        return np.zeros(len(block), np.bool_)
    empty: Mask = np.logical_and.reduce([as_mask(column.is_null()) for column in block.columns])
    return empty & ~np.isin(block.lines, list(block.problems))
