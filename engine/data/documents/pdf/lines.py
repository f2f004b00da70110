"""Arranges the pieces of text on a PDF page as lines, in reading order."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from treadle.engine.data.documents.layout import Box, reading_order
from treadle.engine.data.documents.pdf.characters import Piece

Line = list[Piece]
_PROSE_CHARS = 20


def page_text(pieces: list[Piece], annotations: list[Piece]) -> str:
    """Text at another angle than most of the page comes last. An annotation follows the line that it is nearest to."""
    angles: Counter[int] = Counter()
    for piece in pieces:
        angles[piece.angle] += len(piece.text)
    texts: list[str] = []
    for angle, _ in angles.most_common() or [(0, 0)]:
        lines = list(_columns(_lines([piece.upright(angle) for piece in pieces if piece.angle == angle])))
        ordered = [line for block in reading_order(_blocks(lines)) for line in block]
        lines = _lines([piece for line in ordered for piece in line])
        texts += _annotated(lines, [] if texts else [note.upright(angle) for note in annotations])
    return "\n".join(texts)


def _box(line: Line) -> Box:
    return Box.around(piece.box for piece in line)


def _lines(pieces: list[Piece]) -> list[Line]:
    lines: list[Line] = []
    for piece in pieces:
        if not lines or not piece.box.is_level_with(lines[-1][-1].box):
            lines.append([])
        lines[-1].append(piece)
    return lines


def _is_prose(lines: list[Line]) -> bool:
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
        if _is_prose(left) and _is_prose(right):
            return left, right
    return None


def _columns(lines: list[Line]) -> Iterator[Line]:
    while lines:
        if sides := _two_columns(lines):
            for side in sides:
                yield from _columns([line for line in side if line])
        else:
            yield lines[0]
        lines = lines[len(sides[0]) if sides else 1 :]


def _blocks(lines: list[Line]) -> list[tuple[Box, list[Line]]]:
    """Runs of lines that stand close below each other."""
    blocks: list[list[Line]] = []
    for line in lines:
        box, last = _box(line), _box(blocks[-1][-1] if blocks else line)
        if not (blocks and last.is_above(box) and box.top - last.bottom < box.height):
            blocks.append([])
        blocks[-1].append(line)
    return [(Box.around(map(_box, block)), block) for block in blocks]


def _annotated(lines: list[Line], annotations: list[Piece]) -> Iterator[str]:
    boxes = list(map(_box, lines))
    after: dict[int, list[str]] = {}
    for note in sorted(annotations, key=lambda note: (note.box.top, note.box.left)):
        before = [n for n, box in enumerate(boxes) if box.top < note.box.bottom]
        place = min(before, key=lambda n: _remoteness(boxes[n], note.box), default=-1)
        after.setdefault(place, []).append(note.text)
    yield from after.get(-1, ())
    for number, line in enumerate(lines):
        gaps = ("\t" if a.box.distance(b.box) > 1.5 * b.box.height else " " for a, b in pairwise(line))
        yield line[0].text + "".join(gap + piece.text for gap, piece in zip(gaps, line[1:], strict=True))
        yield from after.get(number, ())


def _remoteness(line: Box, note: Box) -> tuple[float, float]:
    return 0 if line.is_level_with(note) else abs(note.top - line.bottom) + 1, line.distance(note)
