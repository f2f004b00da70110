"""Things that were found in a text, of which some may overlap."""

from collections.abc import Iterable
from typing import Protocol


class Span(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


def apart[S: Span](spans: Iterable[S]) -> list[S]:
    """The spans in the text's order. Of two that overlap, the one that starts first is kept, or else the longer."""
    kept: list[S] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
    return kept


def blanked(text: str, spans: Iterable[Span]) -> str:
    """The text with spaces in place of these spans, which are in order and apart."""
    pieces, done = [], 0
    for span in spans:
        pieces += [text[done : span.start], " " * (span.end - span.start)]
        done = span.end
    return "".join([*pieces, text[done:]])
