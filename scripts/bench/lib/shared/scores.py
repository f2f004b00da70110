"""Compares the scores of two methods on the same tasks."""

from collections.abc import Sequence
from random import Random
from statistics import fmean

_RESAMPLES = 2000


def paired(ours: Sequence[float], theirs: Sequence[float], scale: float = 1, digits: int = 0) -> str:
    """The mean difference, with a 95% bootstrap interval over tasks."""
    gaps, random = [scale * (a - b) for a, b in zip(ours, theirs, strict=True)], Random(0)
    means = sorted(fmean(random.choices(gaps, k=len(gaps))) for _ in range(_RESAMPLES))
    return f"{fmean(gaps):+.{digits}f} [{means[_RESAMPLES // 40]:+.{digits}f}, {means[-_RESAMPLES // 40]:+.{digits}f}]"
