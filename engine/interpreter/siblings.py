"""Tells the items of a loop that one of them has failed, so that none starts another call."""

from __future__ import annotations

from dataclasses import dataclass

from treadle.grammars.errors import StepError, TreadleError


class Abandoned(TreadleError):
    """An item stops where it is, since a loop around it has failed."""


@dataclass(slots=True)
class Siblings:
    """The state that the items of one loop share: whether one of them has failed."""

    outer: Siblings | None
    """The siblings of the loop around this one."""
    retried: bool
    """An item that fails gets another attempt, if its error is retryable."""
    recovers: bool
    """If this loop fails, an agent loop sees the error before the enclosing loop does."""
    failed: bool = False

    def fail(self, error: TreadleError) -> None:
        self.failed = True
        if self.outer and not (
            isinstance(error, StepError) and (self.recovers or (self.outer.retried and error.retryable))
        ):
            self.outer.fail(error)

    def check(self) -> None:
        if self.failed:
            raise Abandoned("another item of the loop has failed")
        if self.outer:
            self.outer.check()
