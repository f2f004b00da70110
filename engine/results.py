"""The shapes that every interface shares: a request for a run, and its result."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from treadle.engine.data.writing import unused
from treadle.engine.events import Event
from treadle.grammars.errors import Diagnosis, TreadleError
from treadle.grammars.instructions import Closed, LabelSet, Name, Program
from treadle.grammars.reasoning import check_field
from treadle.grammars.types import ValueType

Status = Literal["queued", "running", "done", "failed", "limit", "paused", "cancelled", "unconverged"]


class RunRequest(Closed):
    id: str | None = Field(None, min_length=1, max_length=200)
    task: str | None = None
    inputs: dict[Name, Any] = {}
    returns: Any = None
    mode: Literal["run", "reason"] = "run"
    program: Program | None = None
    limits: Any = None
    labels: dict[str, LabelSet] = {}
    fields: dict[Annotated[str, AfterValidator(check_field)], Any] = {}
    """The types of a chain's further fields."""
    temperature: float | None = Field(None, ge=0, le=2)

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.task and self.task.strip()) and not self.program:
            raise ValueError("give a question" if self.mode == "reason" else "give a task or a program")
        if self.mode == "reason" and (self.program or self.labels):
            raise ValueError("a chain takes neither a program nor labels")
        if self.mode == "run" and (self.fields or self.temperature is not None):
            raise ValueError("`fields` and `temperature` are for the mode `reason`")
        return self

    @property
    def title(self) -> str:
        return self.task or (self.program and self.program.name) or "program"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Source(Record):
    """Where an answer came from. `quote` is the input's own text."""

    input: str
    place: str
    quote: str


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

    def table(self) -> list[dict[str, Any]]:
        """Each item's own columns, then its `answer`, `probability` and `note`, renamed if the item has those."""
        rows = [row if isinstance(row, Mapping) else {"item": row} for row in self.rows]
        taken = {key for row in rows for key in row}
        names = [unused(name, taken) for name in ("answer", "probability", "note")]
        notes = dict.fromkeys(self.not_found, "not found") | {s.item: f"skipped: {s.reason}" for s in self.skipped}
        added = zip(self.results, self.probabilities, map(notes.get, range(self.items)), strict=True)
        return [{**row, **dict(zip(names, cells, strict=True))} for row, cells in zip(rows, added, strict=True)]


PendingReason = Literal["approval", "interrupted", "repeat"]
"""The tool needs approval, the call may already have taken effect, or a mended batch row may be repeating one."""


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
    """It returned, it raised an error, or it gave no usable answer."""
    result: Any = None


class Replay(Record):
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
    sources: list[Source] = []
    loops: list[LoopReport] = []
    state: dict[str, Any] | None = None
    """A chain's last good state."""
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
    _history: list[Event] = PrivateAttr(default_factory=list)

    @property
    def parsed(self) -> Any:
        """The answer as an instance of the Python type that was given as `returns`."""
        return self._returns.parse(self.answer) if self._returns and self.answer is not None else self.answer

    def export(self, name: str | None = None) -> dict[str, Any]:
        """The run's successful steps as a program, which is a routine if it has a `name`. Raises UsageError."""
        from treadle.engine.interpreter.export import export

        return export(self._history, name).as_json()


class RowResult(Result):
    """The result of one row of a batch."""

    line: int
    run: str | None = None
    """Its name in the store."""
