"""What the model writes in its turn: text, a typed answer, or calls of the client's tools."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from treadle.engine.core.conversation import ClientTool, Conversation
from treadle.engine.core.outputs import Output, Randomness
from treadle.engine.interpreter.exchange import only_value
from treadle.engine.interpreter.model import Form, ModelClient
from treadle.engine.interpreter.retries import Attempt
from treadle.engine.llm.decoder import Decoder
from treadle.engine.llm.prose import Prose
from treadle.engine.llm.turns import CALL_CLOSE, CALL_OPEN, Turns
from treadle.engine.prompts.conversation import words
from treadle.engine.prompts.wording import say
from treadle.grammars import jsontext
from treadle.grammars.steps import answer_template
from treadle.grammars.template import Template, choice, literal, seq
from treadle.grammars.types import ValueType

_LIST_SCALE = 8
_NOTE_TOKENS = 128
_NAMING_NO_PARAMETER = {"type", "properties", "required", "additionalProperties"}


def call_template(tools: Sequence[ClientTool]) -> Template:
    """One call, of which only the choice of the tool and the values of its arguments are left to the model."""

    def arguments(kind: ValueType) -> Template:
        core = kind.core
        takes_none = core.keys() <= _NAMING_NO_PARAMETER and not any(map(core.get, core.keys() - {"type"}))
        return seq(" {}") if takes_none else kind.template

    options = (seq(f'{literal(t.name)}, "arguments":', arguments(ValueType.of(t.parameters))) for t in tools)
    return seq('{"name": ', choice(options), "}\n")


class Writer:
    """Asks the model for the parts of one reply, each after those before it, so that the engine has those cached."""

    def __init__(self, model: ModelClient, decoder: Decoder, conversation: Conversation, turn: list[int]) -> None:
        self._model, self._decoder, self._conversation, self._turn = model, decoder, conversation, turn
        self._turns, self._encode = Turns.of(decoder.chat), decoder.vocabulary.encode
        seed = secrets.randbits(32) if conversation.seed is None else conversation.seed
        self._randomness = (
            Randomness(conversation.temperature, conversation.top_p, seed)
            if conversation.top_p
            else Randomness(seed=seed)  # a top_p of 0 leaves only the likeliest token, and vLLM refuses it
        )
        self._start: list[int] = []
        self._written: list[int] = []

    @property
    def tokens(self) -> tuple[int, int]:
        """The lengths of the prompt and of the reply so far, with any thinking and with its fixed text."""
        prompt = len(self._decoder.chat.ended(self._turn)) + len(self._decoder.chat.reply)
        return prompt, max(len(self._start) - prompt, 0) + len(self._written)

    async def _prompt(self, path: str, error: str = "") -> list[int]:
        """The prompt up to where the reply has come. The model thinks once, before the first part."""
        if error:
            note = self._encode(say("retry", error=error))[:_NOTE_TOKENS]
            return [*self._turn, *note, *self._decoder.chat.reply, *self._written]
        self._start = self._start or await self._model.reply_to(path, Attempt(), self._turn)
        return self._start + self._written

    async def _prose(self, path: str, prose: Prose) -> Output:
        async def prompt(path: str, attempt: Attempt) -> tuple[list[int], Template]:
            return await self._prompt(path), ()

        form = Form(str, prose=prose, randomness=self._randomness)
        return (await self._model.ask_once(path, Attempt(), prompt, form))[1]

    async def _filled[T](self, path: str, template: Template, parse: Callable[[str], T]) -> tuple[T, Output]:
        async def prompt(path: str, attempt: Attempt) -> tuple[list[int], Template]:
            return await self._prompt(path, attempt.error), template

        form = Form(parse, list_scale=_LIST_SCALE, randomness=self._randomness)
        return await self._model.ask(path, Attempt(), prompt, form)

    async def text(self, path: str, listener: Callable[[str], None] | None) -> Output:
        """Plain text. If its `stop` is CALL_OPEN, the model goes on to a call."""
        conversation = self._conversation
        stop = (*conversation.stop, *[CALL_OPEN] * bool(conversation.tools))
        output = await self._prose(path, Prose(stop, conversation.max_tokens, listener, keeps_cut=True))
        self._written += self._encode(output.text.rstrip())
        return output

    async def needs_call(self, path: str) -> bool:
        """Asks whether the user's message needs a call, unless the model was trained to open one in this form."""
        if self._turns.tool_format or self._conversation.messages[-1].role != "user":
            return False
        return await self._model.check(path, self._turn + self._encode(words("needs_call")), presumed=False) > 0.5

    async def opens_call(self, path: str) -> bool:
        """Whether the next thing that the model writes, left to itself, is a call."""
        most = len(self._turns.marker(f"\n{CALL_OPEN}")) + 1
        return (await self._prose(path, Prose((CALL_OPEN,), most, keeps_cut=True))).stop == CALL_OPEN

    async def call(self, path: str) -> tuple[str, dict[str, Any]]:
        """A tool's name, and arguments that fit its schema."""
        tools = self._conversation.tools

        def parse(text: str) -> tuple[str, dict[str, Any]]:
            call = jsontext.parse(text)
            parameters = next(tool.parameters for tool in tools if tool.name == call["name"])
            return call["name"], ValueType.of(parameters).check(call["arguments"])

        self._written += self._turns.marker("\n" * bool(self._written) + f"{CALL_OPEN}\n")
        call, output = await self._filled(path, call_template(tools), parse)
        self._written += output.tokens + self._turns.marker(CALL_CLOSE)
        return call

    async def answer(self, path: str, returns: ValueType) -> Any:
        """A value of this type. The model is told of the type only now, so that it does not keep it from a call."""
        self._turn, self._start = self._turn + self._encode(typed_note(returns)), []
        value, output = await self._filled(
            path, answer_template(returns, False), lambda t: returns.check(only_value(t))
        )
        self._written += output.tokens
        return value


def typed_note(returns: ValueType) -> str:
    return words("typed", type=returns.description)
