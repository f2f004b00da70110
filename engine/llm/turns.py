"""A conversation of any length, and a client's tools, in a model's chat template."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from treadle.engine.llm.chat import Chat
from treadle.grammars.errors import UsageError

CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"
_SYSTEM, _TOOLS = "\0system\0", "\0tools\0"
_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "X."}}}
_PROBES = [
    {"type": "function", "function": {"name": name, "description": "A probe.", "parameters": _PARAMETERS}}
    for name in ("first_probe", "second_probe")
]


def _as_json(tool: Any) -> str:
    return json.dumps(tool, ensure_ascii=False)


@dataclass(frozen=True)
class ToolFormat:
    """How a template that asks for calls as JSON between CALL_OPEN and CALL_CLOSE shows tools and their results."""

    heads: tuple[str, str]
    """All before the user's first words, without and with a system message."""
    spell: Callable[[Any], str]
    between_tools: str
    around_results: tuple[str, str, str]
    """What stands before, between and after results, within a user's turn."""


class Turns:
    """The texts that a template puts between messages.

    They are learnt once from placeholders, so no message or tool ever passes through the template.
    """

    def __init__(self, chat: Chat) -> None:
        self._chat, self._vocabulary = chat, chat.vocabulary
        _, self._to_assistant, self._to_user, _ = chat.around(["user", "assistant", "user"])
        self._heads = self._probe_heads(None)
        try:
            self.tool_format = self._probe_tools()
            """None if the template has no tools, or another form of calls."""
        except TemplateError, UsageError, TypeError, ValueError:
            self.tool_format = None

    @staticmethod
    @lru_cache(maxsize=8)
    def of(chat: Chat) -> Turns:
        return Turns(chat)

    def _probe_heads(self, tools: list[Any] | None) -> tuple[str, str]:
        plain = self._chat.around(["user"], tools=tools)[0]
        if not self._chat.has_system:
            return plain, f"{plain}{_SYSTEM}\n\n"
        return plain, _SYSTEM.join(self._chat.around(["system", "user"], tools=tools)[:2])

    def _probe_tools(self) -> ToolFormat | None:
        heads = self._probe_heads(_PROBES)
        spell = _as_json if _as_json(_PROBES[0]) in heads[0] else repr
        first, second = map(spell, _PROBES)
        listed = heads[0][heads[0].index(first) : heads[0].index(second) + len(second)]
        _, _, before, between, after, _, _ = self._chat.around(
            ["user", "assistant", "tool", "tool", "assistant", "user"], tools=_PROBES
        )
        asks_for_json = all(text in head for head in heads for text in (listed, CALL_OPEN, '"arguments"'))
        if not (asks_for_json and before.startswith(self._to_user) and after.endswith(self._to_assistant)):
            return None
        return ToolFormat(
            (heads[0].replace(listed, _TOOLS), heads[1].replace(listed, _TOOLS)),
            spell,
            listed[len(first) : -len(second)],
            (before.removeprefix(self._to_user), between, after.removesuffix(self._to_assistant)),
        )

    def marker(self, text: str) -> list[int]:
        """Encodes the fixed text around a call or a result, with the model's own tokens if it is the model's form."""
        return (self._vocabulary.encode_template if self.tool_format else self._vocabulary.encode)(text)

    def encode(self, system: str, tools: Sequence[Any], turns: Iterable[Sequence[int]]) -> list[int]:
        """A prompt up to the end of the last turn's content. The turns alternate, and the user has the first and last.

        Only a template with a `tool_format` takes `tools`.
        """
        heads, texts = self._heads, {"system": system}
        if tools and (form := self.tool_format):
            heads, texts["tools"] = form.heads, form.between_tools.join(map(form.spell, tools))
        tokens: list[int] = []
        for index, part in enumerate(heads[bool(system)].split("\0")):
            tokens += self._vocabulary.encode(texts[part]) if index % 2 else self._vocabulary.encode_template(part)
        changes = [self._vocabulary.encode_template(text) for text in (self._to_user, self._to_assistant)]
        for index, turn in enumerate(turns):
            tokens += [*changes[index % 2], *turn] if index else turn
        return tokens
