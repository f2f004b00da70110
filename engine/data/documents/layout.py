"""Puts what is placed on a page or a slide into reading order."""

from collections.abc import Iterable
from typing import NamedTuple


class Box(NamedTuple):
    """A rectangle on a page, with y growing downwards."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, boxes: Iterable[Box]) -> Box:
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def is_above(self, other: Box) -> bool:
        """Whether it lies higher than `other` in the same column."""
        overlaps = self.left < other.right and other.left < self.right
        return overlaps and self.bottom <= other.top + min(self.height, other.height) / 2

    def is_level_with(self, other: Box) -> bool:
        return min(self.bottom, other.bottom) - max(self.top, other.top) > min(self.height, other.height) / 2

    def distance(self, other: Box) -> float:
        """The horizontal space between the two, negative where they overlap."""
        return max(self.left, other.left) - min(self.right, other.right)


def reading_order[T](blocks: Iterable[tuple[Box, T]]) -> list[T]:
    """Blocks in the file's order, which is mostly the author's, but each before those that lie below it."""
    placed: list[tuple[Box, T]] = []
    for box, block in blocks:
        place = len(placed)
        for index in reversed(range(len(placed))):
            other = placed[index][0]
            if other.is_above(box):
                break
            if box.is_above(other) or (box.is_level_with(other) and box.right <= other.left):
                place = index
        placed.insert(place, (box, block))
    return [block for _, block in placed]
