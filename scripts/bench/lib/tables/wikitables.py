"""WikiTableQuestions, and its way of comparing answers."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from lib.tables.question import Question, public_rows

_ROWS = {"tune": slice(40), "test": slice(40, None)}
_MARKS = str.maketrans(dict.fromkeys("‘’´`", "'") | dict.fromkeys("“”", '"') | dict.fromkeys("‐‑‒–—−", "-"))
_NOTE = re.compile(r"(?<=.)(\[[^\]]*\]| \([^)]*\)|[•♦†‡*#+])$")
_NUMBER = r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"


def questions(split: str, data: Path) -> Iterator[Question]:
    for row in public_rows(data, "wikitables")[_ROWS[split]]:
        yield Question(row["id"], "wikitables", row["id"], row["question"], {"data": row["csv"]}, [[row["gold"]]])


def _normalised(text: str) -> str:
    """Without accents, notes at its end, outer quotes, a full stop, capitals or spare spaces."""
    letters = unicodedata.normalize("NFKD", text.translate(_MARKS))
    text, before = " ".join("".join(c for c in letters if unicodedata.category(c) != "Mn").split()), None
    while text != before:
        before, text = text, _NOTE.sub("", text).strip()
        if text.count('"') == 2 and text[0] == text[-1] == '"':
            text = text[1:-1].strip()
    return text.removesuffix(".").lower()


def _value(cell: Any) -> Any:
    """A number, a date or a normalised text."""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if re.fullmatch(_NUMBER, text := _normalised(str(cell))):
        return round(float(text.replace(",", "")), 6)
    for form in ("%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y"):
        with suppress(ValueError):
            return datetime.strptime(text, form)
    return text


def _cells(answer: Any) -> list[Any]:
    if isinstance(answer, dict | list):
        return [cell for part in (answer.values() if isinstance(answer, dict) else answer) for cell in _cells(part)]
    return [answer]


def matches(answer: Any, gold: str) -> bool:
    """The answer's distinct cells are just the gold value. A gold quantity, as in "3 days", needs no unit."""
    accepted = {_value(gold)}
    if quantity := re.fullmatch(f"({_NUMBER}) [a-z]+", gold):
        accepted.add(_value(quantity[1]))
    given = {_value(cell) for cell in _cells(answer)}
    return answer is not None and len(given) == 1 and given <= accepted
