"""How many rows a classifier may answer, from a random sample of them that the model has answered too.

The rows are ranked by the classifier's confidence, and it answers those before the sample's disagreement number
c + 1. More than `budget` of its answers then differ from the model's only if the sample holds at most c of the first
budget + c + 1 disagreements. The chance of that is hypergeometric, whatever the rows and the classifier are.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.stats import hypergeom

CONFIDENCE = 0.95
_ROWS_PER_ERROR = 6
"""About how many more rows go to the model for each disagreement that the bound gives away."""
_LEAST_SEEN = 8
"""How many disagreements the smallest sample would show, on average, if they filled the budget."""


def budget_of(agreement: float, rows: int) -> int:
    """How many of a job's answers may differ from the model's."""
    return math.floor(round((1 - agreement) * rows, 6))


def sample_size(rows: int, budget: int) -> int:
    """The size at which one more sampled row costs as much as the tighter bound saves.

    With a share q sampled, the bound gives away about 1.64 * sqrt(budget / q) disagreements.
    """
    share = (_ROWS_PER_ERROR * 0.82 * math.sqrt(budget) / rows) ** (2 / 3)
    return min(math.ceil(rows * max(share, _LEAST_SEEN / (budget + 1))), rows)


def tolerated(rows: int, sampled: int, budget: int) -> int:
    """The most disagreements that the sample may show among the rows that are kept, or -1 if it proves nothing."""
    seen = np.arange(min(budget * sampled // max(rows - sampled, 1) + 1, rows - budget))
    is_safe = hypergeom.cdf(seen, rows, budget + seen + 1, sampled) <= 1 - CONFIDENCE
    return int(np.max(seen[is_safe], initial=-1))


def certified(rows: int, places: NDArray[np.intp], disagrees: NDArray[np.bool_], budget: int) -> int:
    """How many of the ranked rows, from the first, are within the budget. `places` are the sampled rows' ranks."""
    if (most := tolerated(rows, len(places), budget)) < 0:
        return 0
    wrong = np.sort(places[disagrees])
    return int(wrong[most]) if most < len(wrong) else rows
