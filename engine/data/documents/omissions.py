"""The record of what a document shows and its text lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

HIDDEN = "hidden text was left out"
OBJECTS = "embedded objects were not read"
PICTURES = "pictures were not read"
UNKNOWN = "\ufffd"
"""Stands in the text for a character that could not be read."""


@dataclass
class Omissions:
    """What a reader left out of one document, each as a clause in lower case."""

    gaps: list[str] = field(default_factory=list)
    """Whole pages or parts. The document is refused unless the user accepts them."""
    notes: list[str] = field(default_factory=list)
    """Lesser things, such as a picture beside the text."""

    def note(self, clause: str) -> None:
        if clause not in self.notes:
            self.notes.append(clause)


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Rising numbers after their noun, as in "page 2" and "pages 2, 3, 5-9"."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    ranges = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(ranges)}"
