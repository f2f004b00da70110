"""A request in the form of OpenAI's chat completions, as a request for a run."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from treadle.engine.core import conversation
from treadle.engine.core.requests import RunRequest
from treadle.grammars import jsontext
from treadle.grammars.instructions import usable_type

CHAT, STEPS, CHAIN = MODELS = ("treadle", "treadle-run", "treadle-reason")
_HINTS = {
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "top_k", "min_p", "chat_template_kwargs"),
    *("reasoning_effort", "verbosity", "prediction", "service_tier", "store", "metadata", "user"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
}
"""Parameters that are accepted and not used, since a reply without them is as correct."""
_NEUTRAL: dict[str, Any] = {"n": 1, "logprobs": False, "top_logprobs": 0, "modalities": ["text"]}


class _Open(BaseModel):
    """Clients add fields of their own, and send a message back with every field that it came with."""

    model_config = ConfigDict(defer_build=True)


def _text(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
            raise ValueError(f"only text is understood, and a part of the type {kind} holds none")
    return "\n\n".join(part[part["type"]] for part in content)


class Called(_Open):
    name: str
    arguments: str

    def as_earlier(self) -> conversation.EarlierCall:
        """The arguments are spelled as the model spells them, so that the engine finds its own call cached."""
        arguments = self.arguments.strip() or "{}"
        with suppress(ValueError):
            arguments = jsontext.dump(jsontext.plain(jsontext.parse(arguments)))
        return conversation.EarlierCall(name=self.name, arguments=arguments)


class MessageCall(_Open):
    id: str
    function: Called


class ChatMessage(_Open):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str | None, BeforeValidator(_text, json_schema_input_type=str | list[Any] | None)] = None
    refusal: str | None = None
    tool_calls: list[MessageCall] | None = None
    tool_call_id: str | None = None


class FunctionName(_Open):
    name: str


class Function(FunctionName):
    description: str | None = None
    parameters: conversation.Parameters | None = None


class ChatTool(_Open):
    type: Literal["function"] = "function"
    function: Function


class NamedTool(_Open):
    function: FunctionName


class AllowedTools(_Open):
    mode: Literal["auto", "required"]
    tools: list[NamedTool]


class AllowedChoice(_Open):
    allowed_tools: AllowedTools


class NamedSchema(_Open):
    schema_: Annotated[dict[str, Any], AfterValidator(usable_type)] = Field(alias="schema")


class ResponseFormat(_Open):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @property
    def returns(self) -> Any:
        if self.type != "json_schema":
            return "text" if self.type == "text" else {"type": "object"}
        if not self.json_schema:
            raise ValueError("`response_format` lacks its `json_schema`")
        return self.json_schema.schema_


class StreamOptions(_Open):
    include_usage: bool | None = None


def model_for(name: str) -> str | None:
    """The model that a name stands for. A client that was set up for another server gets the first."""
    return name if name in MODELS else None if name.startswith(CHAT) else CHAT


def no_model(name: str) -> str:
    return f"there is no model {name}; there are {', '.join(MODELS)}"


class Completion(_Open):
    model_config = ConfigDict(extra="allow")

    model: str = Field(examples=list(MODELS))
    messages: list[ChatMessage] = Field(min_length=1, examples=[[{"role": "user", "content": "Is fire hot?"}]])
    tools: list[ChatTool] | None = Field(None, max_length=conversation.MAX_TOOLS)
    tool_choice: Literal["none", "auto", "required"] | NamedTool | AllowedChoice | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        for key, value in (self.model_extra or {}).items():
            if key not in _HINTS and value not in (None, [], {}) and value != _NEUTRAL.get(key):
                raise ValueError(f"`{key}` cannot be honoured; leave it out")
        return self

    @property
    def wants_json(self) -> bool:
        return bool(self.response_format and self.response_format.type != "text")

    def request(self) -> RunRequest:
        """Raises ValueError for a request that is wrong in itself."""
        if not (model := model_for(self.model)):
            raise ValueError(no_model(self.model))
        if not (messages := list(self._messages())):
            raise ValueError("give a message of the user's")
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        given = {"temperature": self.temperature, "top_p": self.top_p, "seed": self.seed}
        given |= {"max_tokens": self.max_completion_tokens or self.max_tokens, "parallel": self.parallel_tool_calls}
        fields: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        fields |= {"messages": messages, "stop": list(filter(None, stop)), "interpret": model != CHAT, **self._tools()}
        return RunRequest(
            conversation=conversation.Conversation(**fields),
            system="\n\n".join(m.content or "" for m in self.messages if m.role in ("system", "developer")) or None,
            returns=self.response_format.returns if self.response_format else "text",
            mode="reason" if model == CHAIN else "run",
            temperature=self.temperature if model == CHAIN else None,
        )

    def _messages(self) -> Iterator[conversation.Message]:
        """The model knows a result by its place alone, so results are put in the order of their calls."""
        places: dict[str | None, int] = {}
        spoken = (message for message in self.messages if message.role not in ("system", "developer"))
        for is_result, messages in groupby(spoken, lambda message: message.role == "tool"):
            group = list(messages)
            if is_result:
                if strays := [message.tool_call_id for message in group if message.tool_call_id not in places]:
                    raise ValueError(f"a tool message has the `tool_call_id` {strays[0]}, and no call before it has")
                group.sort(key=lambda message: places[message.tool_call_id])
            for message in group:
                calls = message.tool_calls or [] if message.role == "assistant" else []
                places |= {call.id: place for place, call in enumerate(calls)}
                text, earlier = message.content or message.refusal or "", [c.function.as_earlier() for c in calls]
                yield conversation.Message.model_validate({"role": message.role, "text": text, "calls": earlier})

    def _tools(self) -> dict[str, Any]:
        """The conversation's fields for the tools that `tool_choice` leaves to the model."""
        choice, functions = self.tool_choice, [tool.function for tool in self.tools or ()]
        fields: dict[str, Any]
        if isinstance(choice, NamedTool):
            names, fields = {choice.function.name}, {"must_call": True, "parallel": False}
        elif isinstance(choice, AllowedChoice):
            allowed = choice.allowed_tools
            names, fields = {tool.function.name for tool in allowed.tools}, {"must_call": allowed.mode == "required"}
        else:
            names, fields = {f.name for f in functions if choice != "none"}, {"must_call": choice == "required"}
        if unknown := names - {function.name for function in functions}:
            raise ValueError(f"`tool_choice` names {min(unknown)}, which is not among the `tools`")
        return fields | {"tools": [f.model_dump(exclude_none=True) for f in functions if f.name in names]}
