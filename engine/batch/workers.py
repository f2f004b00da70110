"""What takes one row to its result."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

from treadle.engine import continuing
from treadle.engine.journal.store import scoped
from treadle.engine.results import Result, RunRequest, Usage
from treadle.engine.session import Caller, Session
from treadle.grammars.errors import UsageError


class Worker(Protocol):
    width: int
    """How many rows to keep in flight."""

    async def execute(self, scope: str, name: str, request: RunRequest, again: bool) -> dict[str, Any]:
        """The row's result as JSON data. It raises only what would fail every other row too."""


def refusal(error: str) -> dict[str, Any]:
    return Result(id="", status="failed", error=error, usage=Usage()).model_dump()


class BadRow(Exception):
    pass


@dataclass
class LocalWorker:
    session: Session
    caller: Caller

    def __post_init__(self) -> None:
        self.width = self.session.settings.concurrency

    async def execute(self, scope: str, name: str, request: RunRequest, again: bool) -> dict[str, Any]:
        """A row that may have been begun before goes on from its journal, with its time limit anew."""
        session, caller = self.session, replace(self.caller, scope=scope)
        store = session.store if caller.stored else None
        try:
            job = session.job(name, request, session.limits.changed(request.limits), caller)
        except UsageError as error:
            raise BadRow(str(error)) from None
        if again and store and store.status(scoped(scope, name)):
            limits = job.limits.model_copy(
                update={"seconds": job.limits.seconds + store.history(scoped(scope, name)).seconds}
            )
            result = await continuing.resume(
                session, name, continuing.Amendments(limits.model_dump(), request.returns), caller
            )
        else:
            result = await session.begin(job, caller)
        if result._problem and result._problem.is_outage:
            raise result._problem
        return result.model_dump() | ({"run": scoped(scope, name)} if store else {})
