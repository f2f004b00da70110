"""A request, checked against what it may use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle.engine import events
from treadle.engine.chain.checks import Check
from treadle.engine.interpreter.check import Checker
from treadle.engine.journal.setup import Setup
from treadle.engine.results import Effect, RunRequest
from treadle.engine.settings import Limits
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Grants, Routine
from treadle.grammars.errors import UsageError
from treadle.grammars.instructions import Program
from treadle.grammars.types import ValueType


@dataclass(frozen=True)
class Job:
    id: str
    request: RunRequest
    returns: ValueType
    inputs: Mapping[str, Any]
    limits: Limits
    callables: Mapping[str, Tool | Routine]
    written: int
    """The instructions in its program."""
    fields: Mapping[str, ValueType]
    check: Check | None = None
    notes: Sequence[str] = ()
    earlier_effects: Sequence[Effect] = ()

    def start(self, setup: Setup | None) -> events.RunStarted:
        schemas = {name: kind.schema for name, kind in self.fields.items()}
        return events.RunStarted(
            "", self.id, self.request, self.returns.schema, setup, schemas or None, self.notes or ()
        )

    @classmethod
    def of(
        cls, name: str, request: RunRequest, limits: Limits, grants: Grants, callables: Mapping[str, Tool | Routine]
    ) -> "Job":
        """Raises UsageError for a request that is wrong in itself."""
        program, inputs = request.program, dict(request.inputs)
        returns = _type("`returns`", program.returns if program and request.returns is None else request.returns)
        fields = {key: _type(f"field {key}", spec) for key, spec in request.fields.items()}
        if shared := inputs.keys() & grants.folders:
            raise UsageError(f"an input and a granted folder are both named {min(shared)}")
        if not program:
            return cls(name, request, returns, inputs, limits, callables, 0, fields)
        for key, spec in program.parameters.items():
            if key not in inputs:
                raise UsageError(f"the program needs the input {key}")
            try:
                inputs[key] = ValueType.of(spec).check(inputs[key])
            except ValueError as error:
                raise UsageError(f"the input {key} does not fit the program: {error}") from None
        callables = with_program(callables, program)
        written = Checker("the program", callables, grants.folders).check(program.instructions, inputs)
        return cls(name, request, returns, inputs, limits, callables, written, fields)


def with_program(callables: Mapping[str, Tool | Routine], program: Program) -> Mapping[str, Tool | Routine]:
    """A program with a name can call itself."""
    return {**callables, program.name: Routine(program)} if program.name else callables


def _type(what: str, spec: Any) -> ValueType:
    try:
        return ValueType.of(spec)
    except ValueError as error:
        raise UsageError(f"bad {what}: {error}") from None
