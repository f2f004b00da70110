"""A model's chat template, as token ids around content that is encoded apart."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

from jinja2 import TemplateError

from treadle.engine.llm.vocabulary import Vocabulary
from treadle.grammars.errors import UsageError, one_line

Render: TypeAlias = Callable[[list[dict[str, str]], bool, bool], str]
"""Renders a chat template: (messages, add the generation prompt, thinking) -> text."""

_SLOT = re.compile(r"TREADLE\d+SLOT")
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"


class Chat:
    """Lays prompts out in a model's chat template.

    Every prompt has one shape: rules, some example exchanges, a user's turn, and the start of the reply.
    """

    def __init__(self, vocabulary: Vocabulary, render: Render) -> None:
        self.vocabulary = vocabulary
        self._render = render
        try:
            self._has_system = len(self._around(["system", "user"])) == 3
        except TemplateError:
            self._has_system = False
        try:
            asking = self._around(["user"])[-1]
            answered = self._around(["user", "assistant"], reply=False)[-2]
            thinking = self._around(["user"], thinking=True)[-1]
        except (TemplateError, IndexError) as error:
            raise UsageError(f"the model's chat template does not render: {one_line(error)}") from None
        # Some templates open a thought whatever they are told, or stop short of naming the channel for answers.
        opens_thought = asking.count(THINK_OPEN) > asking.count(THINK_CLOSE)
        direct = answered if opens_thought or answered.startswith(asking) else asking
        self.reply = vocabulary.encode_template(direct)
        """The tokens that end the user's turn and start the answer."""
        self.can_think = len(vocabulary.encode_template(THINK_CLOSE)) == 1
        opened = thinking if THINK_OPEN in thinking else f"{thinking}{THINK_OPEN}\n"
        self.thinking_reply = vocabulary.encode_template(opened)
        self.opening = lru_cache(maxsize=256)(self._opening)

    def _around(self, roles: Sequence[str], reply: bool = True, thinking: bool = False) -> list[str]:
        messages = [{"role": role, "content": f"TREADLE{n}SLOT"} for n, role in enumerate(roles)]
        return _SLOT.split(self._render(messages, reply, thinking))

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
        Blank lines after the rules make the opening end with a cache block, so that no prompt computes any of it again.
        """
        roles = [*["user", "assistant"] * len(examples), "user"]
        contents = [*(text for pair in examples for text in pair), ""]
        contents[0] = shared + contents[0]
        if self._has_system:
            roles, contents = ["system", *roles], [rules, *contents]
        else:
            contents[0] = f"{rules}\n\n{contents[0]}"
        tokens: list[int] = []
        frames = self._around(roles)[:-1]
        for frame, content in zip(frames, contents, strict=True):
            tokens += self.vocabulary.encode_template(frame) + self.vocabulary.encode(content)
        tokens += self.reply + self.vocabulary.encode(begun) if begun else []
        if padding := -len(tokens) % block:
            end = len(self.vocabulary.encode_template(frames[0])) + len(self.vocabulary.encode(rules))
            tokens[end:end] = self.vocabulary.encode("\n")[-1:] * padding
        return tuple(tokens)
