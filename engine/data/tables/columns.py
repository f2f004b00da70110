"""Decides whether a whole column holds numbers, and converts its cells. It sees them a block at a time."""

import re
from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from treadle.engine.data.lines import Tally, listed
from treadle.engine.data.numerals import Numeral, is_marker, numeral
from treadle.engine.data.tables import numerals
from treadle.engine.data.tables.blocks import Cells

_GLANCE = 50
_MOST_LABELS = 500
_NAMES_LABELS = re.compile(
    r"(^|[\W_])(id|code|sku|ip|phone|tel|zip|version|ver|release|section|clause|chapter|icd\d*)\W*$|版本|编号",
    re.IGNORECASE,
)
_NAMES_AMOUNTS = re.compile(r"price|amount|cost|total|weight|preis|betrag|价|金额", re.IGNORECASE)


class Example(NamedTuple):
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.text!r} on line {self.line}"


class Column:
    def __init__(self, name: str, decimal: str | None = None) -> None:
        self.name = name
        self.is_filled = False
        self.is_text = False
        """Once this is set, no further cell is looked at."""
        self.mark = decimal or "."
        """Its decimal mark, which `choose_marks` sets once all cells are seen."""
        self._decimal = decimal
        self._numbers: dict[str, Example] = {}
        """The first cell of each shape that is a number."""
        self._markers: set[str] = set()
        self._marker_lines = Tally()
        self._word: Example | None = None
        self._inexact: Example | None = None
        self._counts: Counter[object] = Counter()
        """How many cells are written as a "number" or a "word", and how many are stored as each Python type."""
        self._spellings: set[str] = set()
        """Its distinct cells, until there are too many for labels."""

    def see(self, cells: Cells) -> None:
        self.is_filled |= cells.text.null_count < len(cells.text)
        if self.is_text:
            return
        self._counts.update(type(value) for value in cells.typed or () if value is not None)
        text = _untyped(cells)
        # A glance at the first cells spares a column of words all further work.
        for part in [slice(None)] if self._numbers else [slice(_GLANCE), slice(_GLANCE, None)]:
            if not self.is_text and len(text[part]):
                self._see(Cells(cells.lines[part], text[part]))
            numbers = self._counts["number"] + self._counts[int] + self._counts[float]
            self.is_text |= self._counts["word"] > max(numbers, _GLANCE // 2)

    def _see(self, cells: Cells) -> None:
        shapes, markers, long = numerals.shapes_of(cells.text), set(), []

        def first(shape: str) -> Example:
            position = pc.index(shapes, shape).as_py()
            return Example(int(cells.lines[position]), cells.text[position].as_py())

        distinct, counts = (part.to_pylist() for part in pc.value_counts(shapes).flatten())
        for shape, count in zip(distinct, counts, strict=True):
            if shape is None:
                continue
            if is_marker(shape):
                markers.add(shape)
            elif numeral(shape).marks:
                self._counts["number"] += count
                self._numbers[shape] = self._numbers.get(shape) or first(shape)
                long += [shape] * numeral(shape).may_not_fit_a_float
            else:
                self._counts["word"] += count
                self._word = self._word or first(shape)
        if markers:
            self._markers |= markers
            self._marker_lines.add(cells.lines[pc.indices_nonzero(_among(shapes, markers)).to_numpy()].tolist())
        if long and self.marks and not (self._word or self._inexact):
            chosen = pc.if_else(_among(shapes, set(long)), cells.text, None)
            if (position := numerals.first_inexact(numerals.plain(chosen, long, self.marks[0]))) is not None:
                self._inexact = Example(int(cells.lines[position]), cells.text[position].as_py())
        if len(self._spellings) <= _MOST_LABELS and not self._word and any("." in shape for shape in self._numbers):
            self._spellings.update(pc.unique(cells.text).drop_null()[: _MOST_LABELS + 1].to_pylist())

    @property
    def marks(self) -> str:
        """The decimal marks with which all its numbers can be read."""
        return "".join(m for m in self._decimal or ".," if all(m in numeral(shape).marks for shape in self._numbers))

    @property
    def ambiguous(self) -> Example | None:
        """A cell such as 1.250, if nothing in the column tells whether its mark is the decimal one."""
        found = (example for shape, example in self._numbers.items() if numeral(shape).is_ambiguous)
        return min(found, default=None) if len(self.marks) == 2 else None

    @property
    def shapes(self) -> list[Numeral]:
        return [numeral(shape) for shape in self._numbers]

    @property
    def type(self) -> pa.DataType:
        stored = {kind for kind in (int, float, bool) if self._counts[kind]}
        if self.is_text or self._word or not (self._numbers or stored):
            return pa.string()
        if bool in stored:
            return pa.string() if self._numbers or self._markers or len(stored) > 1 else pa.bool_()
        if self._why_text():
            return pa.string()
        is_whole = float not in stored and not any(re.search(f"[{self.mark}eE]", n.digits) for n in self.shapes)
        return pa.int64() if is_whole else pa.float64()

    @property
    def is_numeric(self) -> bool:
        return self.type in (pa.int64(), pa.float64())

    def _why_text(self) -> str | None:
        """Why cells that are each a number are not read as a column of numbers."""
        shapes = self.shapes
        if not self.marks:
            misfits = (
                min(e for s, e in self._numbers.items() if m not in numeral(s).marks) for m in self._decimal or ".,"
            )
            return f"no decimal mark fits {' and '.join(map(str, misfits))}"
        if len(currencies := {shape.currency for shape in shapes} - {None}) > 1:
            return "it holds several currencies"
        if self._inexact:
            return f"{self._inexact} has more digits than a number holds"
        if currencies or not shapes:
            return None
        if _NAMES_LABELS.search(self.name) and not all(re.fullmatch(r"-?\d+([.,]0)?", s.digits) for s in shapes):
            return "its name says that it holds labels"
        if all(s.is_accounting and s.digits[1:].isdigit() for s in shapes) or all(
            s.digits.count(".") == 3 for s in shapes
        ):
            return f"cells such as {min(self._numbers.values())} are labels"
        padded = self._padded()
        if twin := next((text for text in padded if text.rstrip("0") in self._spellings), None):
            return f"{twin} and {twin.rstrip('0')} would become one number, which --decimal . allows"
        return None

    def _padded(self) -> list[str]:
        """Cells such as 1.10 beside ones with fewer decimals, in a column that could hold versions."""
        if self._decimal or len(self._spellings) > _MOST_LABELS or _NAMES_AMOUNTS.search(self.name):
            return []
        if not all(re.fullmatch(r"\d+(\.\d+)?", shape) for shape in self._numbers) or self.mark != ".":
            return []
        fewest = min((len(shape.partition(".")[2]) for shape in self._numbers if "." in shape), default=0)
        return sorted(text for text in self._spellings if re.fullmatch(rf"\d+\.[1-9]\d{{{fewest - 1},}}0", text))

    @property
    def notes(self) -> list[str]:
        subject, numbers = f"the column {self.name!r}", sum(self._counts[kind] for kind in ("number", int, float))
        if self.is_text or not numbers:
            return []
        if self._word:
            is_stray = numbers >= 2 * self._counts["word"] and not self._word.text.isdigit()
            return [f"{subject} is text, because {self._word} is no number"] * is_stray
        if not self.is_numeric:
            return [f"{subject} is text, because {self._why_text() or 'not all of it is numbers'}"]
        notes = [f"{subject} is read as numbers, so {text} is {float(text)}" for text in self._padded()[:1]]
        if self._markers:
            markers = listed("marker", sorted(map(repr, self._markers)))
            notes.append(f"{subject} has null for the {markers} on {self._marker_lines}")
        if currency := next(filter(None, (shape.currency for shape in self.shapes)), None):
            notes.append(f"{subject} is read as numbers, without its {currency}")
        if negative := [example for shape, example in self._numbers.items() if numeral(shape).is_accounting]:
            notes.append(f"{subject} has negative numbers for cells such as {min(negative)}")
        return notes

    def values(self, cells: Cells, kind: pa.DataType) -> pa.Array:
        """Cells that it has seen, converted to `kind`, which is its type."""
        if kind == pa.string():
            return cells.text
        text = _untyped(cells)
        if self._markers:
            text = pc.if_else(_among(text, self._markers), None, text)
        values = numerals.plain(text, self._numbers, self.mark).cast(kind)
        return pc.coalesce(values, pa.array(cells.typed, kind)) if cells.typed else values

    def numbers(self, cells: Cells) -> pa.DoubleArray:
        """Any cells as numbers with this column's decimal mark, and null for those that are none."""
        shapes = numerals.shapes_of(text := _untyped(cells))
        fitting = {shape for shape in pc.unique(shapes).drop_null().to_pylist() if self.mark in numeral(shape).marks}
        values = numerals.plain(pc.if_else(_among(shapes, fitting), text, None), fitting, self.mark).cast(pa.float64())
        stored = [None if value is None else float(value) for value in cells.typed or ()]
        return pc.coalesce(values, pa.array(stored, pa.float64())) if stored else values


def _untyped(cells: Cells) -> pa.StringArray:
    """The cells that are stored as text."""
    return (
        pc.if_else(pa.array([value is None for value in cells.typed]), cells.text, None) if cells.typed else cells.text
    )


def _among(text: pa.StringArray, choices: set[str]) -> pa.BooleanArray:
    return pc.is_in(text, pa.array(list(choices), pa.string()))
