"""A chat completion's request as a request for a run."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from treadle.engine.core.requests import RunRequest
from treadle.engine.llm.decoder import Decoder
from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.instructions import Closed, usable_type

MODES = {"treadle": "run", "treadle-reason": "reason"}
_NEUTRAL: dict[str, Any] = {"n": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False}
_NEUTRAL |= {"tool_choice": "none", "store": True}
_SHARE_OF_CONTEXT = 4
_ASKING_PARAGRAPH = 600


class TextPart(Closed):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    """Clients send an assistant's message back with every field that it came with, most of them empty."""

    model_config = ConfigDict(extra="allow")

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]
    name: str | None = None

    @model_validator(mode="after")
    def _only_text(self) -> Self:
        if used := [key for key, value in (self.model_extra or {}).items() if value]:
            raise ValueError(f"`{used[0]}` cannot be honoured")
        return self

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n\n".join(part.text for part in self.content)


class NamedSchema(Closed):
    name: str = ""
    description: str | None = None
    schema_: Annotated[dict[str, Any], AfterValidator(usable_type)] = Field(alias="schema")
    strict: bool | None = None


class ResponseFormat(Closed):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @property
    def returns(self) -> Any:
        if self.type != "json_schema":
            return "text" if self.type == "text" else {"type": "object"}
        if not self.json_schema:
            raise UsageError("`response_format` lacks its `json_schema`")
        return self.json_schema.schema_


class StreamOptions(Closed):
    include_usage: bool = False


class Completion(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str = Field(examples=list(MODES))
    messages: list[Message] = Field(min_length=1, examples=[[{"role": "user", "content": "Is fire hot?"}]])
    response_format: ResponseFormat | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    user: str | None = None

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        for key, value in (self.model_extra or {}).items():
            if value not in (None, [], {}) and value != _NEUTRAL.get(key):
                raise ValueError(f"`{key}` cannot be honoured; leave it out")
        if self.temperature and self.model == "treadle":
            raise ValueError("`temperature` cannot be honoured, since the interpreter decodes greedily; leave it out")
        if self.messages[-1].role != "user":
            raise ValueError("the last message must be the user's")
        return self

    def request(self, decoder: Decoder) -> RunRequest:
        """The conversation as a request for a run.

        Texts that fit are the standing instructions and the task. A longer one becomes an input.
        """
        most = decoder.profile.context // _SHARE_OF_CONTEXT
        *earlier, last = self.messages
        rules = "\n\n".join(message.text for message in earlier if message.role in ("system", "developer"))
        turns = [f"{message.role}: {message.text}" for message in earlier if message.role in ("user", "assistant")]
        inputs = {"conversation": "\n\n".join(turns)} if turns else {}
        fields: dict[str, Any] = {"inputs": inputs, "mode": MODES[self.model]}
        for key, name, text in (("system", "background", rules), ("task", "message", last.text)):
            if decoder.vocabulary.encode_within(text, most) is None:
                inputs[name] = text
            fields[key] = (_ends(text) if name in inputs else text) or None
        chained = {"temperature": self.temperature} if fields["mode"] == "reason" else {}
        try:
            returns = self.response_format.returns if self.response_format else "text"
            return RunRequest.model_validate({**fields, **chained, "returns": returns})
        except ValueError as error:
            raise UsageError(one_line(error)) from None


def _ends(text: str) -> str:
    """A long text's first and last paragraphs, since people put their question before it or after it."""
    first, last = text.strip().partition("\n\n")[0], text.strip().rpartition("\n\n")[2]
    return f"{first[:_ASKING_PARAGRAPH]}\n[...]\n{last[-_ASKING_PARAGRAPH:]}"
