"""Plain text while it is written: where it stops, and what of it can already be shown."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Prose:
    """How plain text ends, beside the end of the model's turn, and who hears of it."""

    stop: tuple[str, ...] = ()
    """The text ends before the first of these that it holds. One of them may be the text of a control token."""
    max_tokens: int | None = None
    """The text is cut off here. It is then `capped`, which is no problem."""
    listener: Callable[[str], None] | None = None
    """Is given each new piece as it is decoded. The pieces add up to the text."""
    keeps_cut: bool = False
    """A text that goes round in circles or fills the context is also `capped`, with no problem."""


class Text:
    """A text that grows by bytes. What could be the start of a character or of a stop string is held back."""

    def __init__(self, prose: Prose) -> None:
        self.stop: str | None = None
        """The stop string that has ended it."""
        self._stops, self._listener = [stop for stop in prose.stop if stop], prose.listener
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._shown: list[str] = []
        self._held = ""

    def add(self, data: bytes) -> None:
        text = self._held + self._utf8.decode(data)
        if found := [(at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            (at, self.stop), self._held = min(found), ""
            self._show(text[:at])
            self._utf8.reset()
        else:
            starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
            at = next(starts, len(text))
            self._held = text[at:]
            self._show(text[:at])

    def end_at(self, control: bytes) -> None:
        """Notes the control token that ends the text."""
        self.stop = next((stop for stop in self._stops if stop.encode() == control), None)

    def finish(self) -> str:
        self._show(self._held + self._utf8.decode(b"", final=True))
        return "".join(self._shown)

    def _show(self, piece: str) -> None:
        self._shown.append(piece)
        if piece and self._listener:
            self._listener(piece)
