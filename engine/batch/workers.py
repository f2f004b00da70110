"""Workers, which run one row of a batch to its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Effect, Result, Usage
from treadle.engine.interpreter.output_cache import OutputCache
from treadle.engine.journal.effects import without
from treadle.engine.journal.store import scoped
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.resume import Amendments, resume
from treadle.engine.runtime.runner import run_new
from treadle.engine.runtime.spec import Caller, RunSpec
from treadle.grammars.errors import UsageError


class Worker(Protocol):
    """Runs the rows of a batch, in this process or on a cluster."""

    width: int
    """How many rows to keep in flight."""

    async def execute(
        self, scope: str, name: str, request: RunRequest, again: bool, made: Sequence[Effect]
    ) -> dict[str, Any]:
        """The row's result as JSON data. `made` is the calls with effects that its last result listed.

        It raises only BadRow, and what would fail every other row too.
        """


def refusal(error: str, effects: list[Effect]) -> dict[str, Any]:
    return Result(id="", status="failed", error=error, usage=Usage(), effects=effects).model_dump()


class BadRow(Exception):
    """One row cannot be run, while the others can."""


@dataclass
class LocalWorker:
    """Runs rows in this process."""

    resources: Resources
    caller: Caller

    def __post_init__(self) -> None:
        self.width = self.resources.settings.concurrency
        self.caller = replace(self.caller, outputs=self.caller.outputs or OutputCache())

    async def execute(
        self, scope: str, name: str, request: RunRequest, again: bool, made: Sequence[Effect]
    ) -> dict[str, Any]:
        """Runs one row. If it was begun before, it resumes from its journal with a fresh time limit."""
        resources, own = self.resources, scoped(scope, name)
        store = resources.store if self.caller.stored else None
        # A row's runs are named by its number and its content, so a mended row has a run of its own.
        tries = (
            {run: store.history(run) for run in store.named(f"{own.rpartition('-')[0]}-")} if again and store else {}
        )
        earlier = [] if tries else list(made)
        for effects in (history.effects for run, history in tries.items() if run != own):
            earlier += without(effects, earlier)
        if not store and (acted := sorted({effect.tool for effect in made if effect.outcome != "failed"})):
            raise BadRow(f"it is not run again: it has called {', '.join(acted)}, and with no store would do so twice")
        caller = replace(self.caller, scope=scope, earlier_effects=earlier if store else ())
        try:
            spec = RunSpec.of(request.model_copy(update={"id": name}), caller, resources)
        except UsageError as error:
            raise BadRow(str(error)) from None
        if own in tries:
            limits = spec.limits.model_copy(update={"seconds": spec.limits.seconds + tries[own].seconds})
            result = await resume(resources, name, Amendments(limits.model_dump(), request.returns), caller)
        else:
            result = await run_new(resources, spec)
        if result._problem and result._problem.is_outage:
            raise result._problem
        if caller.earlier_effects and result.status != "done":
            result.effects[:0] = without(caller.earlier_effects, result.effects)
        return result.model_dump() | ({"run": own} if store else {})
