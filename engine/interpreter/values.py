"""A variable's value, with what is known about where it came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from treadle.engine.core.results import LoopReport, Source
from treadle.engine.data.passages import Corpus, Passage, as_text
from treadle.grammars.instructions import Instruction

if TYPE_CHECKING:
    from treadle.engine.interpreter.exchange import Exchange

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
    probabilities: Mapping[str, float] | None = None
    """Those of the choices among an object's fields, by JSON Pointer."""
    header: str = ""
    """For a chunk that starts within a table, the table's header."""
    exchange: Exchange | None = None
    """If a leaf gave it from one prompt, that prompt. It is cached, so a further question on it costs little."""
    loops: tuple[LoopReport, ...] = ()
    origin: Instruction | None = None
    """The instruction that gave it, if it is a result."""

    @property
    def text(self) -> str:
        """The value as a leaf reads it."""
        return self.header + as_text(self.data)

    @property
    def quotable(self) -> list[Passage]:
        if self.passages is not None:
            return list(self.passages)
        return self.corpus.passages if self.corpus else []


def sources_of(values: Iterable[Value]) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(source for value in values for source in value.sources))[:MAX_SOURCES]
