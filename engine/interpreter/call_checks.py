"""What a call that the model wrote must meet, beyond what a grammar can hold it to."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from treadle.engine.interpreter.frame import Frame
from treadle.engine.prompts.wording import say
from treadle.engine.tools.functions import Tool
from treadle.grammars import jsontext
from treadle.grammars.instructions import Call, Instruction, Loop

_ID_NAME = re.compile(r"(.*[_-])?(?i:(uu)?ids?)|.*[a-z](Id|ID)s?")
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+\.\w+")


def first_of(instruction: Instruction) -> Instruction:
    """The instruction itself, or the first of a loop's body."""
    return instruction.do[0] if isinstance(instruction, Loop) else instruction


def callee(instruction: Instruction) -> str | None:
    """The tool or routine that an instruction calls, once or for each item."""
    return call.name if isinstance(call := first_of(instruction), Call) else None


def check_call(frame: Frame, instruction: Instruction, shown: Sequence[str]) -> None:
    """Raises ValueError for a call, or a loop's call, that must not be made."""
    callables, call = frame.run.callables, first_of(instruction)
    if not isinstance(call, Call):
        return
    if call.task in callables and call.task != frame.stack[-1]:
        raise ValueError(f'{call.task} is a tool: call it by "name"')
    if call.name and isinstance(instruction, Loop) and "item" not in call.referred_variables:
        raise ValueError('the call of a loop must use {"var": "item"}, or a field of it')
    if isinstance(target := callables.get(call.name or ""), Tool):
        _check_grounded(call, shown, has_effects=not target.repeatable)


def _check_grounded(call: Call, shown: Sequence[str], has_effects: bool) -> None:
    """Raises ValueError if the call spells out an email address that is in none of the texts `shown`.

    For a call with effects, the same goes for an id. A look-up may try one, such as a country's code.
    """
    literals = {key: value for key, value in call.args.items() if key not in call.references}
    for value in _identifiers("", literals):
        if not (has_effects or _ADDRESS.fullmatch(value)):
            continue
        spelled = "|".join(map(re.escape, {value, jsontext.dump(value)[1:-1]}))
        if not any(re.search(rf"(?<![0-9a-z])({spelled})(?![0-9a-z])", text, re.IGNORECASE) for text in shown):
            raise ValueError(say("ungrounded", value=value))


def _identifiers(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner, part in value.items() if isinstance(value, dict) else ((key, part) for part in value):
            yield from _identifiers(inner, part)
    elif type(value) in (str, int) and value != "" and (_ID_NAME.fullmatch(key) or _ADDRESS.fullmatch(str(value))):
        yield str(value)
