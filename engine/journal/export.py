"""Turns the events of a finished run into a program that does the same for new inputs."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from treadle.engine.core import events
from treadle.engine.tools.sql.parsing import constants_in
from treadle.grammars import jsontext
from treadle.grammars.descriptions import NAMED
from treadle.grammars.errors import UsageError
from treadle.grammars.instructions import Call, Instruction, Loop, Program, Return
from treadle.grammars.jsontext import Rows
from treadle.grammars.shorthand import fresh_name

_MAX_PARTS = 2000


def is_needed(event: events.Event) -> bool:
    """Whether an export needs this event."""
    if isinstance(event, events.FrameOpened):
        return event.by_model
    return isinstance(event, events.RunStarted | events.FrameClosed) or (
        isinstance(event, events.StepFinished) and event.error is None
    )


def export(history: Sequence[events.Event], name: str | None) -> Program:
    history = list(filter(is_needed, history))
    start, end = history[0], history[-1]
    if not isinstance(start, events.RunStarted) or not isinstance(end, events.FrameClosed) or end.path or end.error:
        raise UsageError("only a run that is done can be exported")
    request = start.request
    if request.conversation:
        raise UsageError("a conversation has no steps to export")
    if request.mode == "reason":
        raise UsageError('a chain has no steps to export; in a program, a call with "reason": true runs one')
    if request.program:
        return request.program.model_copy(update={"name": name}) if name else request.program
    exporter = _Exporter(history, request.labels)
    program = {
        "description": request.task,
        "parameters": {key: _spec({"type": _wide(value)}) for key, value in request.inputs.items()},
        "returns": _spec(start.returns),
        "instructions": exporter.frame("", _spec(start.returns)),
    }
    if program["returns"] == "any" and exporter.ends_in_a_cell(end.value):
        program["returns"] = _spec({"type": _wide(end.value)})
    return Program.model_validate({"name": name, **program} if name else program)


def _wide(value: Any) -> str:
    return "number" if type(value) is int else jsontext.kind_of(value)


def _spec(schema: Mapping[str, Any]) -> Any:
    return next((name for name, named in NAMED.items() if named == schema), schema)


def _parts(expr: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A value and everything in it, each with the expression that gives it."""
    yield expr, value
    if isinstance(value, list | dict | Rows) and len(value) <= _MAX_PARTS:
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{expr}[{key!r}]", part)


def _mentions(text: str, value: Any) -> bool:
    spelled = jsontext.unquoted(value)
    return bool(spelled.strip() and re.search(rf"(?<![0-9a-z]){re.escape(spelled)}(?![0-9a-z])", text, re.IGNORECASE))


class _Exporter:
    def __init__(self, history: Sequence[events.Event], labels: Mapping[str, Any]) -> None:
        self._labels = labels
        self._opened = {event.path: event for event in history if isinstance(event, events.FrameOpened)}
        self._steps: dict[str, list[events.StepFinished]] = {}
        self._finished: dict[str, list[str]] = {}
        """For each instruction, the frames directly under it that returned a value."""
        for event in history:
            if isinstance(event, events.StepFinished):
                self._steps.setdefault(event.path.rpartition("/")[0], []).append(event)
            elif isinstance(event, events.FrameClosed) and event.error is None and event.path in self._opened:
                self._finished.setdefault(re.sub(r"(:\d+(@\d+)?/0)?(@\d+)?$", "", event.path), []).append(event.path)

    def frame(self, path: str, returns: Any) -> list[dict[str, Any]]:
        opened = self._opened[path]
        task, variables = opened.stack[-1], dict(opened.variables)
        taken = {*variables, *(name for event in self._steps[path] for name in event.changed)}
        written: list[dict[str, Any]] = []
        for event in self._steps[path]:
            step = self._general(event.instruction, event.path)
            if isinstance(event.instruction, Return) and "value" in step and variables:
                # The model wrote this answer from what it saw, so on new inputs a leaf has to.
                made = [name for name in variables if name not in opened.variables]
                step = {"op": "call", "task": task, "with": made or list(variables), "returns": returns}
            else:
                written += _Copies(task, variables, taken, event.path).replace(step)
            written.append(step)
            variables |= event.changed
        return written

    def ends_in_a_cell(self, answer: Any) -> bool:
        """Whether the answer is a query's one cell, which a program gives only if its type asks for that."""
        variables = {name: value for event in self._steps[""] for name, value in event.changed.items()}
        returned = variables.get(getattr(self._steps[""][-1].instruction, "expr", None) or "")
        return isinstance(returned, Rows) and isinstance(answer, str | int | float)

    def _general(self, instruction: Instruction, path: str) -> dict[str, Any]:
        """The instruction with its declared labels, and with the steps of its sub-task where they never varied."""
        step = instruction.as_json()
        call, inner = (instruction.do[0], step["do"][0]) if isinstance(instruction, Loop) else (instruction, step)
        if isinstance(call, Call) and call.steps:
            bodies = [self.frame(frame, call.returns or "any") for frame in self._finished.get(path, ())]
            if bodies and all(body == bodies[0] for body in bodies):
                del inner["steps"]
                inner["do"] = bodies[0]
        elif isinstance(call, Call):
            for declared in self._labels.values():
                if call.returns == list(declared.labels):
                    inner["descriptions"] = {label: text for label, text in declared.labels.items() if text}
                    inner["examples"] = [example.as_json() for example in declared.examples]
                    inner |= declared.model_dump(include={"layout", "thresholds"})
        return step


class _Copies:
    """Finds values that the model copied from its variables. Left in a program, they would be wrong for new inputs."""

    def __init__(self, task: str, variables: Mapping[str, Any], taken: set[str], path: str) -> None:
        self._task, self._variables, self._taken, self._path = task, variables, taken, path

    def replace(self, step: dict[str, Any]) -> list[dict[str, Any]]:
        """Changes `step` to refer to them, and gives the steps that must come before it. Raises UsageError."""
        call = step["do"][0] if step["op"] == "loop" else step
        before = []
        for key, value in call.get("args", {}).items():
            if not isinstance(value, bool | None) and not _mentions(self._task, value):
                parts = (
                    expr for name, data in self._variables.items() for expr, part in _parts(name, data) if part == value
                )
                if expr := min(parts, key=lambda found: found.count("["), default=None):
                    name = expr if expr in self._variables else fresh_name(key, self._taken)
                    self._taken.add(name)
                    before += [{"op": "write", "expr": expr, "into": name}] * (name != expr)
                    call["args"][key] = {"var": name}
        for name, value in self._variables.items():
            if (
                isinstance(value, str | int | float)
                and not isinstance(value, bool)
                and not _mentions(self._task, value)
            ):
                self._in_text(call, name, value, before)
        if "expr" in step:
            self._check_expression(step["expr"])
        if "sql" in step:
            self._check_constants(constants_in(step["sql"]))
        return before

    def _in_text(self, call: dict[str, Any], name: str, value: Any, before: list[dict[str, Any]]) -> None:
        pattern = re.compile(re.escape(str(value)), re.IGNORECASE)
        if isinstance(find := call.get("find"), str) and _mentions(find, value):
            self._taken.add(query := fresh_name("query", self._taken))
            before.append({"op": "write", "expr": f"str({name}).join({pattern.split(find)!r})", "into": query})
            call["find"] = {"var": query}
        if _mentions(call.get("task", ""), value):
            if "do" in call:
                self._refuse(value)
            call["task"] = pattern.sub(f"`{name}`", call["task"])
            call["with"] = list(dict.fromkeys([*call.get("with", ()), name]))

    def _check_expression(self, expr: str) -> None:
        tree = ast.parse(expr, mode="eval")
        indexes = {node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript)}
        constants = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in indexes]
        self._check_constants(constants)

    def _check_constants(self, constants: Iterable[Any]) -> None:
        seen = [
            part
            for name, data in self._variables.items()
            if not isinstance(data, list | Rows) or getattr(data, "is_result", False)
            for _, part in _parts(name, data)
        ]
        for value in constants:
            if value not in (0, 1, None, "") and value in seen and not _mentions(self._task, value):
                self._refuse(value)

    def _refuse(self, value: Any) -> None:
        raise UsageError(f"step {self._path} has {value!r} copied into it, so it would be wrong for other inputs")
