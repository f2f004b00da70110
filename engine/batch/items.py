"""What a job asks of each of its rows."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pydantic.json_schema import GenerateJsonSchema

from treadle.engine.batch import openai
from treadle.engine.batch.columns import AnswerColumns
from treadle.engine.batch.documents import FILE, TEXT
from treadle.engine.core.items import shown_of
from treadle.engine.core.requests import RunRequest
from treadle.engine.data.table import Table
from treadle.engine.data.tables.readers import Row
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.expressions import check_name
from treadle.grammars.instructions import Call, Example, Instruction, Loop, Program
from treadle.grammars.shapes import Place, Shape, shape_of
from treadle.grammars.types import ValueType

_BESIDE_A_TASK = RunRequest.model_fields.keys() - {"task", "program"}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class BatchItem(NamedTuple):
    """One row, ready to run."""

    number: int
    row: Row
    id: Any
    digest: str
    """A hash that tells this row from another that is later found in its place."""
    request: RunRequest | None
    problem: str | None
    is_request: bool = False
    is_openai: bool = False
    """It is a line of one of OpenAI's Batch files."""


def variable_for(column: str) -> str:
    """A column's name as a program knows it: `Unit price` is `Unit_price`, and `type` is `type_`."""
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", column)).strip("_")
    for candidate in (name, f"{name}_"):
        try:
            return check_name(candidate)
        except ValueError:
            continue
    return f"column_{name}"


def _calls_in(instructions: Iterable[Instruction]) -> Iterator[Call]:
    for step in instructions:
        if isinstance(step, Call | Loop):
            yield from [step] if isinstance(step, Call) else ()
            yield from _calls_in(step.do or ())


@dataclass(frozen=True)
class BatchConfig:
    """What all the rows of a job share."""

    task: str | None = None
    program: Program | None = None
    returns: Any = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    mode: str = "run"
    plan: bool = False
    """The model writes steps for a row of data, where otherwise it would answer the task as a leaf."""
    shown: Sequence[str] = ()
    """The only columns that the model gets."""
    expected: str | Sequence[str] | None = None
    """The column of known answers, or one for each of some fields."""
    requests: bool = False
    """Each JSON row is a request, which can replace the task or the program."""
    evidence: bool = False
    files: Mapping[str, str] = field(default_factory=dict)
    """For evidence, the file that each of the `inputs` was read from."""
    agreement: float | None = None
    """A classifier answers as many rows as leave this share of all answers equal to the model's."""

    @cached_property
    def shared(self) -> RunRequest:
        """The part of the request that all rows share.

        Its task is a stand-in if the rows bring their own. Raises UsageError.
        """
        fields = {"task": self.task or (None if self.program else "?"), "program": self.program, "mode": self.mode}
        try:
            request = RunRequest.model_validate(
                {**fields, **self._for_evidence, "labels": self.labels, "inputs": self.inputs}
            )
            only = next(iter(request.labels.values())) if len(request.labels) == 1 and self.is_leaf else None
            returns = list(only.labels) if only and self.returns is None else self.returns
            return request.model_copy(update={"returns": None if returns is None else ValueType.of(returns)})
        except ValueError as error:
            raise UsageError(one_line(error)) from None

    @property
    def _for_evidence(self) -> dict[str, Any]:
        return {"evidence": True, "files": dict(self.files)} if self.evidence else {}

    @cached_property
    def columns(self) -> AnswerColumns:
        """The columns for the results, if no row brings a type of its own."""
        shape = shape_of(self.shared.returns or ValueType.of(self.program and self.program.returns))
        is_open = not self.is_leaf and shape.type.core.get("additionalProperties") is not False
        return AnswerColumns(shape, self.evidence, is_open, bool(self.agreement))

    @cached_property
    def known(self) -> tuple[str, ...]:
        """The columns of known answers, which the model never gets."""
        return (self.expected,) if isinstance(self.expected, str) else tuple(self.expected or ())

    @cached_property
    def fields(self) -> dict[str, tuple[Place, Shape]]:
        """The fields of an answer that is an object, by the names of their columns."""
        parts = self.columns.shape.columns() if self.columns.shape else ()
        return {".".join(map(str, place)): (place, part) for place, part in parts}

    @property
    def choices(self) -> list[Any]:
        """The answer's labels, if it is a choice."""
        return list((self.columns.shape and self.columns.shape.type.labels) or ())

    @cached_property
    def _calls(self) -> list[Call]:
        return list(_calls_in(self.program.instructions if self.program else ()))

    @cached_property
    def descriptions(self) -> dict[str, str]:
        given = [*(labels.labels for labels in self.shared.labels.values()), *(c.descriptions for c in self._calls)]
        return {label: text for described in given for label, text in described.items() if text}

    @cached_property
    def examples(self) -> list[Example]:
        declared = (example for labels in self.shared.labels.values() for example in labels.examples)
        return [*declared, *(example for call in self._calls for example in call.examples)]

    def materials(self, row: Row) -> list[Any]:
        """What a leaf may read of a row: all that the model gets of it, or one cell."""
        values = {key: value for key, value in row.values.items() if key not in self.known}
        values = values["inputs"] if isinstance(values.get("inputs"), dict) else values
        shown = shown_of(values, self.shown)
        return [shown, self._taken(shown), *shown.values()]

    def _taken(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """The cells that a program names as its parameters, or all if it names none."""
        named = self.program.parameters if self.program else {}
        return {column: cell for column, cell in cells.items() if variable_for(column) in named} or dict(cells)

    def subject(self, row: Row) -> Any:
        """What a classifier reads of a row of data."""
        known = {key: value for key, value in row.values.items() if key not in self.known}
        cells = self._taken(shown_of(known, self.shown))
        return next(iter(cells.values())) if len(cells) == 1 else cells

    @property
    def is_leaf(self) -> bool:
        return bool(self.task) and not (self.plan or self.program or self.mode == "reason")

    @cached_property
    def _for_data(self) -> RunRequest:
        if not self.is_leaf:
            return self.shared
        returns = self.shared.returns.schema if self.shared.returns else "text"
        leaf = {"op": "call", "task": self.task, "with": [*self.inputs, "item"], "returns": returns}
        return self.shared.model_copy(update={"program": Program.model_validate({"instructions": [leaf]})})

    def fingerprint(self) -> str:
        """A hash of this config, for which no table is turned into rows."""
        inputs = {
            name: {"table": value.fingerprint} if isinstance(value, Table) else value
            for name, value in self.shared.inputs.items()
        }
        return self._fingerprint(self.shared.returns and self.shared.returns.schema, inputs)

    def former_fingerprints(self) -> Iterator[str]:
        """Its hashes in earlier releases, which used a table's rows, and in format 1 pydantic's schema for a type."""
        kind = self.shared.returns
        yield self._fingerprint(kind and kind.schema, self.shared.inputs)
        if kind and kind.adapter:
            yield self._fingerprint(kind.adapter.json_schema(schema_generator=_Untitled), self.shared.inputs)

    def _fingerprint(self, schema: Any, inputs: Mapping[str, Any]) -> str:
        shared = self.shared.model_copy(update={"returns": schema, "inputs": inputs}).model_dump(exclude_defaults=True)
        return jsontext.fingerprint([shared, self.is_leaf, self.shown, self.expected])

    def check(self) -> None:
        """Refuses options that do not go together."""
        if both := set(self.shown) & set(self.known):
            raise UsageError(f"the column {min(both)!r} holds the known answers, so the model cannot get it")
        if self.known[1:] and (stray := set(self.known) - self.fields.keys()):
            fields = ", ".join(self.fields) or "none"
            raise UsageError(
                f"each of several --expected columns is named as a field ({fields}), unlike {min(stray)!r}"
            )
        if self.agreement is not None and not 0.5 <= self.agreement < 1:
            raise UsageError(f"--agreement is a share of at least 0.5 and below 1, such as 0.95, not {self.agreement}")
        is_plain = (self.task or self.program) and self.mode == "run"
        if self.agreement and (not (is_plain and self.choices[1:]) or self.plan or self.evidence or self.requests):
            raise UsageError(
                "--agreement is for a --task or a --program whose answer is one of some labels, without grants,"
                " --plan, --reason, --requests or --evidence"
            )

    def check_columns(self, columns: Sequence[str]) -> None:
        if self.requests:
            raise UsageError("--requests is for rows of JSON; the rows of a table are always data")
        if not (self.task or self.program):
            raise UsageError("the rows of a table need a --task or a --program")
        for name in (*self.shown, *self.known):
            if name not in columns:
                raise UsageError(f"there is no column {name!r}; there are: {', '.join(columns)}")

    def item(self, number: int, row: Row, is_table: bool, leading: Sequence[str] = ()) -> BatchItem:
        """`leading` are the columns that a leaf reads first."""
        values = {key: value for key, value in row.values.items() if key not in self.known}
        is_openai = not (is_table or self.task or self.program) and openai.is_request(values)
        named = openai.ID if is_openai else next((key for key in row.cells if key.lower() == "id"), None)
        row_id = row.cells[named] if named and row.cells[named] is not None else number
        gives_inputs = isinstance(values.get("inputs"), dict) and values.keys() <= _BESIDE_A_TASK
        is_request = not is_table and (self.requests or gives_inputs or not (self.task or self.program))
        request, problem = None, row.problem
        try:
            if is_openai:
                request = openai.request(values)
            elif not problem:
                request = self._requested(values) if is_request else self._about(values, leading)
        except ValueError as error:
            problem = f"line {row.line}: {one_line(error)}"
        digest = jsontext.fingerprint(row.cells)[:16]
        return BatchItem(number, row, row_id, digest, request, problem, is_request, is_openai)

    def about_document(self, name: str, text: str) -> RunRequest:
        """The request for one file of a folder. Raises ValueError."""
        if not text.strip():
            raise ValueError("it is empty")
        inputs = {"item": text} if self.is_leaf else self.variables({FILE: name, TEXT: text})
        files = {**self.files, "item" if self.is_leaf else TEXT: name} if self.evidence else {}
        return self._for_data.model_copy(update={"inputs": {**self.inputs, **inputs}, "files": files})

    def _requested(self, values: dict[str, Any]) -> RunRequest:
        if not isinstance(inputs := values.get("inputs", {}), dict) or not isinstance(values.get("limits") or {}, dict):
            raise ValueError("`inputs` and `limits` must be objects")
        own = "task" in values or "program" in values
        shared: dict[str, Any] = {"task": self.task, "program": self.program} if not own else {}
        shared |= {"returns": self.shared.returns, "labels": self.shared.labels, "mode": self.mode}
        return RunRequest.model_validate(
            {**shared, **self._for_evidence, **values, "id": None, "inputs": {**self.inputs, **inputs}}
        )

    def _about(self, values: dict[str, Any], leading: Sequence[str]) -> RunRequest:
        if missing := [name for name in self.shown if name not in values]:
            raise ValueError(f"it has no {missing[0]!r}")
        if self.is_leaf:
            row = shown_of(values, self.shown)
            row = {name: row[name] for name in leading if name in row} | row
            if all(cell is None or cell == "" for cell in row.values()):
                raise ValueError("it is empty")
            inputs = {"item": next(iter(row.values())) if len(row) == 1 else row}
        else:
            inputs = self.variables({name: values[name] for name in self.shown} or values)
        return self._for_data.model_copy(update={"inputs": {**self.inputs, **inputs}})

    def variables(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """A row as variables: each column under its own name, and for a program the whole `row` too."""
        inputs = {variable_for(name): cell for name, cell in row.items()}
        if len(inputs) < len(row) or inputs.keys() & self.inputs.keys():
            raise ValueError(
                f"two columns or inputs have the same name as variables: {', '.join([*row, *self.inputs])}"
            )
        return {"row": dict(row), **inputs} if self.program else inputs
