"""Finds the words of a run's inputs that spell each part of its answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from treadle.engine.core.results import Source
from treadle.engine.data.passages import document, terms
from treadle.engine.data.spellings.dates import dates_in
from treadle.engine.data.spellings.numbers import numbers_in
from treadle.engine.data.spellings.times import times_in
from treadle.grammars import jsontext
from treadle.grammars.shapes import Place, pointer

_DATE, _TIME, _DECIMAL = re.compile(r"\d{4}-\d\d-\d\d"), re.compile(r"\d\d:\d\d(?=:|$)"), re.compile(r"-?\d+\.\d+")
_SENTENCE = re.compile(r"\S(?:[^\n\f]{0,400}?(?:(?<!\d)[.!?](?= )|[。！？]|(?=[\n\f]|$))|[^\n\f]{0,400})")
_LABEL_CHARS, _MOST_SPOTS = 60, 2000


@dataclass(frozen=True, eq=False)
class Text:
    """One text among a run's inputs."""

    input: str
    title: str
    """The file, row or key that it is."""
    text: str
    file: str | None = None

    @cached_property
    def spellings(self) -> dict[Any, list[tuple[int, int]]]:
        """Where the text has each date, time and number, by its value."""
        text, found = self.text, dict[Any, dict[tuple[int, int], None]]()
        values: list[tuple[Any, Sequence[Any]]] = [(t.time.strftime("%H:%M"), t) for t in times_in(text)]
        values += [(day.isoformat(), spelled) for spelled in dates_in(text) for day in spelled.readings.values()]
        for spelled in (*numbers_in(text), *numbers_in(text, spaced=True)):
            values += [(abs(number), spelled) for number in spelled.readings.values()]
        for value, (start, end, *_) in values:
            found.setdefault(value, {})[start, end] = None
        return {value: list(spans) for value, spans in found.items()}

    def spans_of(self, value: Any) -> list[tuple[int, int]]:
        """Where the text spells a value. A date with a time is looked for by its date."""
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return []
        if not isinstance(value, str):
            return self.spellings.get(abs(Decimal(str(value))), [])
        if spans := [match.span() for match in literally(value).finditer(self.text)]:
            return spans
        if _DECIMAL.fullmatch(value):
            return self.spellings.get(abs(Decimal(value)), [])
        return self.spellings.get(match[0], []) if (match := _DATE.match(value) or _TIME.match(value)) else []


def literally(words: str) -> re.Pattern[str]:
    """A pattern for these very words, in any case and however they are spaced."""
    pieces = re.findall(r"[0-9a-z]+|\S", words.strip().rstrip(".。"), re.IGNORECASE)
    spaced = r"\s*".join(map(re.escape, pieces)) or "(?!)"
    return re.compile(rf"(?:(?<![0-9a-z])|(?![0-9a-z])){spaced}(?:(?![0-9a-z])|(?<![0-9a-z]))", re.IGNORECASE)


class Spot(NamedTuple):
    """A slice of a text."""

    text: Text
    start: int
    end: int

    @property
    def quote(self) -> str:
        return self.text.text[self.start : self.end]

    def sentences(self) -> Iterator[Spot]:
        """Its sentences, of which none passes the end of a line."""
        for match in _SENTENCE.finditer(self.text.text, self.start, self.end):
            yield Spot(self.text, match.start(), match.start() + len(match[0].rstrip()))

    def source(self, place: Place) -> Source:
        within, start, end = self
        before, is_paged = within.text[:start], "\f" in within.text or (within.file or "").lower().endswith(".pdf")
        page, line = before.count("\f") + 1 if is_paged else None, before.rpartition("\f")[2].count("\n") + 1
        where = ", ".join(filter(None, (within.title, f"page {page}" * is_paged, f"line {line}")))
        exact = {"field": pointer(place), "start": start, "end": end, "file": within.file, "page": page}
        return Source.model_validate({"input": within.input, "place": where, "quote": self.quote, **exact})


def texts_in(inputs: Mapping[str, Any], files: Mapping[str, str]) -> list[Text]:
    """The texts of some inputs, at any depth. `files` names the file that an input was read from."""

    def within(name: str, value: Any, title: str) -> Iterator[Text]:
        if titled := document(value):
            yield Text(name, titled[0], titled[1], titled[0] if "name" in value else None)
        elif isinstance(value, str) and value.strip():
            yield Text(name, title or files.get(name, ""), value, files.get(name))
        elif isinstance(value, list | dict):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value, 1):
                own = key if isinstance(key, str) else f"{'row' if isinstance(part, dict) else 'item'} {key}"
                yield from within(name, part, f"{title}, {own}" if title else own)
        elif type(value) in (int, float):
            yield Text(name, title, jsontext.dump(value), files.get(name))

    return [text for name, value in inputs.items() for text in within(name, value, "")]


def parts_of(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """The texts, numbers and truth values in an answer."""
    if isinstance(value, list | dict):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from parts_of(part, (*place, key))
    elif value not in (None, ""):
        yield place, value


def located(texts: Sequence[Text], task: str, answer: Any) -> dict[Place, Spot | None]:
    """The spot that spells each part of the answer, or None where there is none.

    Where there are several, it is one that no other part has taken. In a list, that is the nearest to the rest of its
    entry, and elsewhere the one that follows the words of its field's name.
    """
    options = {
        place: [Spot(text, *span) for text in texts for span in text.spans_of(value)][:_MOST_SPOTS]
        for place, value in parts_of(answer)
    }
    chosen: dict[Place, Spot | None] = dict.fromkeys(options)
    taken: set[Spot] = set()
    anchors: dict[Place, Spot] = {}
    for place in sorted(filter(options.__getitem__, options), key=lambda place: len(options[place])):
        spots = [spot for spot in options[place] if spot not in taken] or options[place]
        in_list = any(isinstance(key, int) for key in place)
        if in_list and isinstance(place[-1], str) and (anchor := anchors.get(place[:-1])):
            best = min(spots, key=lambda spot: _distance(spot, anchor))
        elif in_list or len(spots) == 1:
            best = spots[0]
        else:
            named = set(terms(" ".join(map(str, place)) or task))
            best = max(spots, key=lambda spot: _labelled(spot, named))
        chosen[place] = best
        taken.add(best)
        anchors.setdefault(place[:-1], best)
    return chosen


def _distance(spot: Spot, anchor: Spot) -> tuple[bool, int, int]:
    start, end = sorted((spot.start, anchor.start))
    return spot.text is not anchor.text, spot.text.text.count("\n", start, end), end - start


def _labelled(spot: Spot, named: set[str]) -> tuple[int, int]:
    """How many of the words stand before the spot in its line, and how many shortly before it."""
    before = spot.text.text[max(spot.start - _LABEL_CHARS, 0) : spot.start]
    return len(named.intersection(terms(before.rpartition("\n")[2]))), len(named.intersection(terms(before)))
