"""Everything that a run does, as typed events.

Each is keyed by its path, never by its order of arrival. In `3:7@1/0`, 3 is the top frame's counter, 7 the loop item,
@1 that item's second attempt, and 0 the counter of the frame inside it. The top frame's own path is empty.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from treadle.engine.decoder import Output
    from treadle.engine.results import Result, RunRequest
    from treadle.grammars.instructions import Instruction
    from treadle.grammars.template import Template


@dataclass(frozen=True, slots=True)
class Event:
    path: str


Listener: TypeAlias = Callable[[Event], None]


@dataclass(frozen=True, slots=True)
class RunStarted(Event):
    id: str
    request: RunRequest
    returns: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class EngineStarting(Event):
    """The run waits for the model to load."""


@dataclass(frozen=True, slots=True)
class EngineReady(Event):
    pass


@dataclass(frozen=True, slots=True)
class FrameOpened(Event):
    stack: Sequence[str]
    """The task or routine of each frame, from the top one down to this."""
    variables: Mapping[str, Any]
    by_model: bool


@dataclass(frozen=True, slots=True)
class FrameClosed(Event):
    value: Any
    error: str | None


@dataclass(frozen=True, slots=True)
class Decoded(Event):
    """The model wrote an instruction, a leaf's answer or a thought."""

    prompt: Sequence[int]
    template: Template
    output: Output
    discarded: str | None


@dataclass(frozen=True, slots=True)
class StepStarted(Event):
    instruction: Instruction
    stack: Sequence[str]


@dataclass(frozen=True, slots=True)
class StepFinished(Event):
    instruction: Instruction
    changed: Mapping[str, Any]
    error: str | None


@dataclass(frozen=True, slots=True)
class ToolStarted(Event):
    """Sent before the tool runs, so that it records the intent."""

    name: str
    arguments: Mapping[str, Any]
    repeatable: bool


@dataclass(frozen=True, slots=True)
class ToolFinished(Event):
    name: str
    value: Any
    error: str | None


@dataclass(frozen=True, slots=True)
class LoopStarted(Event):
    """The run's budget has granted this many items."""

    items: int


@dataclass(frozen=True, slots=True)
class ItemFinished(Event):
    value: Any
    probability: float | None
    skipped: str | None


@dataclass(frozen=True, slots=True)
class Retried(Event):
    """The run's budget has granted a retry."""

    reason: str


@dataclass(frozen=True, slots=True)
class RunFinished(Event):
    result: Result
