"""Templates: the outputs that a step allows, as fixed text, choices and holes."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any


@dataclass(frozen=True, slots=True)
class Hole:
    """Text that the model writes freely under a grammar: one JSON value after a space, or the rest of a string."""

    name: str
    lark: str
    """The right-hand side of the Lark rule that matches the hole."""
    cap: int
    """The most tokens that the hole may take on a first attempt."""
    opens: bytes = b""
    """The bytes that can start the value. Empty for the rest of a string, whose quote the template has opened."""
    closer: bytes | None = b'"'
    """The hole's last byte. Empty if only what follows ends the hole; None if the byte also occurs inside."""
    rules: str = ""
    """Further Lark rules that `lark` refers to."""
    may_repeat: bool = True
    """Whether the text may say one thing over and over. Data may; an expression or a sentence that does is lost."""
    stretch: int = 1
    """The hole may take this many times its cap, for as long as it does not go round in circles."""
    rest: str = ""
    """The Lark for what can follow each whole character in the hole's string, if that is always the same."""


@dataclass(frozen=True, eq=False, slots=True)
class Choice:
    """One of several templates. No option's text may be a prefix of another's, since the lexer is greedy."""

    options: tuple[Template, ...]
    _hash: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash(self.options))

    def __hash__(self) -> int:
        """A hash of the content, taken once, since templates share their parts many times over."""
        return self._hash


_shared = lru_cache(maxsize=2048)(Choice)
"""Gives equal choices as one object, so that what was worked out for one step's template serves the next."""


type Part = bytes | Hole | Choice
type Template = tuple[Part, ...]
type Piece = str | Part | Template


def seq(*pieces: Piece) -> Template:
    """The pieces in order, with neighbouring texts joined."""
    parts: list[Part] = []
    for piece in pieces:
        for part in piece if isinstance(piece, tuple) else (piece.encode() if isinstance(piece, str) else piece,):
            if isinstance(part, bytes) and parts and isinstance(parts[-1], bytes):
                parts[-1] += part
            elif part:
                parts.append(part)
    return tuple(parts)


def choice(options: Iterable[Piece]) -> Template:
    templates = tuple((option.encode(),) if isinstance(option, str) and option else seq(option) for option in options)
    return templates[0] if len(templates) == 1 else (_shared(templates),)


CONTROL_LIKE = re.compile(r'<(?=[^\s<>"]+>)|\[(?=[A-Z_/]{3,}\])')


def literal(value: Any) -> str:
    """A value as fixed JSON text. What looks like a control token is escaped, or a grammar would force the real one."""
    if isinstance(value, str) and value.isidentifier():
        return f'"{value}"'
    return CONTROL_LIKE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
