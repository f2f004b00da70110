"""A request that has been checked against what it may use, and is ready to run."""

import asyncio
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from treadle.engine.core import events
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Effect
from treadle.engine.core.settings import Limits
from treadle.engine.core.setup import Setup
from treadle.engine.data.frames import answer_type
from treadle.engine.data.table import Table
from treadle.engine.interpreter.chain.checks import Check
from treadle.engine.interpreter.checker import Checker
from treadle.engine.interpreter.output_cache import OutputCache
from treadle.engine.runtime.resources import Resources
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Grants, Routine
from treadle.grammars.errors import UsageError
from treadle.grammars.instructions import Program
from treadle.grammars.types import ValueType


def new_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class Caller:
    """What an interface adds to a request: its listener, its own tools, and how the run is stored and queued."""

    listener: events.Listener | None = None
    tool_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.get_running_loop
    tools: Grants | None = None
    scope: str = ""
    """The batch job or API key within which the run's id is unique."""
    stored: bool = True
    in_bulk: bool = False
    """The run is a row of a batch. It is stored only from its first call, and a choice gets no sources."""
    check: Check | None = None
    salt: str = ""
    """Callers with different salts share no prefix cache, no sandbox and no SQL worker."""
    background: bool = False
    """The run's outputs wait for those of every run that is not in the background."""
    metadata: Mapping[str, Any] | None = None
    """Data that is kept with the run, for the caller to read back."""
    notes: Sequence[str] = ()
    """What was left out or changed when the inputs were read from their files."""
    earlier_effects: Sequence[Effect] = ()
    """The calls with effects that the run's batch row made before it was mended."""
    outputs: OutputCache | None = None
    """The outputs that the run shares with the other rows of its batch."""
    on_text: Callable[[str], None] | None = None
    """Is given each piece of a conversation's reply as it is written."""


@dataclass(frozen=True)
class RunSpec:
    """Everything that is particular to one run."""

    id: str
    request: RunRequest
    caller: Caller
    limits: Limits
    callables: Mapping[str, Tool | Routine]
    inputs: Mapping[str, Any]
    returns: ValueType
    fields: Mapping[str, ValueType]
    """The types of a chain's further fields."""
    written: int
    """The number of instructions in the run's program."""
    notes: Sequence[str]
    """What was left out or changed when the run's inputs and the granted folders were read."""

    @classmethod
    def of(
        cls,
        request: RunRequest,
        caller: Caller,
        resources: Resources,
        limits: Limits | None = None,
        callables: Mapping[str, Tool | Routine] | None = None,
    ) -> Self:
        """Checks a request, and resolves its limits, callables and types.

        Raises UsageError for a request that is wrong in itself. A stored run gives its own limits or callables.
        """
        program, inputs, folders = request.program, dict(request.inputs), resources.grants.folders
        limits = limits or resources.limits.changed(request.limits)
        if callables is None:
            callables = resources.callables(limits, caller.salt) | (caller.tools.callables if caller.tools else {})
        returns = _type("`returns`", program.returns if program and request.returns is None else request.returns)
        fields = {key: _type(f"field {key}", spec) for key, spec in request.fields.items()}
        if shared := inputs.keys() & folders:
            raise UsageError(f"an input and a granted folder are both named {min(shared)}")
        if request.evidence and not (folders or any(not isinstance(value, Table) for value in inputs.values())):
            raise UsageError("evidence is quoted from the inputs, and none of them is a text")
        written = 0
        if program:
            inputs |= {key: _parameter(key, spec, inputs) for key, spec in program.parameters.items()}
            callables = with_program(callables, program)
            written = Checker("the program", callables, folders).check(program.instructions, inputs)
        notes = list(dict.fromkeys([*caller.notes, *(note for folder in folders.values() for note in folder.notes)]))
        return cls(request.id or new_id(), request, caller, limits, callables, inputs, returns, fields, written, notes)

    def started(self, setup: Setup | None) -> events.RunStarted:
        """The first event of the run."""
        schemas = {name: kind.schema for name, kind in self.fields.items()}
        return events.RunStarted(
            "", self.id, self.request, self.returns.schema, setup, schemas or None, self.notes or ()
        )


def _parameter(name: str, spec: Any, inputs: Mapping[str, Any]) -> Any:
    if name not in inputs:
        raise UsageError(f"the program needs the input {name}")
    try:
        return ValueType.of(spec).check(inputs[name])
    except ValueError as error:
        raise UsageError(f"the input {name} does not fit the program: {error}") from None


def with_program(callables: Mapping[str, Tool | Routine], program: Program) -> Mapping[str, Tool | Routine]:
    """The callables, and the program itself if it has a name, so that it can call itself."""
    return {**callables, program.name: Routine(program)} if program.name else callables


def _type(what: str, spec: Any) -> ValueType:
    try:
        return answer_type(spec)
    except ValueError as error:
        raise UsageError(f"bad {what}: {error}") from None
