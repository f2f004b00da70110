"""Arranges the pieces of text on a PDF page as lines, in reading order."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from treadle.engine.data.documents.layout import Box, reading_order
from treadle.engine.data.documents.pdf.characters import Piece
from treadle.engine.data.documents.pdf.columns import Line, by_column, is_prose


def page_text(pieces: list[Piece], annotations: list[Piece]) -> str:
    """Text at another angle than most of the page comes last. An annotation follows the line that it is nearest to."""
    angles: Counter[int] = Counter()
    for piece in pieces:
        angles[piece.angle] += len(piece.text)
    texts: list[str] = []
    for angle, _ in angles.most_common() or [(0, 0)]:
        lines = _lines([piece.upright(angle) for piece in pieces if piece.angle == angle])
        blocks = list(_with_values(_blocks(list(by_column(lines)))))
        placed = ((Box.around(map(_box, block)), block) for block in blocks)
        ordered = [line for block in reading_order(placed) for line in block]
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


def _blocks(lines: list[Line]) -> list[list[Line]]:
    """Runs of lines that stand close below each other."""
    blocks: list[list[Line]] = []
    for line in lines:
        box, last = _box(line), _box(blocks[-1][-1] if blocks else line)
        if not (blocks and last.is_above(box) and box.top - last.bottom < box.height):
            blocks.append([])
        blocks[-1].append(line)
    return blocks


def _with_values(blocks: list[list[Line]]) -> Iterator[list[Line]]:
    """Moves what was drawn later into the line to its left, if it is a number or that line ends in a colon."""
    labels: list[Line] = []
    for block in blocks:
        if is_prose(block):
            yield block
            continue
        rest = []
        for line in block:
            box, is_number = _box(line), not any(char.isalpha() for piece in line for char in piece.text)
            beside = (row for row in labels if row[-1].box.is_level_with(box) and row[-1].box.right <= box.left)
            label = max(beside, key=lambda row: row[-1].box.right, default=None)
            if label and (is_number or label[-1].text.endswith(":")):
                label += line
            else:
                rest.append(line)
        labels += rest
        if rest:
            yield rest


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
