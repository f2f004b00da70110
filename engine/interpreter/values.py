"""A variable's value, with what is known about where it came from."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from treadle.engine.core.results import LoopReport, Source
from treadle.engine.data.passages import Corpus, Passage
from treadle.grammars.instructions import Instruction

MAX_SOURCES = 50


@dataclass(frozen=True, slots=True)
class Value:
    """JSON data, with the sources and reports that travel with it."""

    data: Any
    """JSON, never changed in place."""
    corpus: Corpus | None = None
    """The text to quote from, if the value is an input or a part of one."""
    passages: tuple[Passage, ...] | None = None
    """The passages, if the value is what a read gave."""
    searched: Corpus | None = None
    """The corpus that the passages were picked from, if the rest of it has not been looked at."""
    sources: tuple[Source, ...] = ()
    not_found: bool = False
    """Something that was looked for was not found."""
    probability: float | None = None
    loops: tuple[LoopReport, ...] = ()
    origin: Instruction | None = None
    """The instruction that gave it, if it is a result."""

    @property
    def quotable(self) -> list[Passage]:
        if self.passages is not None:
            return list(self.passages)
        return self.corpus.passages if self.corpus else []


def sources_of(values: Iterable[Value]) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(source for value in values for source in value.sources))[:MAX_SOURCES]
