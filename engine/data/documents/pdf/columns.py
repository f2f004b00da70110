"""Tells columns of prose from the columns of a table on a PDF page."""

from collections.abc import Iterator

from treadle.engine.data.documents.pdf.characters import Piece

Line = list[Piece]
_PROSE_CHARS = 20


def is_prose(lines: list[Line]) -> bool:
    """Whether these are long lines of which many begin within a sentence, unlike the cells of a table."""
    texts = [piece.text for line in lines for piece in line]
    long = sum(len(text) >= _PROSE_CHARS for text in texts)
    continued = sum(text[0].isalpha() and not text[0].isupper() for text in texts)
    return len(texts) > 1 and long >= 0.7 * len(texts) and continued >= len(texts) / 3


def _two_columns(lines: list[Line]) -> tuple[list[Line], list[Line]] | None:
    """The two sides of the first lines, if those are columns of prose that were drawn across the page."""
    for piece in lines[0][1:]:
        gutter = piece.box.left - piece.box.height / 2
        crossing = (n for n, line in enumerate(lines) if any(p.box.left < gutter < p.box.right for p in line))
        run = lines[: next(crossing, None)]
        left = [[piece for piece in line if piece.box.left < gutter] for line in run]
        right = [[piece for piece in line if piece.box.left >= gutter] for line in run]
        if is_prose(left) and is_prose(right):
            return left, right
    return None


def by_column(lines: list[Line]) -> Iterator[Line]:
    """The same lines, but prose that was drawn across its columns comes one column after the other."""
    while lines:
        if sides := _two_columns(lines):
            for side in sides:
                yield from by_column([line for line in side if line])
        else:
            yield lines[0]
        lines = lines[len(sides[0]) if sides else 1 :]
