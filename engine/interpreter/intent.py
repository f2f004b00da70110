"""Mends a model's instruction where it wrote as text what is not: a tool's name, a variable's, or "not found"."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from treadle.engine import events
from treadle.engine.interpreter.frame import Frame
from treadle.grammars.instructions import Call, Instruction, Loop, Return

_DRESSED = re.compile(r"[\s$<{`]*(\w+)[\s>}`]*")
_QUOTED = re.compile(r"'([^']*)'")


def as_meant(instruction: Instruction, frame: Frame, inputs: Collection[str]) -> Instruction:
    """Raises ValueError where it is clear that it is wrong, but not what was meant."""
    if (recorded := frame.run.past.get(events.StepStarted, frame.step)) and recorded.instruction == instruction:
        return instruction  # what has run as it was written stays so
    if isinstance(instruction, Return):
        return _returning(instruction, frame, inputs)
    if isinstance(instruction, Loop) and isinstance(body := instruction.do[0], Call):
        return instruction.model_copy(update={"do": [_calling(body, frame, inputs, in_loop=True)]})
    return _calling(instruction, frame, inputs, in_loop=False) if isinstance(instruction, Call) else instruction


def _variable(text: Any, frame: Frame, inputs: Collection[str]) -> str | None:
    """The variable that `text` stands for. It stands for itself if it is data, or if the task offers it as a choice."""
    if not (isinstance(text, str) and (found := _DRESSED.fullmatch(text)) and (name := found[1]) in frame.variables):
        return None
    if name == text:
        offered = set(re.findall(r"\w+", frame.stack[-1].casefold())) & set(map(str.casefold, frame.variables))
        if name.casefold() in offered and (name not in inputs or len(offered) > 1):
            return None
        if any(name in _texts(value) for value in frame.data.values()):
            return None
    return name


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)


def _returning(instruction: Return, frame: Frame, inputs: Collection[str]) -> Return:
    quoted = _QUOTED.fullmatch(instruction.expr or "")
    value = quoted[1] if quoted else instruction.value
    if name := next(filter(None, (_variable(text, frame, inputs) for text in _texts(value))), None):
        if name in _texts(frame.returns.schema):  # a label
            return instruction
        if not isinstance(value, str):
            raise ValueError(f'{name} is a variable: build the answer from it with "expr"')
        return Return(op="return", expr=name)
    if isinstance(value, str) and _found_nothing(frame, inputs):
        is_given = value.casefold() in frame.stack[-1].casefold() or value in _texts(frame.data)
        if not (frame.returns.labels or is_given):
            return Return(op="return", value=None)
    return instruction


def _found_nothing(frame: Frame, inputs: Collection[str]) -> bool:
    """Whether all that it did was to look in vain, so that words of its own are "not found" or made up."""
    made = [value for name, value in frame.variables.items() if name not in inputs]
    return bool(made) and all(value.missed and not value.data for value in made)


def _calling(call: Call, frame: Frame, inputs: Collection[str], in_loop: bool) -> Call:
    """A sub-task that is only a tool's name means that tool, since a leaf would make its result up."""
    if not (target := frame.run.callables.get(name := call.name or call.task or "")):
        return call
    if call.task:
        if not in_loop or len(required := target.signature.required) != 1:
            raise ValueError(f'{name} is a tool: call it by "name"')
        return Call(op="call", name=name, args={required[0]: {"var": "item"}})
    args = dict(call.args)
    for key, kind in target.signature.parameters.items():
        variable = None if kind.labels else _variable(args.get(key), frame, inputs)
        if variable and kind.may_hold(frame.get(variable).data):
            args[key] = {"var": variable}
    return call.model_copy(update={"args": args}) if args != call.args else call
