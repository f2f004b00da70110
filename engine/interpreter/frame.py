"""A frame: its variables, its program counter and its place in the call stack."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from treadle.engine.core import events
from treadle.engine.core.results import LoopReport
from treadle.engine.data.table import Table
from treadle.engine.interpreter import shaping
from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.retries import Attempt
from treadle.engine.interpreter.siblings import Siblings
from treadle.engine.interpreter.values import Value
from treadle.engine.tools.call_cache import ToolCallCache
from treadle.engine.tools.sandbox import too_large
from treadle.grammars.errors import StepError
from treadle.grammars.instructions import Instruction
from treadle.grammars.types import ValueType


@dataclass(slots=True)
class Allowance:
    """The instructions that the model may still write within one loop item."""

    left: int


@dataclass(slots=True)
class Frame:
    """One task, routine or loop body while it runs."""

    run: RunContext
    variables: dict[str, Value]
    returns: ValueType
    stack: tuple[str, ...]
    path: str = ""
    site: str = ""
    """The path without items and attempts: the same for every run of one written instruction."""
    counter: int = 0
    restarts: int = 0
    attempt: Attempt = field(default_factory=Attempt)
    call_cache: ToolCallCache = field(default_factory=ToolCallCache)
    allowance: Allowance | None = None
    siblings: Siblings | None = None
    """The items of the innermost loop that this frame lies in."""
    waiting: int = 0
    """How many frames above this one there are in which the model still has to write a return."""
    by_model: bool = False
    is_under_model: bool = False
    """An instruction that the model wrote has led to this frame."""
    request: str = ""
    """The task of the outermost frame in which the model writes the steps. A person wrote that task."""
    instruction: Instruction | None = None
    """The one that is being executed."""
    is_body: bool = False
    """Whether the frame is a loop's body, run for one item."""
    is_at_result: bool = False
    """The value of the current written instruction is what the frame returns."""
    loops: list[LoopReport] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return len(self.stack) - 1

    @property
    def is_planned(self) -> bool:
        """Whether it is the model, and not a program, that has asked for this frame's work."""
        return self.by_model or self.is_under_model

    @property
    def step(self) -> str:
        """The path of the current instruction."""
        counter = f"{self.counter}~{self.restarts}" if self.restarts else self.counter
        return f"{self.path}/{counter}" if self.path else str(counter)

    @property
    def data(self) -> dict[str, Any]:
        return {name: value.data for name, value in self.variables.items()}

    @property
    def found_nothing(self) -> bool:
        """Whether the model's latest result is that it looked in vain, so that it may answer "not found"."""
        latest = next(reversed(self.variables.values()), None)
        if not (self.by_model and latest and latest.not_found):
            return False
        return latest.data is None or all(item is None for item in latest.data)

    def get(self, name: str) -> Value:
        if name not in self.variables:
            raise StepError(f"there is no variable named {name}", retryable=False)
        return self.variables[name]

    def referred(self, reference: str) -> Value:
        """The value that NAME or NAME.FIELD refers to."""
        name, has_field, key = reference.partition(".")
        value = self.get(name)
        if has_field and not (isinstance(value.data, dict) and key in value.data):
            raise StepError(f"{name} has no field {key!r}")
        return Value(value.data[key], sources=value.sources) if has_field else value

    @property
    def instructions_left(self) -> int:
        """How many instructions the model may still write here, less a return for each frame waiting on this one."""
        return (self.allowance.left if self.allowance else self.run.budget.instructions_left) - self.waiting

    def start_step(self, started: Callable[[str | None], events.Event]) -> None:
        """Counts the current instruction, and emits the event that `started` makes of its site if it was counted.

        A written instruction counts once, however many items and retries run it.
        """
        budget, site = self.run.budget, f"{self.site}/{self.counter}"
        if self.by_model and self.allowance:
            self.allowance.left -= 1
        elif self.by_model or not budget.has_counted(site):
            self.run.log.emit_paid(started(site), lambda: budget.take_instruction(site))
            return
        self.run.log.emit(started(None))

    def child(
        self, path: str, variables: dict[str, Value], returns: ValueType, attempt: Attempt, calls: ToolCallCache
    ) -> Frame:
        """A frame under the current instruction, which sees only `variables`."""
        return Frame(
            self.run,
            variables,
            returns,
            self.stack,
            path,
            site=f"{self.site}/{self.counter}",
            attempt=attempt,
            call_cache=calls,
            allowance=self.allowance,
            siblings=self.siblings,
            is_under_model=self.is_planned,
            request=self.request,
            waiting=self.waiting + self.by_model,
        )

    def result(self, value: Value) -> Value:
        """`value` as this frame's result, checked against the type that its caller asked for."""
        data, returns = value.data, self.returns
        not_found = data is None and value.not_found
        try:
            if isinstance(data, Table):
                data, not_found = self._from_table(data)
            else:
                is_number_for_text = returns.kinds == {"string"} and not returns.labels and type(data) in (int, float)
                data = None if not_found else returns.check(str(data) if is_number_for_text else data)
        except ValueError as error:
            raise StepError(f"the value returned has the wrong type: {error}") from None
        return replace(value, data=data, not_found=not_found, loops=tuple(self.loops))

    def _from_table(self, table: Table) -> tuple[Any, bool]:
        """The table in the form that the caller asked for, and whether it says that nothing was found."""
        if not self.path and table.nbytes > self.run.limits.value_bytes:
            raise too_large(self.run.limits, "the table is too large for an answer")
        # With no type asked for, a program gives rows whatever their number, and the model's one cell is its answer.
        is_cell = self.by_model and not self.returns.core and table.is_result and len(table) == len(table.names) == 1
        if shaping.is_blank(table) and (is_cell or not self.returns.kinds & {"array", "object"}):
            return None, True
        if shaping.takes_rows(self.returns) and not is_cell:
            return table, False
        return shaping.shaped(table, self.returns), False
