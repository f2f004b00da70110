"""Decides what the model may write next, from the frame, the limits and what has been tried."""

from collections.abc import Sequence

from treadle.engine.core.previews import is_shown_whole
from treadle.engine.data.table import Table, fingerprint_of
from treadle.engine.interpreter.call_checks import callee, check_call
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.intent import Unasked
from treadle.engine.interpreter.material import Material
from treadle.engine.interpreter.queries import NeedsReading
from treadle.engine.interpreter.tool_calls import DoNotRepeat
from treadle.engine.interpreter.values import Value
from treadle.engine.prompts.tables import is_table, sql_name, text_columns
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.sql.errors import NeedsJoin
from treadle.grammars.errors import StepError
from treadle.grammars.expressions import variables_in
from treadle.grammars.instructions import Call, Instruction, Loop, Read, Return, Write
from treadle.grammars.shorthand import CODE, REPLY, WHERE, Setting, Step, is_picking, parse_step, takes_prose
from treadle.grammars.steps import Scope

_MAX_IDLE, _CALLS_AT_ONCE, _CODE_INSTRUCTIONS = 3, 8, 7
_SETBACK, _MAX_TROUBLE = 2, 8
"""The trouble that a failure or a repeat adds, and the total at which a frame ends.

A step that succeeds takes 1 away, so four setbacks in a row end a frame, and so do a few more among successes.
"""


def _key(instruction: Instruction) -> str:
    return instruction.model_dump_json(exclude={"into", "message", "why"})


def _text_columns(table: Table) -> list[str]:
    return list(map(sql_name, text_columns(table)))


class StepPolicy:
    """Keeps what an agent loop has tried, and from that gives the scope of its next step."""

    def __init__(self, frame: Frame, shown: Sequence[str]) -> None:
        self._frame, self._shown = frame, shown
        self.material = Material(frame)
        self._computed: dict[str, str] = {}
        """The variable that holds the value of each expression so far."""
        self._spent: dict[str, str | None] = {}
        """Instructions that must not run again on this state, each with the tool that it calls."""
        self._results: dict[str, str | None] = {}
        self._idle = 0
        """Steps that repeated an earlier one or gave nothing new, since one last made progress."""
        self._repeated: set[str] = set()
        """What the model has just tried to repeat, which is left out of the grammar until a step succeeds."""
        self.error: StepError | None = None
        """The last failure, until a step succeeds."""
        self._unasked: set[str | None] = set()
        """The tools that would change what the task only asks about."""
        self._picked: set[str] = set()
        self._must_pick = False
        self._must_read: list[str] = []
        self._work_failed = False
        self._trouble = 0
        self.tools_fit = True
        self.needs_tool = False
        """The model has found that words alone cannot do the task, so it can only call a tool or give up."""

    @property
    def is_lost(self) -> bool:
        """Whether failures and repeats have outrun progress, so that going on would only cost more."""
        return self._trouble >= _MAX_TROUBLE

    @property
    def _must_call(self) -> bool:
        return self.needs_tool and self.material.is_fresh

    def _returns_left_out(self) -> dict[str, bool]:
        """For each way to end the frame with an answer, whether it is withheld, since it would be a guess."""
        frame, material, takes_text = self._frame, self.material, takes_prose(self._frame.returns)
        has_room = frame.instructions_left > 1 and frame.depth < frame.run.limits.depth
        may_reply = has_room and not (self.error or material.needs_work) and (takes_text or bool(material.names))
        is_plain = not (frame.variables or frame.run.callables)
        must_read = material.is_hidden_text and takes_text and may_reply
        if self._must_call:
            return dict.fromkeys((REPLY, "value", "why", "result"), True)
        return {
            REPLY: not may_reply,
            "value": bool(self.error) or material.is_unseen,
            "why": not material.rows_shown and (bool(self.error and not is_plain) or material.is_unseen),
            "result": material.is_fresh and (self._work_failed or must_read),
        }

    def scope(self) -> Scope:
        frame, run = self._frame, self._frame.run
        left, variables = frame.instructions_left, frame.data
        deepest = frame.depth >= run.limits.depth
        ending = left < 2 or self._idle >= _MAX_IDLE or (self.needs_tool and not self.tools_fit)
        # Asked about each text apart, a model could not put together what two of them say.
        is_for_reading = self.material.is_short_text and self.material.is_fresh and takes_prose(frame.returns)
        absent = {
            **dict.fromkeys(("read", "call", "assert"), ending),
            "write": ending or self._must_call,
            "loop": ending
            or left < 3
            or run.budget.items >= run.limits.items
            or (is_for_reading and not run.callables),
            "leaf": deepest or self._must_call or not self.tools_fit,
            CODE: left < _CODE_INSTRUCTIONS or frame.depth + 1 >= run.limits.depth or "leaf" in self._repeated,
            **dict.fromkeys(("steps", WHERE), left < 4),
            **self._returns_left_out(),
        }
        callables = [
            target.signature
            for name, target in run.callables.items()
            if self.tools_fit
            and name not in self._unasked
            and f"call {name}" not in self._repeated
            and (run.budget.calls_left(name) > 0 if isinstance(target, Tool) else not deepest)
        ]
        return Scope(
            variables,
            frame.returns,
            callables,
            folders=list(run.folders),
            labels=[list(declared.labels) for declared in run.labels.values()],
            without={name for name, left_out in absent.items() if left_out} | self._repeated,
            effects={name for name, tool in run.callables.items() if isinstance(tool, Tool) and not tool.repeatable},
            picked=frozenset(self._picked),
            must_pick=self._must_pick,
            calls_at_once=min(left - 1, _CALLS_AT_ONCE),
            seen={name for name, value in variables.items() if is_shown_whole(value)},
            tables={name: _text_columns(run.tables.of(value)) for name, value in variables.items() if is_table(value)},
            must_read=self._must_read,
            must_join=self.error.table if isinstance(self.error, NeedsJoin) else "",
            has_tools=bool(run.callables),
            may_miss=frame.found_nothing,
            may_give_up=ending or bool(self.error or self._repeated or run.callables),
        )

    def parse(self, text: str) -> Step:
        frame = self._frame
        taken = {*frame.variables, *frame.run.folders}
        tester = next((name for name, target in frame.run.callables.items() if target.signature.tests_code), "")
        setting = Setting(frame.stack[-1], taken, frame.returns, self.material.names, self._computed, tester)
        return parse_step(text, setting)

    def accept(self, text: str) -> Step:
        """Parses the model's text as a step. Raises ValueError for one that is not worth executing."""
        step = self.parse(text)
        if len(set(map(_key, step.instructions))) < len(step.instructions):
            raise ValueError("that makes the same call twice")
        for instruction in step.instructions:
            check_call(self._frame, instruction, self._shown)
            self._check_new(instruction)
        return step

    def _check_new(self, instruction: Instruction) -> None:
        frame = self._frame
        if _key(instruction) in self._spent:
            self._idle += 1
            self._trouble += _SETBACK
            name = callee(instruction)
            leaf = isinstance(instruction, Call)
            self._repeated.add(f"call {name}" if name else "leaf" if leaf else instruction.op)
            self._repeated |= {WHERE} if is_picking(instruction) else set()
            self._repeated.discard("return")
            if isinstance(instruction, Read) and instruction.sql:  # another query is the way on
                self._repeated.discard("read")
            raise ValueError("that instruction was already tried; do something else")
        if (
            isinstance(instruction, Return)
            and instruction.expr
            and not (self.material.rows_shown or variables_in(instruction.expr))
        ):
            if self.error and (not self.error.retryable or frame.variables):
                raise ValueError('the last step failed, so that would be a guess: try another way, or give an "error"')
            if self.material.is_unseen:
                raise ValueError("that would be a guess, since you have not seen the data")

    def forget(self) -> None:
        """Forgets what was tried, so that it may be tried again after the state was changed from outside."""
        self._spent.clear()
        self._repeated.clear()
        self._computed.clear()
        self._picked.clear()
        self.material.rows_shown = False
        self.error, self._work_failed = None, False

    def succeeded(self, instruction: Instruction, value: Value) -> None:
        key, name = _key(instruction), callee(instruction)
        self.error, self._work_failed, self._trouble = None, False, max(self._trouble - 1, 0)
        self._repeated.clear()
        self._must_read = []
        self._must_pick &= not is_picking(instruction)
        if isinstance(instruction, Read):
            self.material.note(instruction)
        elif isinstance(instruction, Write) and instruction.into:
            self._computed[instruction.expr] = instruction.into
            self._picked |= {instruction.into} if is_picking(instruction) else set()
        target = self._frame.run.callables.get(name or "")
        if target and not (isinstance(target, Tool) and target.repeatable):  # it may have changed what calls give
            self._spent = {spent: tool for spent, tool in self._spent.items() if tool is None}
        # A call can be made again for as long as its result changes. With no result, that would only repeat its effect.
        is_telling = isinstance(instruction, Call) and value.data not in (None, "", [], {})
        if isinstance(target, Tool) and (target.repeatable or is_telling):
            previous, self._results[key] = self._results.get(key), fingerprint_of(value.data)
            if previous != self._results[key]:
                self._idle = 0
                return
            self._idle += 1
        else:
            self._idle = 0
        self._spent[key] = name

    def failed(self, instruction: Instruction, error: StepError) -> None:
        key, name, is_query = _key(instruction), callee(instruction), bool(getattr(instruction, "sql", None))
        self._trouble += _SETBACK
        if isinstance(error, Unasked):  # nothing that the answer needs is missing, so it would be no guess
            self._unasked.add(name)
            return
        self.error = error
        self._must_pick |= is_picking(instruction)
        self._must_read = error.columns if isinstance(error, NeedsReading) else self._must_read if is_query else []
        self._work_failed |= isinstance(instruction, Call | Loop)
        target = self._frame.run.callables.get(name or "")
        # The runtime never retries such a tool, so the model may, once, unless that could do harm.
        again = isinstance(target, Tool) and not target.repeatable and not isinstance(error, DoNotRepeat)
        if not again or key in self._results:
            self._spent[key] = None if isinstance(error, DoNotRepeat) else name
        self._results[key] = None
