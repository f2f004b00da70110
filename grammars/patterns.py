"""A schema's regular expressions, spelled so that the grammar and the validator read them alike, as pydantic does."""

from functools import lru_cache
from typing import Any

import regex

_MAX_REPEATS = 1_000_000
_ESCAPE = r"\\[xu]\{[0-9a-fA-F]+\}|\\."
_TOKEN = regex.compile(rf"{_ESCAPE}|\[\^?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]|\(\?<?[=!]|.", regex.DOTALL)
_FLAGS = regex.compile(r"\(\?([a-z]+)\)")
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}"
# To llguidance, \w and \d are ASCII.
_UNICODE = {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]", r"\d": r"\p{Nd}", r"\D": r"\P{Nd}"}
_ASSERTIONS = {r"\b": "", r"\B": "", r"\Z": r"\z"}


def for_grammar(pattern: str) -> str:
    """`pattern` for llguidance, which has no word boundaries and cannot look around, so the result may match more."""
    flags = found[1] if (found := _FLAGS.match(pattern)) else ""
    classes = {} if "a" in flags else _UNICODE
    kept, skipped = [], 0
    for token in _TOKEN.findall(pattern, pos=found.end() if found else 0):
        if skipped or token.startswith("(?"):
            skipped += token.startswith("(") - (token == ")")
        elif token in _ASSERTIONS:
            kept.append(_ASSERTIONS[token])
        else:
            kept.append(regex.sub(_ESCAPE, lambda escape: classes.get(escape[0], escape[0]), token))
    return "".join([*(f"(?{flag})" for flag in flags if flag != "a"), *kept])


def exactly(texts: list[str]) -> str:
    """A pattern that matches these texts and no others."""
    return f"^(?:{'|'.join(regex.escape(text, literal_spaces=True) for text in texts)})$"


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> Any:
    """`pattern` for the validator. As in JSON Schema, `$` does not match before a last newline. Raises ValueError."""
    ending = "$" if regex.search(r"\(\?[a-z]*m", pattern) else r"\Z"
    tokens = (ending if token == "$" else regex.sub(_ESCAPE, _unbraced, token) for token in _TOKEN.findall(pattern))
    has_set_operations = regex.search(r"(&&|--)(\[|\\[pP])", pattern)
    try:
        if _repeats(text := "".join(tokens)) > _MAX_REPEATS:
            raise regex.error("it repeats too often")
        return regex.compile(text, regex.V1 if has_set_operations else regex.V0)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"the schema's pattern {pattern[:80]!r} cannot be used: {error}") from None


def _unbraced(escape: regex.Match[str]) -> str:
    return f"\\U{escape[0][3:-1]:0>8}" if len(escape[0]) > 2 else escape[0]


def _repeats(pattern: str) -> int:
    """The length of the shortest match, roughly. Compiling takes memory in proportion to it."""
    levels = [[0]]
    for token, least in regex.findall(r"(\\.|\[(?:\\.|[^]\\])*]|.)(?:\{(\d+)(?:,\d*)?})?", pattern, regex.DOTALL):
        if token == "(":
            levels.append([])
        else:
            size = sum(levels.pop()) if token == ")" and len(levels) > 1 else 1
            levels[-1].append(size * max(int(least or 1), 1))
    return sum(map(sum, levels))
