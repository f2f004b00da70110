"""Reads a CSV or TSV file as blocks of rows.

Python's csv module defines what the cells are. Arrow's much faster parser takes each stretch of the file that is so
regular that both agree on it, and works on several stretches at once.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from treadle.engine.data.lines import Line, open_text, text_problem
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.tables.blocks import Block, characters
from treadle.engine.data.tables.delimiters import ONE_COLUMN, find_delimiter
from treadle.engine.data.tables.layout import SAMPLE, find_layout

BLOCK_CHARACTERS = 2**21
_MOST_THREADS = 4
"""More would only wait for the checks, which see the blocks one after the other."""


class _Stretch(NamedTuple):
    """Some whole lines of a file."""

    text: str
    block: Block | None = None
    """Its rows if it is regular, with its first line as line 1. They hold only if a record starts on that line."""
    height: int = 0
    """How many lines the block takes."""


class DelimitedFile:
    """A text file's layout, and its rows as often as they are asked for. Raises ValueError if it is unclear."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        csv.field_size_limit(2**31 - 1)
        self._path, self._encoding = path, options.encoding
        with open_text(path, self._encoding) as file:
            head = list(islice(file, options.header_row or 0)) + file.readlines(100_000)
        if problem := text_problem(1, "".join(head[:1]), self._encoding):
            raise ValueError(problem)
        declared = re.fullmatch(r'"?sep=(.)"?\n', "".join(head[:1]))
        given = options.delimiter or (declared and declared[1]) or ("\t" if path.suffix.lower() == ".tsv" else None)
        skipped = max(bool(declared), (options.header_row or 1) - 1)
        text = [line for line in head[skipped:] if line.strip() and not line.startswith("```")][:SAMPLE]
        sample = cache(partial(self._sample, skipped=skipped))
        self.delimiter = given or find_delimiter(sample, text, options.header_row)
        above = [
            Line(n, [line.strip()]) for n, line in enumerate(head[:skipped], 1) if line.strip(f" \n{self.delimiter}")
        ]
        self.layout = find_layout(above[bool(declared) :] + sample(self.delimiter), options.header_row)
        if self.delimiter == ONE_COLUMN and not options.header_row:
            if any(len(line.cells) > 1 for mark in ",;\t|" for line in sample(mark)):
                self.layout.notes.append("it is read as one column; if it has more, give --delimiter or --header-row")

    def _sample(self, delimiter: str, skipped: int) -> list[Line]:
        """The first records that are not empty."""
        with open_text(self._path, self._encoding) as file:
            records = _Parser(islice(file, skipped, None), skipped, delimiter, self._encoding).records()
            filled = (line for line in records if line.problem or (line.filled and not line.is_fence))
            return list(islice(filled, SAMPLE))

    def blocks(self) -> Iterator[Block]:
        if not self.layout.body:
            return
        done, width = self.layout.body[0].number - 1, len(self.layout.titles)
        with open_text(self._path, self._encoding) as file:
            deque(islice(file, done), maxlen=0)
            stretches = _parsed(_texts(file), self.delimiter, width)
            for text, block, height in stretches:
                if block:
                    yield replace(block, lines=block.lines + done)
                    done += height
                else:
                    done = yield from self._irregular(text, (later.text for later in stretches), done)

    def _irregular(self, first: str, texts: Iterator[str], done: int) -> Generator[Block, None, int]:
        """The rows of the first text, and of each further one that a record reaches into. Returns the last line."""
        end = done + first.count("\n")

        def lines() -> Iterator[str]:
            nonlocal end
            yield from io.StringIO(first)
            for text in texts:
                end += text.count("\n")
                yield from io.StringIO(text)

        parser = _Parser(lines(), done, self.delimiter, self._encoding)
        while parser.done < end:
            yield Block.of(list(parser.records(until=end)), len(self.layout.titles))
        return end


def _texts(file: TextIO) -> Iterator[str]:
    """The rest of a file, cut at ends of lines that seem to be outside quotes."""
    while text := file.read(BLOCK_CHARACTERS) + file.readline():
        if '"' in text and text.count('"') % 2:
            text += "".join(_until_quote_closes(file))
        yield text if text.endswith("\n") else f"{text}\n"


def _parsed(texts: Iterator[str], delimiter: str, width: int) -> Iterator[_Stretch]:
    """Each text in its turn, while threads parse the next few."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        begun = (pool.submit(_stretch, text, delimiter, width) for text in texts)
        coming = deque(islice(begun, threads))
        while coming:
            coming.extend(islice(begun, 1))
            yield coming.popleft().result()


def _until_quote_closes(lines: Iterator[str]) -> Iterator[str]:
    for line in islice(lines, 1000):
        yield line
        if line.count('"') % 2:
            return


class _Parser:
    """Reads records one at a time. After a quote that is not closed it goes on with the next line."""

    def __init__(self, lines: Iterator[str], done: int, delimiter: str, encoding: str | None) -> None:
        self.done = done
        """The number of the last line of the records that it has given."""
        self._lines, self._delimiter, self._encoding = lines, delimiter, encoding
        self._taken: list[str] = []
        self._again: deque[str] = deque()

    def _feed(self) -> str:
        self._taken.append(self._again.popleft() if self._again else next(self._lines, ""))
        return self._taken[-1]

    def records(self, until: float = float("inf")) -> Iterator[Line]:
        """Ends at the first record's end on or after the line `until` at which it has read nothing ahead."""
        while self.done < until or self._again:
            number, self._taken = self.done + 1, []
            reader = csv.reader(iter(self._feed, ""), delimiter=self._delimiter, skipinitialspace=True, strict=True)
            try:
                cells = next(reader)
                problem = text_problem(number, "".join(self._taken), self._encoding)
            except StopIteration:
                return
            except csv.Error as error:
                problem = f"line {number} has a quote that is not closed properly: {error}"
                self._again.extendleft(filter(None, reversed(self._taken[1:])))
                del self._taken[1:]
            self.done += len(self._taken)
            yield Line(number, [] if problem else [cell.strip() or None for cell in cells], problem)


def _stretch(text: str, delimiter: str, width: int) -> _Stretch:
    """The text with its rows, or without them if a row is ragged or oddly quoted."""
    if "\0" in text or text.startswith("\ufeff") or not delimiter.isascii() or delimiter == " ":
        return _Stretch(text)
    names = [str(index) for index in range(width)]
    try:
        data = text.encode()
        if b'"' in data and not _is_well_quoted(data, delimiter):
            return _Stretch(text)
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=delimiter.replace(ONE_COLUMN, "\x1f"), ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except UnicodeEncodeError, pa.ArrowInvalid:
        return _Stretch(text)
    columns = [column.chunk(0) for column in table.combine_chunks().columns]
    heights = np.ones(len(table), np.int64)
    if b'"' in data and data.count(b"\n") > len(table):
        heights += sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in columns)
    ends = heights.cumsum()
    return _Stretch(text, Block(ends - heights + 1, list(map(_stripped, columns))), int(ends[-1]))


def _is_well_quoted(data: bytes, delimiter: str) -> bool:
    end = rf"\x{ord(delimiter):02x}\n"
    cell = rf'"(?:[^"]|"")*"| *(?:[^" {end}][^{end}]*)?'
    return bool(pc.match_substring_regex(pa.array([data]), rf"\A(?:(?:{cell})[{end}])*\z")[0].as_py())


def _stripped(column: pa.StringArray) -> pa.StringArray:
    data, starts = characters(column)
    signed = data.view(np.int8)  # in which every byte of a space, also of one beyond ASCII, is at most 32
    if signed.min(initial=127) > 32 or all(signed.take(edge, mode="clip").min() > 32 for edge in (starts, starts - 1)):
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(column, ""), None, column)
