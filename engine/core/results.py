"""The result of a run, in the form that every interface shares."""

from collections.abc import Callable, Mapping
from operator import not_
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from treadle.engine.core.items import spread, unused
from treadle.grammars.errors import Diagnosis, TreadleError, UsageError
from treadle.grammars.instructions import Program
from treadle.grammars.jsontext import Rows
from treadle.grammars.types import ValueType

Status = Literal["queued", "running", "done", "failed", "limit", "paused", "cancelled", "unconverged"]
_IF_GIVEN: Any = Field(None, exclude_if=lambda value: value is None)


class Record(BaseModel):
    """The base of the frozen models that report on runs."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Source(Record):
    """Where an answer came from. `quote` is the input's own text."""

    input: str
    place: str
    quote: str
    field: str | None = _IF_GIVEN
    """For evidence, the part of the answer that it is for, as a JSON Pointer. The quote is then `text[start:end]`."""
    start: int | None = _IF_GIVEN
    end: int | None = _IF_GIVEN
    file: str | None = _IF_GIVEN
    page: int | None = _IF_GIVEN


class Skipped(Record):
    loop: str
    item: int
    reason: str


class LoopReport(Record):
    path: str
    over: str
    items: int
    counts: dict[str, int] | None
    """How often each label was given, if the loop's results are labels."""
    not_found: list[int]
    skipped: list[Skipped] = Field([], exclude=True)
    rows: list[Any] = Field([], exclude=True, repr=False)
    results: list[Any] = Field([], exclude=True, repr=False)
    probabilities: list[float | None] = Field([], exclude=True, repr=False)

    def table(self, fields: bool = False) -> list[dict[str, Any]]:
        """Each item's own columns, then its `answer`, `probability` and `note`, renamed if the item has those.

        With `fields`, answers that are objects get a column for each field.
        """
        rows = [row if isinstance(row, Mapping) else {"item": row} for row in self.rows]
        answers = spread(self.results) if fields else [{"answer": result} for result in self.results]
        taken = {key for row in rows for key in row}
        names: list[str] = []
        for name in (*(answers[0] if answers else ()), "probability", "note"):
            names.append(unused(name, {*taken, *names}))
        notes = dict.fromkeys(self.not_found, "not found") | {s.item: f"skipped: {s.reason}" for s in self.skipped}
        added = zip(rows, answers, self.probabilities, map(notes.get, range(self.items)), strict=True)
        return [{**row, **dict(zip(names, (*cells.values(), *rest), strict=True))} for row, cells, *rest in added]


PendingReason = Literal["approval", "interrupted", "repeat", "budget"]
"""Why work waits: it needs approval, may already have taken effect, may repeat a mended row's, or is over budget."""


class Pending(Record):
    """A tool call that waits for a person."""

    step: str
    tool: str
    arguments: dict[str, Any]
    reason: PendingReason


class Effect(Record):
    """A call that was made of a tool that is not repeatable."""

    step: str
    tool: str
    arguments: dict[str, Any]
    outcome: Literal["done", "failed", "unknown"]
    """Whether the tool returned, raised an error, or gave no usable answer."""
    result: Any = None


class ToolCall(Record):
    """A call of one of the client's own tools, which the client is to make."""

    id: str
    name: str
    arguments: dict[str, Any]


class Replay(Record):
    """The outcome of replaying a stored run: whether it came out the same, and where it first differed."""

    id: str
    same: bool
    steps: int
    """How many steps were executed again."""
    difference: str | None = None
    step: str | None = None
    """The path of the first difference."""
    changes: list[str] = []


class Usage(Record):
    TOKENS: ClassVar = ("model_requests", "prompt_tokens", "cached_tokens", "decoded_tokens", "forced_tokens")

    instructions: int = 0
    model_requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    decoded_tokens: int = 0
    forced_tokens: int = 0
    seconds: float = 0.0
    discarded_outputs: int = 0


class Result(Record):
    id: str
    status: Status
    answer: Any = None
    error: str | None = None
    skipped: list[Skipped] = []
    usage: Usage
    not_found: bool = False
    probability: float | None = None
    probabilities: dict[str, float] = Field({}, exclude_if=not_)
    """The probability of each choice among an object's fields, by its JSON Pointer."""
    sources: list[Source] = []
    loops: list[LoopReport] = []
    state: dict[str, Any] | None = None
    """A chain's last good state."""
    tool_calls: list[ToolCall] = Field([], exclude_if=not_)
    """For a conversation, the calls that the model asks its client to make."""
    truncated: bool = Field(False, exclude_if=not_)
    """For a conversation, the answer is a text that was cut short."""
    turn_tokens: tuple[int, int] | None = _IF_GIVEN
    """For a conversation whose reply the model wrote directly, the lengths of the prompt and of the reply."""
    diagnosis: Diagnosis | None = None
    pending: list[Pending] = []
    effects: list[Effect] = []
    """For a run that is not done, the calls with effects that it made."""
    notes: list[str] = []
    """What was left out or changed when the inputs were read from their files."""
    changes: list[str] = []
    """For a resumed or forked run, what was not as recorded."""

    _returns: ValueType | None = PrivateAttr(None)
    _problem: TreadleError | None = PrivateAttr(None)
    _rows: Rows | None = PrivateAttr(None)
    _export: Callable[[str | None], Program] | None = PrivateAttr(None)

    @property
    def parsed(self) -> Any:
        """The answer as an instance of the Python type that was given as `returns`."""
        return (
            self._returns.parse(self.answer if self._rows is None else self._rows)
            if self._returns and self.answer is not None
            else self.answer
        )

    def export(self, name: str | None = None) -> dict[str, Any]:
        """The run's successful steps as a program, which is a routine if it has a `name`. Raises UsageError."""
        if not self._export:
            raise UsageError("this result has no steps with it; export its run from the store")
        return self._export(name).as_json()


class RowResult(Result):
    """The result of one row of a batch."""

    line: int
    run: str | None = None
    """The name of the row's run in the store."""
    answered_by: Literal["model", "classifier"] | None = _IF_GIVEN
    """Who gave the answer, in a job with `agreement`."""
