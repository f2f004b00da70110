"""The model's turn in a conversation: whether it calls the client's tools, writes the reply, or works it out."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from treadle.engine.core import events, paths
from treadle.engine.core.conversation import Conversation
from treadle.engine.core.results import ToolCall
from treadle.engine.interpreter import programs
from treadle.engine.interpreter.chat.writer import Writer, typed_note
from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.values import Value
from treadle.engine.llm.decoder import Decoder
from treadle.engine.llm.prose import Prose, Text
from treadle.engine.llm.turns import CALL_OPEN
from treadle.engine.prompts.conversation import Task, as_task, conversation_prompt, grants_check
from treadle.engine.prompts.room import answer_room
from treadle.grammars import jsontext
from treadle.grammars.errors import LimitError
from treadle.grammars.instructions import Call, Instruction, Return
from treadle.grammars.types import ValueType

type Interpret = Callable[[RunContext, str, Mapping[str, Any]], Awaitable[Value]]
"""Works a task out from its inputs, in the agent loop or as a chain."""
MAX_CALLS = 32
_SURELY_NOT = 0.2


@dataclass
class ChatTurn:
    """One reply. Its value is the text or the typed answer, and its other parts are left in the fields."""

    id: str
    run: RunContext
    conversation: Conversation
    returns: ValueType
    on_text: Callable[[str], None] | None
    tool_calls: list[ToolCall] = field(default_factory=list)
    truncated: bool = False
    tokens: tuple[int, int] | None = None

    @property
    def _is_text(self) -> bool:
        return self.returns.core in ({}, {"type": "string"})

    async def take(self, interpret: Interpret) -> Value:
        run, conversation, decoder = self.run, self.conversation, await self.run.model.decoder()
        turn = await asyncio.to_thread(self._prompt, decoder)
        if turn is None and conversation.tools:
            raise LimitError(f"the messages and tools do not fit the context of {decoder.profile.context} tokens")
        task = None if conversation.must_call else await self._task(decoder, fits=turn is not None)
        if turn is not None:
            writer = Writer(run.model, decoder, conversation, turn)
            calls = await self._begins_with_call(writer, writes_text=self._is_text and not task)
            if calls or not task:
                frame = Frame(run, {}, self.returns, stack=(conversation.title,), by_model=True)
                return await programs.in_frame(frame, partial(self._reply, frame, writer, calls))
        assert task
        return await self._within_limits(await interpret(replace(run, system=task.system), task.text, task.inputs))

    def _prompt(self, decoder: Decoder) -> list[int] | None:
        """The prompt up to the end of the user's turn, if it leaves room for the reply."""
        context, turn = decoder.profile.context, conversation_prompt(decoder, self.run.system, self.conversation)
        room = min(answer_room(context), self.conversation.max_tokens or context) + len(decoder.chat.reply)
        room += self.run.model.thinking + (
            0 if self._is_text else len(decoder.vocabulary.encode(typed_note(self.returns)))
        )
        return turn if turn is not None and len(turn) + room <= context else None

    async def _task(self, decoder: Decoder, fits: bool) -> Task | None:
        """The conversation as a task, if the reply is to be worked out in steps."""
        run = self.run
        must = self.conversation.interpret or not fits or run.folders
        if not (must or run.callables):
            return None
        task = await asyncio.to_thread(as_task, decoder, run.system, self.conversation.messages)
        if must:
            return task
        turn = grants_check(decoder, [target.signature for target in run.callables.values()], task.text)
        return task if await run.model.check("0og", turn, presumed=True) >= _SURELY_NOT else None

    async def _begins_with_call(self, writer: Writer, writes_text: bool) -> bool:
        """A reply that the model writes as text need not be looked ahead into, since a call can follow any of it."""
        if self.conversation.must_call or not self.conversation.tools:
            return self.conversation.must_call
        return await writer.needs_call("0oc") or (not writes_text and await writer.opens_call("0o"))

    async def _reply(self, frame: Frame, writer: Writer, calls: bool) -> Value:
        conversation, value = self.conversation, Value(None)
        if self._is_text and not calls:
            output = await writer.text(f"{frame.step}ot", self.on_text)
            calls, self.truncated = bool(conversation.tools) and output.stop == CALL_OPEN, output.capped
            value = Value(None if calls and not output.text.strip() else output.text)
        elif not calls:
            value = await self._within_limits(Value(await writer.answer(frame.step + paths.WRITING, self.returns)))
        made: list[ToolCall] = []
        while calls:
            name, arguments = await writer.call(frame.step + paths.WRITING)
            made.append(ToolCall(id=f"call_{self.id}_{len(made)}", name=name, arguments=arguments))
            _record(frame, Call(op="call", name=name, args=arguments))
            calls = conversation.parallel and len(made) < MAX_CALLS and await writer.opens_call(f"{frame.step}o")
        _record(frame, Return(op="return", value=value.data))
        self.tool_calls, self.tokens = made, writer.tokens
        return value

    async def _within_limits(self, value: Value) -> Value:
        """An answer that was not written as plain text, cut at a stop string if it is a text, and at `max_tokens`."""
        conversation, vocabulary = self.conversation, (await self.run.model.decoder()).vocabulary
        is_text = self._is_text and isinstance(value.data, str)
        if is_text:
            (text := Text(Prose(tuple(conversation.stop)))).add(value.data.encode())
            value = replace(value, data=text.finish())
        if (most := conversation.max_tokens) and not value.not_found:
            tokens = vocabulary.encode(value.data if is_text else jsontext.dump(jsontext.expanded(value.data)))
            if len(tokens) > most:
                self.truncated, value = True, replace(value, data=vocabulary.decode(tokens[:most]))
        return value


def _record(frame: Frame, instruction: Instruction) -> None:
    """Records a step that the runtime has nothing to execute for."""
    frame.start_step(partial(events.StepStarted, frame.step, instruction, frame.stack))
    frame.run.log.emit(events.StepFinished(frame.step, instruction, {}, None))
    frame.counter += 1
