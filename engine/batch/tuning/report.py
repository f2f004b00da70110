"""What tuning tried, and what came of it."""

from typing import Any

from treadle.engine.core.results import Record

UNTUNED = "untuned"


class Trial(Record):
    """One change, scored on rows that were held out from its examples, descriptions and thresholds."""

    change: str
    accuracy: float
    interval: tuple[float, float]
    compared: int
    gained: int
    """The rows that it got right and the best before it got wrong."""
    lost: int
    kept: bool


class Tuned(Record):
    """The result of tuning."""

    program: dict[str, Any]
    trials: list[Trial]
    """The first is the untuned leaf."""
    notes: list[str] = []

    @property
    def best(self) -> Trial:
        return next(trial for trial in reversed(self.trials) if trial.kept)
