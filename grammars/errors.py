"""Treadle's errors, sorted by who can fix them."""

from typing import Literal

from pydantic import ValidationError


class TreadleError(Exception):
    """The root of every error that Treadle raises on purpose."""

    status: Literal["failed", "limit", "paused", "unconverged"] = "failed"
    is_outage = False
    """Whether the error is no fault of the run's, and would fail any other run too."""


class UsageError(TreadleError):
    """The caller gave a bad argument, file, type, tool or program."""


class UnknownRun(UsageError):
    """No stored run has this id."""


class Conflict(UsageError):
    """The id is taken, or the run is in no state for what was asked."""


class StepError(TreadleError):
    """An instruction failed. It changed no variable, and its frame can act on the error."""

    def __init__(self, message: str, *, retryable: bool = True, limit: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable
        """False once retries are spent or cannot help, so that the enclosing frames do not try again."""
        self.status = "limit" if limit else "failed"

    def within(self, where: str) -> StepError:
        return StepError(f"{where}: {self}", retryable=self.retryable, limit=self.status == "limit")


class LimitError(TreadleError):
    """A limit of the whole run is spent."""

    status = "limit"


class BackendError(TreadleError):
    """The engine could not start, or has stopped working."""

    is_outage = True


class Refused(BackendError):
    """The engine would not take one request, and still works for others."""

    is_outage = False


class StoreError(TreadleError):
    """The journal cannot be read or written."""

    is_outage = True


class Paused(TreadleError):
    """The run cannot go on until a person decides."""

    status = "paused"


Diagnosis = Literal["oscillation", "idling", "drift", "over-editing", "invalid", "rejected", "stopped", "rounds"]


class Unconverged(TreadleError):
    """A chain has stopped unfinished."""

    status = "unconverged"

    def __init__(self, diagnosis: Diagnosis, detail: str) -> None:
        super().__init__(f"the chain did not converge ({diagnosis}): {detail}")
        self.diagnosis = diagnosis


def past_limit(name: str, value: float) -> str:
    return f"the `{name}` limit of {value:.15g} is reached; raise it with --limit {name}=N"


def one_line(error: BaseException) -> str:
    """The cause of a library's error, short enough to end a sentence of ours."""
    if isinstance(error, BaseExceptionGroup):
        return one_line(error.exceptions[0])
    if isinstance(error, ValidationError):
        problems = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()[:3]]
        return "; ".join(f"{place}: {problem}" if place else problem for place, problem in problems)
    return " ".join(str(error).split())[:400].encode(errors="replace").decode() or type(error).__name__
