"""A run's evidence, as the pieces of its documents with the quotes marked."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from treadle.engine.core.results import Source
from treadle.engine.data.evidence import Text, texts_in
from treadle.engine.journal.history import History

_AROUND = 1500
"""The characters that are shown on each side of a quote."""


def documents(history: History) -> list[dict[str, Any]]:
    """Each document that is quoted: its title, and its pieces, each with the fields that it is evidence for."""
    sources = [source for source in history.result.sources if source.field is not None]
    texts = texts_in(history.request.inputs, history.request.files) if sources else []
    quoted: dict[Text, list[Source]] = {}
    for source in sources:
        holders = (text for text in texts if _holds(text, source))
        if not (text := next(holders, None)):  # a granted file is not stored
            text = Text(source.input, source.place, source.quote)
            source = source.model_copy(update={"start": 0, "end": len(source.quote)})
        quoted.setdefault(text, []).append(source)
    return [
        {"title": text.title or text.input, "pieces": list(_pieces(text.text, its))} for text, its in quoted.items()
    ]


def _holds(text: Text, source: Source) -> bool:
    is_named = text.input == source.input and source.place.startswith(text.title)
    return is_named and text.text[source.start : source.end] == source.quote


def _pieces(text: str, sources: Sequence[Source]) -> Iterator[tuple[str, list[str]]]:
    spans = [(source.start or 0, source.end or 0, (source.field or "")[1:] or "answer") for source in sources]
    for start, end in pairwise(sorted({0, len(text), *(edge for *edges, _ in spans for edge in map(int, edges))})):
        fields, piece = [name for begin, until, name in spans if begin <= start < until], text[start:end]
        yield piece if fields or len(piece) <= 2 * _AROUND else f"{piece[:_AROUND]}\n[…]\n{piece[-_AROUND:]}", fields
