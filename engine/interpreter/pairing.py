"""Puts what a loop looked up beside the items that it was looked up for.

A model picks items by their fields. Given two lists, it asks an item for a field that only the other list has.
"""

from treadle.engine.core import events, paths
from treadle.engine.interpreter import recorded
from treadle.engine.interpreter.frame import Frame
from treadle.engine.prompts.wording import say
from treadle.grammars.errors import StepError
from treadle.grammars.expressions import variables_in
from treadle.grammars.instructions import Call, Instruction, Loop, Write
from treadle.grammars.jsontext import Rows
from treadle.grammars.shorthand import fresh_name, is_picking

_INSTRUCTIONS = 3
"""The loop, the `write` and a `return`."""


def pairing(frame: Frame, loop: Instruction) -> list[Write]:
    """The `write` that follows a loop of tool calls which has just given plain values that differ, if there is room.

    It gives a row for each item, in which the result is a field with the tool's name.
    """
    if not (isinstance(loop, Loop) and isinstance(call := loop.do[0], Call) and call.name and loop.into):
        return []
    items, results = frame.data[loop.over], frame.data[loop.into]
    if not isinstance(items, list | Rows) or len(items) != len(results):
        return []
    if any(isinstance(result, list | dict) for result in results) or len(set(results)) < 2:
        return []
    is_taken = recorded.has(frame.run, events.Decoded, paths.following(frame.step) + paths.WRITING)
    if is_taken or frame.instructions_left < _INSTRUCTIONS:
        return []
    if all(isinstance(item, dict) for item in items):
        own, taken = "**x", {key for item in items for key in item}
    else:
        key = next((key for key, name in call.references.items() if name == "item"), "item")
        own, taken = f"{key!r}: x", {key}
    field = next(name for name in (call.name + "_" * n for n in range(len(taken) + 1)) if name not in taken)
    expr = f"[{{{own}, {field!r}: y}} for x, y in zip({loop.over}, {loop.into})]"
    return [Write(op="write", expr=expr, into=fresh_name("rows", {*frame.variables, *frame.run.folders}))]


def explained(frame: Frame, instruction: Instruction, error: StepError) -> str:
    """An error as the model is told it. For a condition, that says what its items have and how to give them more."""
    if not (isinstance(instruction, Write) and is_picking(instruction) and frame.run.callables):
        return str(error)
    items = frame.data.get(name := variables_in(instruction.expr)[0])
    if not (isinstance(items, list | Rows) and items):
        return str(error)
    rows = items[:1] if isinstance(items, Rows) else items
    keys = dict.fromkeys(key for row in rows if isinstance(row, dict) for key in row)
    fields = say("only_fields", names=", ".join(keys)) if keys else say("no_fields")
    return say("item_fields", error=error, name=name, fields=fields)
