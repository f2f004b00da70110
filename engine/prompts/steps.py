"""The prompt of an agent loop. It is bounded, and between folds it only grows at the end, so it stays cached."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from treadle.engine.core.previews import SHORT, describe, is_shown_whole
from treadle.engine.data.table import Table
from treadle.engine.llm.decoder import Decoder
from treadle.engine.prompts import step_texts
from treadle.engine.prompts.check_texts import check_text
from treadle.engine.prompts.leaf_texts import origin_text
from treadle.engine.prompts.room import answer_room, full_context
from treadle.engine.prompts.tables import is_small, is_table, rows_text, schema_text
from treadle.engine.prompts.tools import tools_text
from treadle.engine.prompts.wording import say
from treadle.engine.tools import code
from treadle.grammars import jsontext
from treadle.grammars.instructions import Assert, Instruction, LabelSet, Return
from treadle.grammars.signatures import Signature
from treadle.grammars.types import ValueType

WORKING_TOKENS = 4000
"""The most tokens that the variables and the latest steps take together."""
_LEAST_WORKING_TOKENS = 160
_WHOLE_CHARS = 4000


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
    system: str
    error: str
    """Why the frame's last attempt failed."""
    as_table: Callable[[Any], Table]


def visibility(inputs: Mapping[str, Any], has_tools: bool) -> Callable[[Any], bool]:
    """Gives the test of whether a frame with these inputs is shown all of a value.

    Where there is nothing to do with a text but read it, that is left to a reply, so that it is computed only once.
    """
    room = _WHOLE_CHARS if has_tools or any(map(is_table, inputs.values())) else SHORT
    return lambda value: is_shown_whole(value, room if isinstance(value, str | dict) else SHORT)


class PromptBuilder:
    """Builds the prompt of each step: rules, examples, grants, variables, the task and the steps so far."""

    def __init__(self, view: FrameView, decoder: Decoder, thinking: int) -> None:
        context, task = decoder.profile.context, view.task
        self._view = view
        self._chat = decoder.chat
        self._encode = decoder.vocabulary.encode
        self._fixed = decoder.vocabulary.fixed
        self._inputs = list(view.inputs)
        self._is_visible = visibility(view.inputs, bool(view.signatures))
        self._origins: dict[str, str] = {}
        self._task = self._encode(step_texts.task_text(task, view.returns.description, view.error))
        self._reminder = self._encode(step_texts.reminder_text(task, len(view.signatures)))

        def size(text: str) -> int:
            return len(self._fixed(text.encode()))

        grants = step_texts.grants_text(
            tools_text(list(view.signatures.values()), task, context // 2, size),
            {name: describe(files) for name, files in view.folders.items()},
            {name: list(declared.labels) for name, declared in view.labels.items()},
            view.system,
        )
        self._grants = grants
        self.shown = [grants, task]
        """What the model has been shown, apart from the examples, errors and its own words."""
        fixed = len(self._task) + len(decoder.chat.reply) + thinking + answer_room(context)
        holds = {"tables" if is_table(value) else "variables" for value in (*view.inputs.values(), *view.folders)}
        holds |= {"code" if name == code.NAME else "tools" for name in view.signatures}
        choices = step_texts.step_openings(frozenset(holds))
        for number, (rules, examples) in enumerate(choices, 1):
            self._head = [*decoder.chat.opening(rules, examples), *self._fixed(grants.encode())]
            self._room = min(WORKING_TOKENS, context - fixed - len(self._head))
            if self._room >= _LEAST_WORKING_TOKENS * (1 if number == len(choices) else 3):
                break
        else:
            raise full_context("the task and its tools", fixed + len(self._head) + _LEAST_WORKING_TOKENS, context)
        self.budget = len(self._head) + fixed - answer_room(context) + self._room
        self._tokens: list[int] = []
        self._latest: list[int] = []
        self._is_reminded = True

    def tools_check(self) -> list[int]:
        """A user's turn that asks whether the tools can do the task."""
        rules, turn = check_text("tools_rules"), check_text("tools", task=self._view.task)
        return [*self._chat.opening(rules, ()), *self._fixed(self._grants.encode()), *self._encode(turn)]

    def advise(self, key: str) -> None:
        """Adds a line of fixed words after the task."""
        self._task = self._task + self._encode(say(key))

    async def prompt(
        self, variables: Mapping[str, Any], reply_to: Callable[[list[int]], Awaitable[list[int]]]
    ) -> list[int]:
        """The prompt for the next step.

        `reply_to` continues a complete user turn to where the model's answer starts.
        """
        if not self._is_reminded:
            self._extend(self._reminder)
            self._is_reminded = True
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
            for preview in self._previews(variables[name], name in self._origins):
                if len(line := self._encode(step_texts.variable_text(name, preview, origin))) <= room:
                    break
                origin = ""
            else:
                break
            lines[name], room = line, room - len(line)
            self.shown.append(preview)
        shown = [token for name in variables if name in lines for token in lines[name]]
        before, after = step_texts.variables_frame(len(variables), len(variables) - len(lines))
        return [*self._encode(before), *shown, *self._encode(after)]

    def _previews(self, value: Any, is_made: bool) -> Iterator[str]:
        """Ways to show a variable, the fullest first."""
        view = self._view
        if is_table(value) and not (is_made and is_shown_whole(value)):
            yield from (schema_text(view.as_table(value), values, self._tables()) for values in (True, False))
        else:
            yield from [jsontext.dump(value)] if self._is_visible(value) else ()
            yield describe(value)
        yield describe(value, 20)

    def record(self, instruction: Instruction, tokens: list[int], value: Any) -> None:
        """Appends the very `tokens` that the model wrote, if it wrote new ones, and then an instruction's result."""
        if not isinstance(instruction, Assert | Return) and instruction.into:
            self._origins[instruction.into] = origin_text(instruction, SHORT)
        self.shown.append(result := step_texts.result_text(instruction, value, self._view.as_table))
        self._append(tokens, result)

    def note(self, error: str, tokens: list[int]) -> None:
        """Tells the model why an instruction failed, or why its last output was discarded."""
        self._append(tokens, say("error", error=error))

    def _tables(self) -> dict[str, Table]:
        return {name: self._view.as_table(value) for name, value in self._view.inputs.items() if is_table(value)}

    def show_rows(self) -> bool:
        """Appends the rows of the input tables if all are small, and says whether it did."""
        tables = self._tables()
        if not (tables and all(map(is_small, tables.values()))):
            return False
        text = "".join(rows_text(name, table) for name, table in tables.items())
        if len(tokens := self._encode(text)) > self._room // 2:
            return False
        self.shown.append(text)
        self._extend(tokens)
        return True

    def fold(self) -> None:
        """Drops the steps so far, whose results may no longer be true, for a new snapshot."""
        self._tokens, self._latest, self._is_reminded = [], [], True

    def _append(self, tokens: list[int], outcome: str) -> None:
        ending, most = self._encode(outcome), self._room // 4
        if len(ending) > most:
            ending = ending[:most] + self._encode("...\n")
        if tokens or len(self._latest) + len(ending) > self._room // 2:
            self._latest = tokens if len(tokens) + len(ending) <= self._room // 2 else []
        self._tokens, self._is_reminded = self._tokens + tokens, False
        self._extend(ending)

    def _extend(self, tokens: list[int]) -> None:
        self._tokens, self._latest = self._tokens + tokens, self._latest + tokens
