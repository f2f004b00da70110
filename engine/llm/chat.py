"""A model's chat template, as token ids around content that is encoded apart."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError

from treadle.engine.llm.thoughts import NO_THINK, THINK, markers_in
from treadle.engine.llm.vocabulary import Vocabulary
from treadle.grammars.errors import UsageError, one_line

type Render = Callable[[list[dict[str, str]], bool, bool, Any], str]
"""Renders a chat template: (messages, add the generation prompt, thinking, tools or None) -> text."""

_SLOT = re.compile(r"TREADLE(\d+)SLOT")
_TURNS = ("user", "assistant", "user")
_MOST_PADDING = 31


class Chat:
    """Lays prompts out in a model's chat template, with thinking on or off.

    Every prompt has one shape: rules, some example exchanges, a user's turn, and the start of the reply.
    """

    def __init__(self, vocabulary: Vocabulary, render: Render, thinking: bool = False) -> None:
        self.vocabulary = vocabulary
        self._render, self._thinking, self._switch = render, thinking, ""
        self.opening = lru_cache(maxsize=256)(self._opening)
        try:
            self._probe()
        except TemplateError as error:
            raise UsageError(f"the model's chat template does not render: {one_line(error)}") from None

    @cached_property
    def thinker(self) -> Chat:
        """The same template with thinking on."""
        return Chat(self.vocabulary, self._render, thinking=True)

    def _probe(self) -> None:
        """Learns from the template's own renderings how it takes rules, starts an answer and marks a thought."""
        answered = self.around(_TURNS)[1]
        found = markers_in(self._rendered(_TURNS, thinking=True) + self._rendered(_TURNS, thinking=False))
        self.can_think, self.markers = bool(found), (markers := found or THINK)
        try:
            self.around(roles := ["system", *_TURNS])
            # Some templates ask for thoughts only in their default system message, which rules there would replace.
            asks_by_default = self._thinking and markers.sign in self.around(_TURNS)[0]
            self.has_system = not asks_by_default or self._rendered(roles, True) != self._rendered(roles, False)
        except TemplateError, UsageError:
            self.has_system = False
        roles = ["system"] * self.has_system + list(_TURNS)
        if not self._thinking and markers.is_open(self.around(roles)[-1]):
            self._switch = NO_THINK
            self._switch *= NO_THINK.strip() not in self._rendered(roles, thinking=False)
        asking = self.around(roles)[-1]
        self._trims = self._trimming(roles)
        # Some templates open a thought whatever they are told, or stop short of naming the channel for answers.
        direct = answered if markers.is_open(asking) or answered.startswith(asking) else asking
        off = _SLOT.split(self._rendered(roles, thinking=False))[-1]
        after = off.rpartition(markers.close)[2] if markers.open.strip() in off and markers.close in off else None
        encode = self.vocabulary.encode_template
        self.thinking_reply = encode(asking if markers.is_open(asking) else asking + markers.open)
        """With thinking on, the tokens that end the user's turn and open a thought."""
        self.thought_end = encode(markers.close) + encode(markers.answer if after is None else after)
        self.reply = self.thinking_reply + self.thought_end if self._thinking else encode(direct)
        """The tokens that end the user's turn and start the answer, with no thought before it."""
        self.ending = markers.ending * self._thinking
        """What the model may write after its answer, which is no part of it."""

    def _rendered(
        self, roles: Sequence[str], thinking: bool, reply: bool = True, tools: Any = None, blank: str = ""
    ) -> str:
        messages = [{"role": role, "content": f"{blank}TREADLE{n}SLOT{blank}"} for n, role in enumerate(roles)]
        messages[0]["content"] += self._switch
        return self._render(messages, reply, thinking, tools)

    def around(self, roles: Sequence[str], reply: bool = True, tools: Any = None) -> list[str]:
        """The template's own text before, between and after messages with these roles."""
        parts = _SLOT.split(self._rendered(roles, self._thinking, reply, tools))
        if parts[1::2] != [str(n) for n in range(len(roles))]:
            raise UsageError("the model's chat template drops, repeats or reorders the messages of a conversation")
        return parts[::2]

    def _trimming(self, roles: Sequence[str]) -> dict[str, tuple[bool, bool]]:
        """For each role, whether the template strips blanks from the start and from the end of a message."""
        parts = _SLOT.split(self._rendered(roles, self._thinking, blank="\t"))[::2]
        return {role: (parts[n][-1:] != "\t", parts[n + 1][:1] != "\t") for n, role in enumerate(roles)}

    def _trimmed(self, role: str, text: str, is_whole: bool) -> str:
        start, end = self._trims[role]
        text = text.lstrip() if start else text
        return text.rstrip() if end and is_whole else text

    def ended(self, turn: list[int]) -> list[int]:
        """A prompt that ends with a user's text, without the last blanks of that if the template strips them."""
        if not self._trims["user"][1]:
            return turn
        end, pieces = len(turn), self.vocabulary.pieces
        while end > 1 and not pieces[turn[end - 1]].strip():
            end -= 1
        last = pieces[turn[end - 1]]
        return turn[:end] if last == last.rstrip() else [*turn[: end - 1], *self.vocabulary.fixed(last.rstrip())]

    def _opening(
        self,
        rules: str,
        examples: tuple[tuple[str, str], ...],
        shared: str = "",
        block: int = 1,
        begun: str = "",
    ) -> tuple[int, ...]:
        """Everything before the last user turn's own text. `shared` starts the first user turn.

        With `begun` that turn is ended, and the reply starts with this text.
        If a few blank lines after the rules make the opening end with a cache block, they are added, so that no prompt
        computes any of it again.
        """
        encode, encode_template = self.vocabulary.encode, self.vocabulary.encode_template
        roles = [*["user", "assistant"] * len(examples), "user"]
        contents = [*(text for pair in examples for text in pair), ""]
        contents[0] = shared + contents[0]
        if self.has_system:
            roles, contents = ["system", *roles], [rules, *contents]
        else:
            contents[0] = f"{rules}\n\n{contents[0]}"
        tokens: list[int] = []
        frames = self.around(roles)[:-1]
        for number, (frame, role, content) in enumerate(zip(frames, roles, contents, strict=True), 1):
            tokens += encode_template(frame) + encode(self._trimmed(role, content, number < len(roles) or bool(begun)))
        tokens += self.reply + encode(begun) if begun else []
        if 0 < (padding := -len(tokens) % block) <= _MOST_PADDING:
            end = len(encode_template(frames[0])) + len(encode(self._trimmed(roles[0], rules, True)))
            tokens[end:end] = encode("\n")[-1:] * padding
        return tuple(tokens)
