"""Everything that a run does, as typed events. The journal stores them, so their names and fields are its format.

No two events of a run share both their type and their path (see `paths`), apart from those of the run as a whole.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from treadle.engine.core.outputs import Output
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Result, Source
from treadle.engine.core.setup import Setup
from treadle.grammars.instructions import Instruction
from treadle.grammars.jsontext import Rows
from treadle.grammars.template import Template


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a run, at the place that `path` names."""

    path: str


type Listener = Callable[[Event], None]


@dataclass(frozen=True, slots=True)
class RunStarted(Event):
    """A new run begins, with this request."""

    id: str
    request: RunRequest
    returns: Mapping[str, Any]
    setup: Setup | None
    """The run's settings and grants, or None for a run that is not stored."""
    fields: Mapping[str, Any] | None = None
    """The schemas of a chain's further fields."""
    notes: Sequence[str] = ()
    """What was left out or changed when the inputs were read from their files."""


@dataclass(frozen=True, slots=True)
class RunResumed(Event):
    """A stored run, or a fork of one, goes on."""

    name: str
    setup: Setup
    changes: Sequence[str]
    """What has changed in the setup since the run last ran."""


@dataclass(frozen=True, slots=True)
class Undone(Event):
    """The events with these numbers no longer stand: what they record is tried again."""

    numbers: Sequence[int]


@dataclass(frozen=True, slots=True)
class EngineStarting(Event):
    """The run waits for the model to load."""


@dataclass(frozen=True, slots=True)
class EngineReady(Event):
    """The model that the run waited for has loaded."""


@dataclass(frozen=True, slots=True)
class ModelUsed(Event):
    """The run uses this model, with a context of this many tokens."""

    model: str
    context: int


@dataclass(frozen=True, slots=True)
class FrameOpened(Event):
    """A frame begins, with these variables."""

    stack: Sequence[str]
    """The task or routine of each frame, from the top one down to this."""
    variables: Mapping[str, Any]
    by_model: bool


@dataclass(frozen=True, slots=True)
class FrameClosed(Event):
    """A frame has ended, with a value or an error."""

    value: Any
    error: str | None


@dataclass(frozen=True, slots=True)
class VariablesSet(Event):
    """A fork sets these variables before the instruction at this path."""

    variables: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Decoded(Event):
    """The model wrote an instruction, a leaf's answer or a thought."""

    output: Output
    discarded: str | None
    shown: Sequence[str]
    """The prompt's text, in pieces that prompts with the same start share."""
    prompt: Sequence[int] = ()
    template: Template = ()


@dataclass(frozen=True, slots=True)
class StepStarted(Event):
    """An instruction begins to execute."""

    instruction: Instruction
    stack: Sequence[str]
    counted: str | None = None
    """The instruction's site, if it was taken from the run's budget here."""


@dataclass(frozen=True, slots=True)
class StepFinished(Event):
    """An instruction has ended, with the variables that it changed or with an error."""

    instruction: Instruction
    changed: Mapping[str, Any]
    error: str | None
    final: bool = False
    """Whether the step's error is not retryable."""
    limit: bool = False
    calls: Sequence[str] = ()
    """The tool calls that a failed step made, by path."""
    waited: float | None = None
    """The seconds that the step waited for a free worker of the sandbox or of SQL."""


@dataclass(frozen=True, slots=True)
class Approved(Event):
    """A person has approved a tool call."""

    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolStarted(Event):
    """A tool is about to be called. The event comes first, so that the intent is on record."""

    name: str
    arguments: Mapping[str, Any]
    repeatable: bool


Fault = Literal["arguments", "refused", "raised", "timeout", "lost", "result"]


@dataclass(frozen=True, slots=True)
class ToolFinished(Event):
    """A tool call has ended. One that had bad arguments, or was refused, finishes without having started."""

    name: str
    value: Any
    error: str | None
    fault: Fault | None = None


@dataclass(frozen=True, slots=True)
class Queried(Event):
    """One pass over an SQL query. It gave the result, or else the values that a leaf must answer first."""

    rows: Rows | None
    leaf: Sequence[str] = ()
    """`ask` and its question, or `label` and its labels."""
    values: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class LoopStarted(Event):
    """A loop begins, and the run's budget has granted its items."""

    items: int
    lengths: Sequence[int] = ()
    """Each item's characters, where the model's tokenizer cut them from a text."""


@dataclass(frozen=True, slots=True)
class ItemFinished(Event):
    """One item of a loop has its value, or was skipped."""

    value: Any
    probability: float | None = None
    skipped: str | None = None
    missed: bool = False
    """Whether the item's answer is "not found"."""
    sources: Sequence[Source] = ()
    calls: Sequence[str] = ()
    """The tool calls that the item made, by path."""
    nested: bool = False
    """The item holds loops of its own, so this event alone cannot restore it."""


@dataclass(frozen=True, slots=True)
class RoundStarted(Event):
    """A round of a chain begins, from this state."""

    state: Mapping[str, Any]
    stack: Sequence[str]
    counted: str | None


@dataclass(frozen=True, slots=True)
class Checked(Event):
    """The verdict of the user's check on a round."""

    action: Literal["accept", "edit", "reject", "stop"]
    note: str
    changes: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class RoundFinished(Event):
    """A round of a chain has ended, leaving this state."""

    state: Mapping[str, Any]
    problem: str | None = None
    """Why the round was rolled back, which left the state as it was."""


@dataclass(frozen=True, slots=True)
class Retried(Event):
    """The run's budget has granted a retry."""

    reason: str


@dataclass(frozen=True, slots=True)
class RunFinished(Event):
    """The run has ended, with this result."""

    result: Result
