"""A conversation that the model is to take the next turn in."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from treadle.grammars.instructions import Closed, usable_type
from treadle.grammars.types import ValueType

MAX_TOOLS = 512


def _arguments_type(schema: dict[str, Any]) -> dict[str, Any]:
    if "object" not in ValueType.of(schema).kinds:
        raise ValueError("a tool's parameters must be the schema of an object")
    return dict(usable_type(schema if schema.keys() & {"type", "$ref"} else {"type": "object", **schema}))


Parameters = Annotated[dict[str, Any], AfterValidator(_arguments_type)]


class ClientTool(Closed):
    """A function that the client has, and that the client calls if the model asks for it."""

    name: str = Field(min_length=1)
    description: str = ""
    parameters: Parameters = {"type": "object", "properties": {}}


class EarlierCall(Closed):
    name: str
    arguments: str
    """JSON text, unless another model wrote it badly."""


class Message(Closed):
    """One message. Those of the role `tool` are the results of the calls before them, in the same order."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: list[EarlierCall] = []


class Conversation(Closed):
    """The messages so far, the tools that the client offers, and how the reply is written."""

    messages: list[Message] = Field(min_length=1)
    tools: list[ClientTool] = Field([], max_length=MAX_TOOLS)
    must_call: bool = False
    parallel: bool = True
    """The model may ask for several calls at once."""
    interpret: bool = False
    """The reply is worked out in steps even where the model could just write it."""
    temperature: float = Field(0, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    stop: list[Annotated[str, Field(min_length=1, max_length=1000)]] = Field([], max_length=32)
    max_tokens: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _can_go_on(self) -> Self:
        if self.messages[-1].role == "assistant":
            raise ValueError("the last message must be the user's or a tool's")
        if self.must_call and not self.tools:
            raise ValueError("a call is required, but there are no tools")
        names = [tool.name for tool in self.tools]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two tools are named {twice[0]}")
        return self

    @property
    def title(self) -> str:
        """What the user said last."""
        return next((m.text for m in reversed(self.messages) if m.role == "user" and m.text), "conversation")
