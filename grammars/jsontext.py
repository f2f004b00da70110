"""Strict JSON: what Treadle accepts as a value, whoever wrote it."""

import hashlib
import json
import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

MAX_NESTING = 100
_MOST_PARSED = 500
"""The deepest text that is parsed. That leaves room for what holds a value, and for code that recurses through one."""
_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"
_KEY = re.compile(r' *"')


class Rows(Sequence[dict[str, Any]]):
    """A list of objects that is held in another form. It can be a variable's whole value, and never a part of one."""

    @property
    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """All of it as JSON data."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The memory that it takes in its own form."""


def expanded(value: Any) -> Any:
    """A variable's value as JSON data."""
    return value.rows if isinstance(value, Rows) else value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in result if keys.count(key) > 1)!r} occurs twice")
    return result


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, object_pairs_hook=_distinct)


def parse(text: str) -> Any:
    """Parses JSON text. Raises ValueError for broken JSON, repeated keys and numbers that are not finite."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if isinstance(value, list | dict) and text.count("[") + text.count("{") > _MOST_PARSED:
        check_nesting(value, _MOST_PARSED)
    return value


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_from_array)


def unquoted(value: Any) -> str:
    """A text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dump(value)


def member_spans(text: str, at: int = 0) -> Iterator[tuple[tuple[str, ...], int, int]]:
    """For the object at `at` in valid JSON, and the objects in it: each member's keys, and where its value lies."""
    while text[at] in "{," and (opening := _KEY.match(text, at + 1)):
        key, colon = _DECODER.raw_decode(text, opening.end() - 1)
        start = len(text) - len(text[colon:].lstrip(": "))
        at = _DECODER.raw_decode(text, start)[1]
        yield (key,), start, at
        if text[start] == "{":
            yield from (((key, *keys), begin, end) for keys, begin, end in member_spans(text, start))


def levels(value: Any, most: int = MAX_NESTING) -> Iterator[list[Any]]:
    """The lists and objects in `value`, one nesting level at a time. Raises ValueError past the nesting limit."""
    level = [value]
    for _ in range(most + 1):
        if not (level := [node for node in level if isinstance(node, dict | list)]):
            return
        yield level
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]
    raise ValueError(_TOO_DEEP)


def check_nesting(value: Any, most: int = MAX_NESTING) -> None:
    for _ in levels(value, most):
        pass


def fingerprint(value: Any) -> str:
    return hashlib.blake2b(to_json(value, fallback=_from_array), digest_size=16).hexdigest()


def size(value: Any) -> int:
    """A value's length in bytes as JSON, or for Rows their size in memory."""
    return value.nbytes if isinstance(value, Rows) else len(to_json(value))


def _from_array(value: Any) -> Any:
    """Rows or a data frame as a list, and NumPy's arrays and numbers as Python's."""
    if isinstance(value, Rows):
        return value.rows
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return value.to_dicts() if hasattr(value, "to_dicts") else value.to_dict("records")
    if hasattr(value, "tolist"):
        return (
            value.astype(str).tolist() if getattr(getattr(value, "dtype", None), "kind", "") == "M" else value.tolist()
        )
    raise ValueError(f"a {type(value).__name__} has no JSON form")


def compact(value: Any) -> bytes:
    """A Python value as compact JSON. Raises ValueError if it has no JSON form."""
    try:
        return to_json(value, fallback=_from_array)
    except PydanticSerializationError as error:
        raise ValueError(str(error)) from None


def plain(value: Any) -> Any:
    """A private copy of a Python value as JSON data. Raises ValueError if it has no JSON form."""
    return from_compact(compact(value))


def from_compact(data: bytes, nan_is_null: bool = False) -> Any:
    """Parses what `compact` wrote. Raises ValueError for a number that is not finite, and past the nesting limit."""
    copy = json.loads(data, parse_constant=lambda text: None if nan_is_null and text == "NaN" else _finite(text))
    check_nesting(copy)
    return copy


def kind_of(value: Any) -> str:
    """A value's JSON Schema type."""
    return "array" if isinstance(value, Rows) else _KINDS[type(value)]


_KINDS = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
