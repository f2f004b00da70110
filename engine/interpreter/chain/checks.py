"""A user's check of each round: a rule, or a person."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from os.path import abspath
from pathlib import Path
from typing import Any, Literal, Self

from treadle.engine.tools.functions import load_functions
from treadle.engine.tools.grants import File
from treadle.grammars.errors import UsageError
from treadle.grammars.reasoning import State


@dataclass(frozen=True)
class Round:
    """A round as a check sees it: its number, and the state before and after the model's edit."""

    number: int
    before: State
    after: State


@dataclass(frozen=True)
class Verdict:
    """A check's decision on a round: to accept it, edit it, reject it or stop the chain."""

    action: Literal["accept", "edit", "reject", "stop"]
    note: str = ""
    changes: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def accept(cls) -> Self:
        return cls("accept")

    @classmethod
    def edit(cls, **changes: Any) -> Self:
        """Accepts the round with these fields of its state changed."""
        return cls("edit", changes=changes)

    @classmethod
    def reject(cls, note: str = "") -> Self:
        """Rolls the round back. The model reads the note and tries once more."""
        return cls("reject", note)

    @classmethod
    def stop(cls, note: str = "") -> Self:
        """Ends the chain with the state that it had before the round."""
        return cls("stop", note)


type Rule = Callable[[Round], Awaitable[Verdict | bool | None] | Verdict | bool | None]
"""A function that judges a round. None and True accept the round, and False rejects it."""


@dataclass(frozen=True)
class Check:
    """A user's rule for judging rounds, with where it came from."""

    rule: Rule
    origin: str
    """The rule's file, or else its name."""

    @classmethod
    def of(cls, spec: Rule | File) -> Self:
        if not isinstance(spec, str | PathLike):
            return cls(spec, getattr(spec, "__name__", "a function"))
        for function in load_functions(Path(spec)):
            if function.__name__ == "check":
                return cls(function, abspath(spec))
        raise UsageError(f"{spec} defines no function named check")
