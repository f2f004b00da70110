"""What the model writes for a step, and the whole instructions that this stands for.

The model names no results and need not retype its task. The keys below are not part of any instruction.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from treadle.grammars import jsontext
from treadle.grammars.expressions import check_name
from treadle.grammars.instructions import INSTRUCTION, Call, Instruction, Write
from treadle.grammars.template import literal
from treadle.grammars.types import ValueType

AND = "and"
"""The arguments of further calls of the same tool."""
WHERE = "where"
"""A loop's condition, which stands for a `write` that picks the items. Without `do`, that is the whole step."""
JUDGED = "needs_reading"
"""The leaf that a query needs, which the model says before the query."""
FINAL = "final"
"""A query's rows are the answer, which stands for a `return`."""
DONE = "done"
"""After a value, whether the task was done. If it was not, the model's words are an error."""
REPLY = "reply"
"""In place of an op: a leaf is to answer the frame's own task, and its answer is to be returned."""
UNSEEN = "value_from"
"""A `return` from material that the model has not seen. It is a reply, but a text that was asked for is a value."""
CODE = "code"
"""The code tester's argument. Left out, it stands for a leaf that writes code until that passes the tests."""
_QUOTING = re.compile(r"""'[^']*'|"[^"]*"|`((?:[^`]|``)*)`""")
_PICKING = "[item for item in "
_RESULTS = {"read": "passages", "write": "value", "call": "answer", "loop": "results"}


@dataclass(frozen=True)
class Step:
    """The instructions that one output of the model stands for."""

    instructions: Sequence[Instruction]
    final: bool = False
    """The value of the last one is the frame's answer."""


@dataclass(frozen=True)
class Setting:
    """What a step leaves unsaid, since its frame has it."""

    task: str = "?"
    taken: Collection[str] = ()
    """The names that are in use."""
    returns: ValueType = field(default_factory=lambda: ValueType.of(None))
    material: Sequence[str] = ()
    """The variables that a reply is written from."""
    computed: Mapping[str, str] = field(default_factory=dict)
    """The variable that holds the value of each expression that was written so far."""
    tester: str = ""
    """The name of the code tester, if it is granted."""


def fresh_name(base: str, taken: Collection[str]) -> str:
    """A variable name, made from `base`, that is not taken.

    The runtime names each result: it costs the model nothing, and never replaces earlier evidence.
    """
    try:
        check_name(base)
    except ValueError:
        base = "result"
    return next(name for name in chain([base], (f"{base}{n}" for n in count(2))) if name not in taken)


def takes_prose(returns: ValueType) -> bool:
    """Whether every text is a value of this type."""
    return returns.core in ({}, {"type": "string"})


def is_picking(instruction: Instruction) -> bool:
    """Whether it is the `write` that a loop's condition stands for."""
    return isinstance(instruction, Write) and instruction.expr.startswith(_PICKING)


def parse_step(text: str, setting: Setting) -> Step:
    """Raises ValueError unless `text` stands for whole, valid instructions."""
    data, taken = jsontext.parse(text), set(setting.taken)
    is_reply = data["op"] == REPLY or UNSEEN in data
    final = data.pop(FINAL, False) or is_reply

    def named(part: dict[str, Any]) -> dict[str, Any]:
        if part["op"] in _RESULTS:
            base = "rows" if "sql" in part else part.get("name", _RESULTS[part["op"]])
            taken.add(part.setdefault("into", fresh_name(base, taken)))
        return part

    parts = [
        _reply(setting, data["op"] == REPLY or not setting.returns.core) if is_reply else _whole(data, setting.task)
    ]
    parts += [{"op": "call", "name": data["name"], "args": arguments} for arguments in data.pop(AND, ())]
    if condition := data.pop(WHERE, None):
        picking = f"{_PICKING}{data['over']} if ({condition.strip()})]"
        data["over"] = setting.computed.get(picking) or fresh_name("chosen", taken)
        write = {"op": "write", "expr": picking, "into": data["over"]}
        parts = [write] if "do" not in data else parts if picking in setting.computed else [write, *parts]
    return Step([INSTRUCTION.validate_python(_with_code(named(part), setting)) for part in parts], final)


def _with_code(call: dict[str, Any], setting: Setting) -> dict[str, Any]:
    """A model writes better code in a chat than in a JSON string. It would copy failed code, so it sees none."""
    if call.get("name") != setting.tester or CODE in call["args"]:
        return call
    given = list(dict.fromkeys([*setting.material, *Call(**call).referred_variables]))
    code, report, failure = (fresh_name(name, given) for name in ("code", "report", "failure"))
    steps = [
        {"op": "call", "task": setting.task, "with": given, "code": True, "into": code},
        {**call, "args": {CODE: {"var": code}, **call["args"]}, "into": report},
        {"op": "write", "expr": f"''.join({report}['failures'][:1])", "into": failure},
        {"op": "assert", "expr": f"not {failure}", "message": "the tests fail", "restart": 0},
        {"op": "return", "expr": report},
    ]
    return {"op": "call", "task": setting.task, "with": given, "do": steps, "into": call["into"]}


def _reply(setting: Setting, in_prose: bool) -> dict[str, Any]:
    form = {"prose": True} if in_prose and takes_prose(setting.returns) else {"returns": setting.returns.schema}
    return {"op": "call", "task": setting.task, "with": list(setting.material), **form}


def _whole(data: dict[str, Any], task: str) -> dict[str, Any]:
    """Fills in the task, which is what a bare read looks for and what a bare sub-task asks."""
    if not data.pop(DONE, True):
        return {"op": "return", "error": data.get("why") or jsontext.unquoted(data["value"]) or "not done"}
    call = data.get("do", data)
    if (leaf := data.pop(JUDGED, None)) and not re.search(r"\b(ask|label) ?\(", data["sql"], re.IGNORECASE):
        raise ValueError(f"the query must use {leaf}")
    if "sql" in data:
        data["sql"] = _QUOTING.sub(_double_quoted, data["sql"])
    if data["op"] == "read" and not data.keys() & {"find", "page", "file", "sql"}:
        data["find"] = task
    if call["op"] == "call" and "name" not in call:
        call.setdefault("task", task)
    if isinstance(call.get("returns"), list):
        call["returns"] = list(dict.fromkeys(call["returns"]))
    if "with" in call:
        call["with"] = list(dict.fromkeys(call["with"]))
    return data


def _double_quoted(found: re.Match[str]) -> str:
    """The model quotes a name with backticks, since within JSON it tends to leave out escaped double quotes."""
    return found[0] if found[1] is None else '"' + found[1].replace("``", "`").replace('"', '""') + '"'


def spell(step: Mapping[str, Any]) -> str:
    """A step whose keys are in order, in the very text that a model writes it in."""
    spaced = {key: f" {value.strip()}" if key in ("expr", WHERE) else value for key, value in step.items()}
    further = spaced.pop(AND, None)
    return f'{literal(spaced)[:-1]}, "{AND}": [ {literal(further)[1:]}}}' if further else literal(spaced)
