"""How plain text shows what a page shows by its layout: tables, raised digits, struck words and check boxes."""

import re
from collections.abc import Iterable

_DIGITS = "0123456789+-−"
_RAISED = str.maketrans(_DIGITS, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_LOWERED = str.maketrans(_DIGITS, "₀₁₂₃₄₅₆₇₈₉₊₋₋")


def superscript(text: str) -> str:
    """Raised text, written so that 10² does not become 102."""
    return text.translate(_RAISED)


def subscript(text: str) -> str:
    return text.translate(_LOWERED)


def struck(text: str) -> str:
    """Text that has a line through it, and so is seen but does not hold."""
    return f"~~{text}~~" if text.strip() else text


def check_box(checked: bool) -> str:
    return "☒" if checked else "☐"


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(text.strip("\n") for text in texts if text.strip())


def table(rows: Iterable[list[str]]) -> str:
    """A row on each line. A row of one cell is only a frame, so its text keeps its lines."""
    filled = (row for row in rows if any(map(str.strip, row)))
    return "\n".join(" | ".join(map(_cell, row)) if len(row) > 1 else row[0] for row in filled)


def _cell(text: str) -> str:
    """A cell on one line. One that holds a table is bracketed, so that the outer columns keep their places."""
    lines = re.split(r"\s*\n\s*", text.strip())
    return f"[{'; '.join(lines)}]" if " | " in text else " ".join(lines)
