"""What the model is shown of a conversation: its turns as turns, or else a task with inputs."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from treadle.engine.core.conversation import Conversation, EarlierCall, Message
from treadle.engine.llm.decoder import Decoder
from treadle.engine.llm.turns import CALL_CLOSE, CALL_OPEN, Turns
from treadle.engine.llm.vocabulary import MAX_CHARS_PER_TOKEN, Vocabulary
from treadle.engine.prompts.tools import tools_text
from treadle.engine.prompts.wording import load, say
from treadle.grammars import jsontext
from treadle.grammars.signatures import Signature

_ASKING_PARAGRAPH = 600


def words(key: str, **values: Any) -> str:
    return say(key, "conversation", **values)


def conversation_prompt(decoder: Decoder, system: str, conversation: Conversation) -> list[int] | None:
    """The prompt up to the end of the user's last turn, or None if its length alone shows that it cannot fit."""
    turns = Turns.of(decoder.chat)
    tools = [{"type": "function", "function": tool.model_dump()} for tool in conversation.tools]
    chars = len(system) + jsontext.size(tools) + sum(len(_line(message)) for message in conversation.messages)
    if chars > decoder.profile.context * MAX_CHARS_PER_TOKEN:
        return None
    if tools and not turns.tool_format:
        system = f"{system}\n\n{words('tools', lines=chr(10).join(map(jsontext.dump, tools)))}".lstrip()
    contents: list[list[int]] = [[]] if conversation.messages[0].role == "assistant" else []
    for _, side in groupby(conversation.messages, lambda message: message.role == "assistant"):
        first, *more = _parts(turns, decoder.vocabulary, list(side))
        contents.append(first + [token for part in more for token in (*decoder.vocabulary.encode("\n\n"), *part)])
    return turns.encode(system, tools, contents)


def _parts(turns: Turns, vocabulary: Vocabulary, messages: Sequence[Message]) -> Iterator[list[int]]:
    """The messages that share one turn, with neighbouring results as one part."""
    form = turns.tool_format
    before, between, after = map(turns.marker, form.around_results if form else load("conversation")["around_results"])
    for role, group in groupby(messages, lambda message: message.role):
        if role == "tool":
            first, *more = (vocabulary.encode(message.text) for message in group)
            yield [*before, *first, *(token for result in more for token in (*between, *result)), *after]
            continue
        for message in group:
            tokens = vocabulary.encode(message.text.rstrip() if message.calls else message.text)
            for call in message.calls:
                tokens += turns.marker("\n" * bool(tokens) + f"{CALL_OPEN}\n")
                tokens += vocabulary.encode(f"{_spelled(call)}\n") + turns.marker(CALL_CLOSE)
            yield tokens


def _spelled(call: EarlierCall) -> str:
    return f'{{"name": {jsontext.dump(call.name)}, "arguments": {call.arguments}}}'


def _line(message: Message) -> str:
    return f"{message.role}: " + "\n".join(filter(None, [message.text, *map(_spelled, message.calls)]))


class Task(NamedTuple):
    """A conversation in the form that the agent loop and a chain take."""

    text: str
    system: str
    inputs: dict[str, str]


def as_task(decoder: Decoder, system: str, messages: Sequence[Message]) -> Task:
    """The conversation is the task if it fits half of the context.

    Otherwise the task holds the latest messages that fit a quarter, and those before them become an input.
    """
    most, within = decoder.profile.context // 4, decoder.vocabulary.encode_within
    lines, inputs = list(map(_line, messages)), {}
    if within(system, most) is None:
        inputs["background"], system = system, _ends(system)
    first = 0
    if within("\n\n".join([system, *lines]), 2 * most) is None:
        first = len(lines)
        while first and (tokens := within(lines[first - 1], most)) is not None:
            first, most = first - 1, most - len(tokens)
    if first == len(lines):
        first, inputs["message"] = first - 1, messages[-1].text
        lines[-1] = _line(last := messages[-1].model_copy(update={"text": _ends(messages[-1].text)}))
        messages = [*messages[:-1], last]
    if first:
        inputs["conversation"] = "\n\n".join(lines[:first])
    is_alone = first == len(lines) - 1 and messages[-1].role == "user"
    return Task(messages[-1].text if is_alone else words("task", transcript="\n\n".join(lines[first:])), system, inputs)


def _ends(text: str) -> str:
    """A long text's first and last paragraphs, since people put their question before it or after it."""
    first, last = text.strip().partition("\n\n")[0], text.strip().rpartition("\n\n")[2]
    return f"{first[:_ASKING_PARAGRAPH]}\n[...]\n{last[-_ASKING_PARAGRAPH:]}"


def grants_check(decoder: Decoder, signatures: Sequence[Signature], task: str) -> list[int]:
    """A user's turn that asks whether the runtime's own tools can do a task."""
    encode = decoder.vocabulary.encode
    tools = tools_text(signatures, task, decoder.profile.context // 4, lambda text: len(encode(text)))
    return [*decoder.chat.opening(words("grants_rules"), ()), *encode(tools), *encode(words("grants_fit", task=task))]
