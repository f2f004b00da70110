"""The prompt of an agent loop. It is bounded, and between folds it only grows at the end, so it stays cached."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from treadle.engine.core.previews import describe, is_shown_whole
from treadle.engine.data.table import Table
from treadle.engine.llm.decoder import Decoder
from treadle.engine.prompts import step_texts
from treadle.engine.prompts.room import answer_room, full_context
from treadle.engine.prompts.tables import is_table, schema_text
from treadle.engine.tools import code
from treadle.grammars.instructions import Assert, Instruction, LabelSet, Return
from treadle.grammars.signatures import Signature
from treadle.grammars.types import ValueType

WORKING_TOKENS = 3000
"""The most tokens that the variables and the latest steps take together."""
_LEAST_WORKING_TOKENS = 160
_FEW = 5


@dataclass(frozen=True)
class FrameView:
    """What the prompt of an agent loop says about its frame."""

    task: str
    returns: ValueType
    inputs: Mapping[str, Any]
    signatures: Mapping[str, Signature]
    folders: Mapping[str, list[str]]
    """The names of each granted folder's files."""
    labels: Mapping[str, LabelSet]
    in_item: bool
    """The frame works on one item of a loop."""
    error: str
    """Why the frame's last attempt failed."""
    as_table: Callable[[Any], Table]


class PromptBuilder:
    """Builds the prompt of each step: rules, examples, grants, variables, the task and the steps so far."""

    def __init__(self, view: FrameView, decoder: Decoder, thinking: int) -> None:
        context, task = decoder.profile.context, view.task
        self._view = view
        self._encode = decoder.vocabulary.encode
        self._inputs = list(view.inputs)
        self._origins: dict[str, str] = {}
        topics, summaries = self._topics(), {name: signature.summary for name, signature in view.signatures.items()}
        self._task = self._encode(step_texts.task_text(task, view.returns.description, view.error))
        self._reminder = self._encode(step_texts.reminder_text(task, summaries if "tools" in topics else {}))
        grants = step_texts.grants_text(
            list(summaries.values()),
            {name: describe(files) for name, files in view.folders.items()},
            {name: list(declared.labels) for name, declared in view.labels.items()},
        )
        fixed = len(self._task) + len(decoder.chat.reply) + thinking + answer_room(context)
        choices = step_texts.step_openings(topics)
        for number, (rules, examples) in enumerate(choices, 1):
            self._head = [*decoder.chat.opening(rules, examples), *decoder.vocabulary.fixed(grants.encode())]
            self._room = min(WORKING_TOKENS, context - fixed - len(self._head))
            if self._room >= _LEAST_WORKING_TOKENS * (1 if number == len(choices) else 3):
                break
        else:
            raise full_context("the task and its tools", fixed + len(self._head) + _LEAST_WORKING_TOKENS, context)
        self.budget = len(self._head) + fixed - answer_room(context) + self._room
        self._tokens: list[int] = []
        self._latest: list[int] = []

    def _topics(self) -> frozenset[str]:
        view = self._view
        values = [value for value in view.inputs.values() if not code.are_tests(value)]
        wanted = {
            "tools": bool(view.signatures.keys() - {code.NAME}),
            "code": code.NAME in view.signatures,
            "tables": any(map(is_table, values)),
            "rows": any(isinstance(v, list | dict) and not (is_table(v) or step_texts.is_reading(v)) for v in values),
            "text": bool(view.folders) or any(map(step_texts.is_reading, values)),
            "few texts": any(isinstance(v, list) and len(v) <= _FEW and step_texts.is_reading(v) for v in values),
        }
        if wanted["tools"] and (wanted["rows"] or view.in_item):
            # Recursion is shown only to a frame that has several things to go through, or is one of those things.
            wanted |= {
                "groups" if wanted["rows"] else "one group": True,
                "rows": False,
                "tools": False,
            }
        return frozenset(topic for topic, needed in wanted.items() if needed)

    async def prompt(
        self, variables: Mapping[str, Any], reply_to: Callable[[list[int]], Awaitable[list[int]]]
    ) -> list[int]:
        """The prompt for the next step.

        `reply_to` continues a complete user turn to where the model's answer starts.
        """
        if not self._tokens or len(self._tokens) > self.budget:
            is_slow = any(map(is_table, variables.values()))
            shown = await asyncio.to_thread(self._snapshot, variables) if is_slow else self._snapshot(variables)
            turn = [*self._head, *shown, *self._task]
            self._tokens = await reply_to(turn)
            if len(self._tokens) + len(self._latest) <= self.budget:
                self._tokens = self._tokens + self._latest
        return self._tokens

    def _snapshot(self, variables: Mapping[str, Any]) -> list[int]:
        """The variables' previews. Inputs and the newest results take turns, so that neither crowds out the other."""
        room = self._room // 2 - 24
        made = [name for name in reversed(list(variables)) if name in self._origins]
        ranks = {name: rank for names in (made, self._inputs) for rank, name in enumerate(names)}
        lines: dict[str, list[int]] = {}
        for name in sorted(ranks, key=ranks.__getitem__):
            origin = self._origins.get(name, "")
            for preview in self._previews(variables[name], bool(origin)):
                if len(line := self._encode(step_texts.variable_text(name, preview, origin))) <= room:
                    break
                origin = ""
            else:
                break
            lines[name], room = line, room - len(line)
        shown = [token for name in variables if name in lines for token in lines[name]]
        before, after = step_texts.variables_frame(len(variables), len(variables) - len(lines))
        return [*self._encode(before), *shown, *self._encode(after)]

    def _previews(self, value: Any, is_made: bool) -> Iterator[str]:
        """Ways to show a variable, the fullest first."""
        if is_table(value) and not (is_made and is_shown_whole(value)):
            yield from (schema_text(self._view.as_table(value), values) for values in (True, False))
        else:
            yield describe(value)
        yield describe(value, 20)

    def record(self, instruction: Instruction, tokens: list[int], value: Any = None, error: str | None = None) -> None:
        """Appends a step as the very tokens that the model wrote, and then its outcome."""
        if error is None and not isinstance(instruction, Assert | Return) and instruction.into:
            parts = instruction.as_json()
            self._origins[instruction.into] = describe({key: parts[key] for key in parts if key not in ("op", "into")})
        self._append(tokens, step_texts.outcome_text(instruction.op, value, error, self._view.as_table))

    def fold(self) -> None:
        """Drops the steps so far, whose results may no longer be true, for a new snapshot."""
        self._tokens, self._latest = [], []

    def note(self, error: str) -> None:
        """Tells the model why its last output was discarded."""
        self._append([], step_texts.outcome_text("", None, error, self._view.as_table))

    def _append(self, tokens: list[int], outcome: str) -> None:
        ending, most = self._encode(outcome if tokens else outcome.lstrip("\n")), self._room // 4
        if len(ending) > most:
            ending = ending[:most] + self._encode("...\n")
        ending += self._reminder
        self._tokens = self._tokens + tokens + ending
        self._latest = tokens + ending if len(tokens) + len(ending) <= self._room // 2 else ending
