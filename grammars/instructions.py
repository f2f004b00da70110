"""The closed table of instructions, and the programs made of them."""

from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from treadle.grammars.expressions import check_name, free_names
from treadle.grammars.types import ValueType


def _expression(expr: str) -> str:
    free_names(expr.strip())
    return expr.strip()


def usable_type(spec: Any) -> Any:
    """Returns `spec` if it is a usable type, and raises ValueError if not.

    The type's template is made and kept, so a run that uses it need not stop to make it.
    """
    _ = ValueType.of(spec).template
    return spec


Name = Annotated[str, AfterValidator(check_name)]
Expression = Annotated[str, Field(max_length=100_000), AfterValidator(_expression)]
TypeSpec = Annotated[str | list[Any] | dict[str, Any], AfterValidator(usable_type)]
Text = Annotated[str, Field(min_length=1)]
Layout = Literal["list", "turns"]
"""How a choice's examples are shown: as the lines of one list, or as the turns of a chat."""
Thresholds = dict[str, Annotated[float, Field(ge=0, le=1)]]
"""The least probability at which each label is taken. Below it, the model's next choice is."""


class Closed(BaseModel):
    """A pydantic model that is frozen, and closed to unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, defer_build=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class Example(Closed):
    """An input for a leaf, with the answer that is wanted for it."""

    input: Any
    answer: Any


class LabelSet(Closed):
    """Labels that a user declares for a run, each with a description that may be empty."""

    labels: dict[Text, str] = Field(min_length=2)
    examples: list[Example] = []
    layout: Layout | None = Field(None, exclude_if=not_)
    thresholds: Thresholds = Field({}, exclude_if=not_)

    @model_validator(mode="before")
    @classmethod
    def _from_lists(cls, data: Any) -> Any:
        data = {"labels": data} if isinstance(data, list) else data
        if isinstance(data, dict) and isinstance(labels := data.get("labels"), list):
            ValueType.of(labels)
            return {**data, "labels": dict.fromkeys(map(str, labels), "")}
        return data

    @model_validator(mode="after")
    def _examples_fit(self) -> Self:
        _check_examples(self.examples, ValueType.of(list(self.labels)))
        if unknown := self.thresholds.keys() - self.labels.keys():
            raise ValueError(f"{min(unknown)!r} has a threshold but is not a label")
        return self


def _check_examples(examples: list[Example], returns: ValueType) -> None:
    for number, example in enumerate(examples, 1):
        try:
            if example.answer is not None or returns.labels:
                returns.check(example.answer)
        except ValueError as error:
            raise ValueError(f"the answer of example {number}: {error}") from None


class Read(Closed):
    """Runs a query over the tables, or looks at a page or the best passages of a variable or a granted folder."""

    op: Literal["read"]
    source: str = Field("", alias="from")
    sql: Text | None = Field(None, max_length=100_000)
    file: Text | None = None
    find: Text | Reference | None = None
    page: int | None = Field(None, ge=1)
    count: int = Field(4, ge=1, le=100)
    into: Name | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.sql) == bool(self.source):
            raise ValueError("a read needs either `from` or `sql`")
        if self.sql and (stray := self.model_fields_set - {"op", "sql", "into"}):
            raise ValueError(f"a read with `sql` takes no `{min(stray)}`")
        if self.find and self.page:
            raise ValueError("give `find` or `page`, not both")
        return self


class Reference(Closed):
    var: str


class Write(Closed):
    """Evaluates an expression into a variable."""

    op: Literal["write"]
    expr: Expression
    into: Name | None = None


class Call(Closed):
    """Runs a tool or a routine by `name`, or a sub-task by `task`."""

    op: Literal["call"]
    name: Text | None = None
    args: dict[str, Any] = {}
    task: Text | None = None
    with_: list[str] = Field([], alias="with")
    returns: TypeSpec | None = None
    steps: bool = False
    reason: bool = False
    prose: bool = Field(False, exclude_if=not_)
    """The leaf writes plain text of any length, as in a chat."""
    code: bool = Field(False, exclude_if=not_)
    """The leaf writes a block of Python as in a chat, and its value is the code alone."""
    do: list[Instruction] | None = Field(None, min_length=1)
    descriptions: dict[str, str] = {}
    examples: list[Example] = []
    layout: Layout | None = Field(None, exclude_if=not_)
    thresholds: Thresholds = Field({}, exclude_if=not_)
    into: Name | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.name is None) == (self.task is None):
            raise ValueError("a call needs either `name` or `task`")
        if self.name and (stray := self.model_fields_set - {"op", "name", "args", "into"}):
            raise ValueError(f"a call by name takes no `{min(stray).rstrip('_')}`")
        if self.task and self.args:
            raise ValueError("a sub-task takes `with`, not `args`")
        if self.steps + self.reason + self.prose + self.code + bool(self.do) > 1:
            raise ValueError("give only one of `steps`, `reason`, `prose`, `code` and `do`")
        if (self.prose or self.code) and (self.examples or self.type.core != {"type": "string"}):
            raise ValueError("a leaf with `prose` or `code` returns text, and takes no `examples`")
        if (self.steps or self.do or self.reason) and (self.examples or self.descriptions):
            raise ValueError("only a leaf takes `examples` and `descriptions`")
        if unknown := set(self.descriptions) - set(map(str, self.type.labels or ())):
            raise ValueError(f"{min(unknown)!r} has a description but is not a label in `returns`")
        if (self.steps or self.do or self.reason) and (self.layout or self.thresholds):
            raise ValueError("only a leaf takes `layout` and `thresholds`")
        if unknown := set(self.thresholds) - set(self.type.labels or ()):
            raise ValueError(f"{min(unknown)!r} has a threshold but is not a label in `returns`")
        _check_examples(self.examples, self.type)
        return self

    @property
    def type(self) -> ValueType:
        return ValueType.of(self.returns or (None if self.steps or self.do else "text"))

    @property
    def references(self) -> dict[str, str]:
        """What each argument that is given as {"var": NAME} or {"var": "NAME.FIELD"} refers to."""
        wrapped = {key: value for key, value in self.args.items() if isinstance(value, dict) and list(value) == ["var"]}
        return {key: str(value["var"]) for key, value in wrapped.items()}

    @property
    def referred_variables(self) -> list[str]:
        """The variables that its references name, without their fields."""
        return [reference.partition(".")[0] for reference in self.references.values()]


class Loop(Closed):
    """Runs `do` for each item of a list, or each chunk of a text, concurrently."""

    op: Literal["loop"]
    over: str
    field: str | None = None
    do: list[Instruction] = Field(min_length=1)
    into: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _single_body(cls, data: Any) -> Any:
        return {**data, "do": [data["do"]]} if isinstance(data, dict) and isinstance(data.get("do"), dict) else data


class Assert(Closed):
    """Checks a condition."""

    op: Literal["assert"]
    expr: Expression
    message: str = ""
    restart: int | None = Field(None, ge=0)


class Return(Closed):
    """Ends the frame with an expression's value or a literal one, or gives up with an `error`."""

    op: Literal["return"]
    why: str = ""
    """The working that leads to a literal value."""
    expr: Expression | None = None
    value: Any = None
    error: Text | None = None

    @model_validator(mode="after")
    def _one_ending(self) -> Self:
        if [self.expr is not None, "value" in self.model_fields_set, self.error is not None].count(True) != 1:
            raise ValueError("a return needs one of `expr`, `value` and `error`")
        return self


Instruction = Annotated[Read | Write | Call | Loop | Assert | Return, Field(discriminator="op")]


class Program(Closed):
    """Written instructions. With a `name` it is a routine, which others can call."""

    instructions: list[Instruction] = Field(min_length=1)
    name: Text | None = None
    description: str = ""
    parameters: dict[Name, TypeSpec] = {}
    returns: TypeSpec | None = None


INSTRUCTION = TypeAdapter[Instruction](Instruction, config=ConfigDict(defer_build=True))
