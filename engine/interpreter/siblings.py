"""Tells the items of a loop that one of them has failed, so that none starts another call."""

from collections.abc import Mapping
from dataclasses import dataclass

from treadle.engine.interpreter.values import Value
from treadle.grammars.errors import StepError, TreadleError


class Abandoned(TreadleError):
    """An item stops where it is, since a loop around it has failed."""


@dataclass(slots=True)
class Siblings:
    """The state that the items of one loop share: its variables, and whether one of them has failed."""

    outer: Siblings | None
    """The siblings of the loop around this one."""
    retried: bool
    """An item that fails gets another attempt, if its error is retryable."""
    recovers: bool
    """If this loop fails, an agent loop sees the error before the enclosing loop does."""
    variables: Mapping[str, Value]
    failed: bool = False

    def shared(self, used: Mapping[str, Value]) -> list[str]:
        """Those of the `used` variables that are the same for all items, of the outermost loop that has any."""
        if self.outer and (found := self.outer.shared(used)):
            return found
        common = {id(value.data) for value in self.variables.values()}
        return [name for name, value in used.items() if id(value.data) in common]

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
