"""A frame: its variables, its program counter and its place in the call stack."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from treadle.engine import events
from treadle.engine.data.passages import Corpus
from treadle.engine.interpreter.ledger import Ledger
from treadle.engine.interpreter.siblings import Siblings
from treadle.engine.interpreter.values import Value
from treadle.engine.results import LoopReport
from treadle.grammars.errors import StepError
from treadle.grammars.types import ValueType

if TYPE_CHECKING:
    from treadle.engine.interpreter.run import Run


@dataclass(frozen=True, slots=True)
class Attempt:
    """What a retry knows of the tries before it."""

    number: int = 0
    error: str = ""
    cap_scale: int = 1
    temperature: float = 0.0
    """That of a first attempt."""

    def after(self, error: str, capped: bool = False) -> Attempt:
        return Attempt(self.number + 1, error, self.cap_scale * (2 if capped else 1), self.temperature)


@dataclass(slots=True)
class Allowance:
    """The instructions that the model may still write within one loop item."""

    left: int


@dataclass(slots=True)
class Frame:
    run: Run
    variables: dict[str, Value]
    returns: ValueType
    stack: tuple[str, ...]
    path: str = ""
    site: str = ""
    """The path without items and attempts: the same for every run of one written instruction."""
    counter: int = 0
    restarts: int = 0
    attempt: Attempt = Attempt()
    ledger: Ledger = field(default_factory=Ledger)
    allowance: Allowance | None = None
    siblings: Siblings | None = None
    """The items of the innermost loop that this frame lies in."""
    waiting: int = 0
    """Frames above this one in which the model still has to write a return."""
    by_model: bool = False
    is_body: bool = False
    """This is a loop's body, run for one item."""
    is_at_result: bool = False
    """The value of the current written instruction is what the frame returns."""
    loops: list[LoopReport] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return len(self.stack) - 1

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
        if not (self.by_model and latest and latest.missed):
            return False
        return latest.data is None or all(item is None for item in latest.data)

    def get(self, name: str) -> Value:
        if name not in self.variables:
            raise StepError(f"there is no variable named {name}", final=True)
        return self.variables[name]

    def take_changes(self) -> bool:
        """Sets the variables that a fork changed before this step, and says whether there were any."""
        if changes := self.run.past.get(events.VariablesSet, self.step):
            self.variables |= {name: Value(data, Corpus(name, data)) for name, data in changes.variables.items()}
        return bool(changes)

    def child(self, path: str, variables: dict[str, Value], returns: ValueType, **changes: Any) -> Frame:
        """A frame under the current instruction, which sees only `variables`."""
        fields = {
            "stack": self.stack,
            "attempt": self.attempt,
            "ledger": Ledger(self.ledger),
            "allowance": self.allowance,
            "siblings": self.siblings,
            "waiting": self.waiting + self.by_model,
        }
        site = f"{self.site}/{self.counter}"
        return Frame(self.run, variables, returns, path=path, site=site, **{**fields, **changes})

    def result(self, value: Value) -> Value:
        """`value` as this frame's result, checked against the type that its caller asked for."""
        missed = value.data is None and value.missed
        data = value.data
        if self.returns.kinds == {"string"} and not self.returns.labels and type(data) in (int, float):
            data = str(data)
        try:
            data = None if missed else self.returns.check(data)
        except ValueError as error:
            raise StepError(f"the value returned has the wrong type: {error}") from None
        return replace(value, data=data, missed=missed, loops=tuple(self.loops))
