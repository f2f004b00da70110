"""What the model sees of a frame. It is bounded, and between folds it only grows at the end, so it stays cached."""

from collections import Counter
from typing import Any

from treadle.engine import prompts
from treadle.engine.decoder import Decoder
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.previews import describe
from treadle.engine.tools import code
from treadle.grammars.errors import StepError
from treadle.grammars.instructions import Assert, Instruction, Return

WORKING_TOKENS = 3000
"""The most that the variables and the latest steps take together."""
_LEAST_WORKING_TOKENS = 160
_FEW = 5
_SAMPLED = 200


def answer_room(context: int) -> int:
    """Tokens kept free for the model's output."""
    return min(2048, context // 4)


def full_context(what: str, needed: int, context: int) -> StepError:
    advice = "pass long text as an input, or raise --context"
    return StepError(f"the context is full: {what} need {needed} tokens of {context}; {advice}", final=True, limit=True)


def _names_a_cell(task: str, rows: Any) -> bool:
    """Whether the task names a value that several rows share, and so is probably about those rows alone."""
    if not isinstance(rows, list):
        return False
    cells = Counter(
        cell for row in rows[:_SAMPLED] if isinstance(row, dict) for cell in row.values() if isinstance(cell, str)
    )
    return any(count > 1 and len(cell) > 1 and cell.casefold() in task.casefold() for cell, count in cells.items())


class Summary:
    def __init__(self, frame: Frame, task: str, decoder: Decoder) -> None:
        run, context = frame.run, decoder.profile.context
        self._frame = frame
        self._encode = decoder.vocabulary.encode
        self._inputs = list(frame.variables)
        self._origins: dict[str, str] = {}
        topics, summaries = self._topics(), {name: target.signature.summary for name, target in run.callables.items()}
        tools = summaries if "tools" in topics else {}
        self._task = self._encode(prompts.task_text(task, frame.returns.description, frame.attempt.error))
        self._reminder = self._encode(prompts.reminder_text(task, tools))
        grants = prompts.grants_text(
            list(summaries.values()),
            {name: describe(folder.names) for name, folder in run.grants.folders.items()},
            {name: list(declared.labels) for name, declared in run.labels.items()},
        )
        fixed = len(self._task) + len(decoder.chat.reply) + run.settings.thinking + answer_room(context)
        choices = prompts.step_openings(topics)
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
        run = self._frame.run
        values = [value for value in self._frame.data.values() if not code.are_tests(value)]
        wanted = {
            "tools": bool(run.callables.keys() - {code.NAME}),
            "code": code.NAME in run.callables,
            "rows": any(isinstance(value, list | dict) and not prompts.is_reading(value) for value in values),
            "filter": any(_names_a_cell(self._frame.stack[-1], value) for value in values),
            "text": bool(run.grants.folders) or any(map(prompts.is_reading, values)),
            "few texts": any(isinstance(v, list) and len(v) <= _FEW and prompts.is_reading(v) for v in values),
        }
        if wanted["tools"] and (wanted["rows"] or self._frame.allowance):
            # Recursion is shown only to a frame that has several things to go through, or is one of those things.
            wanted |= {
                "groups" if wanted["rows"] else "one group": True,
                "rows": False,
                "filter": False,
                "tools": False,
            }
        return frozenset(topic for topic, needed in wanted.items() if needed)

    async def prompt(self, path: str) -> list[int]:
        if not self._tokens or len(self._tokens) > self.budget:
            turn = [*self._head, *self._snapshot(), *self._task]
            self._tokens = await self._frame.run.reply_to(path, turn, self._frame.attempt)
            if len(self._tokens) + len(self._latest) <= self.budget:
                self._tokens = self._tokens + self._latest
        return self._tokens

    def _snapshot(self) -> list[int]:
        """Inputs and the newest results take turns, so that neither crowds out the other."""
        variables, room = self._frame.variables, self._room // 2 - 24
        made = [name for name in reversed(variables) if name in self._origins]
        ranks = {name: rank for names in (made, self._inputs) for rank, name in enumerate(names)}
        lines: dict[str, list[int]] = {}
        for name in sorted(ranks, key=ranks.__getitem__):
            origin = self._origins.get(name, "")
            line = self._encode(prompts.variable_text(name, describe(variables[name].data), origin))
            if len(line) > room:
                line = self._encode(prompts.variable_text(name, describe(variables[name].data, 20), ""))
            if len(line) > room:
                break
            lines[name], room = line, room - len(line)
        shown = [token for name in variables if name in lines for token in lines[name]]
        before, after = prompts.variables_frame(len(variables), len(variables) - len(lines))
        return [*self._encode(before), *shown, *self._encode(after)]

    def record(self, instruction: Instruction, tokens: list[int], value: Any = None, error: str | None = None) -> None:
        """Appends a step as the very tokens that the model wrote, and then its outcome."""
        if error is None and not isinstance(instruction, Assert | Return) and instruction.into:
            parts = instruction.as_json()
            self._origins[instruction.into] = describe({key: parts[key] for key in parts if key not in ("op", "into")})
        self._append(tokens, prompts.outcome_text(instruction.op, value, error))

    def fold(self) -> None:
        """Drops the steps so far, whose results may no longer be true, for a new snapshot."""
        self._tokens, self._latest = [], []

    def note(self, error: str) -> None:
        """Tells the model why its last output was discarded."""
        self._append([], prompts.outcome_text("", None, error).lstrip("\n"))

    def _append(self, tokens: list[int], outcome: str) -> None:
        ending, most = self._encode(outcome), self._room // 4
        if len(ending) > most:
            ending = ending[:most] + self._encode("...\n")
        ending += self._reminder
        self._tokens = self._tokens + tokens + ending
        self._latest = tokens + ending if len(tokens) + len(ending) <= self._room // 2 else ending
