"""Trying failed work again, within the run's budget of retries."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from treadle.engine.core import events
from treadle.engine.interpreter.budget import Budget
from treadle.engine.journal.log import RunLog
from treadle.grammars.errors import StepError

MAX_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Attempt:
    """What a retry knows of the tries before it."""

    number: int = 0
    error: str = ""
    cap_scale: int = 1
    temperature: float = 0.0
    """The sampling temperature of the first attempt. Retries use at least this much."""

    def after(self, error: str, capped: bool = False) -> Attempt:
        return Attempt(self.number + 1, error, self.cap_scale * (2 if capped else 1), self.temperature)


class Discarded(StepError):
    """The model's output could not be used."""

    def __init__(self, message: str, capped: bool) -> None:
        super().__init__(message)
        self.capped = capped


@dataclass(frozen=True)
class Retries:
    """Grants and records one run's retries."""

    budget: Budget
    log: RunLog

    def grant(self, path: str, error: StepError) -> None:
        """Pays for a retry and records it. Raises `error`, no longer retryable, if the run cannot afford one."""
        self.log.emit_paid(events.Retried(path, str(error)), lambda: self.budget.take_retry(error))

    async def attempt[T](self, path: str, attempt: Attempt, work: Callable[[str, Attempt], Awaitable[T]]) -> T:
        """Tries `work` a few times. The last try's error is not retryable, so nested retries do not multiply."""
        number = 0
        while True:
            try:
                return await work(f"{path}@{number}" if number else path, attempt)
            except StepError as error:
                number += 1
                error.retryable &= number < MAX_ATTEMPTS
                if not error.retryable:
                    raise
                self.grant(f"{path}@{number}", error)
                attempt = attempt.after(str(error), isinstance(error, Discarded) and error.capped)
