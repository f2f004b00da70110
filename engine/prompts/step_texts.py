"""The pieces of text in the prompt of an agent loop."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from itertools import groupby
from typing import Any

from treadle.engine.core.previews import is_shown_whole, outline
from treadle.engine.data.table import Table
from treadle.engine.prompts.tables import is_table, schema_text
from treadle.engine.prompts.tools import section
from treadle.engine.prompts.wording import Opening, load, say
from treadle.grammars import jsontext
from treadle.grammars.instructions import Assert, Instruction, Loop, Read, Return, Write
from treadle.grammars.shorthand import spell

_RESULT_CHARS, _FEW_RESULT_CHARS, _FEW = 400, 2400, 10
_REPEATED_TASK = 200


def grants_text(tools: str, folders: Mapping[str, str], labels: Mapping[str, list[str]], system: str) -> str:
    listed = section("folders", [f"{name}: {listing}" for name, listing in folders.items()])
    declared = section("labels", [f"{name}: {jsontext.dump(each)}" for name, each in labels.items()])
    return (say("system", text=system) if system else "") + tools + listed + declared


def variable_text(name: str, preview: str, origin: str) -> str:
    return say("made_variable" if origin else "variable", name=name, preview=preview, origin=origin)


def variables_frame(count: int, hidden: int) -> tuple[str, str]:
    return say("variables") if count else "", say("more_variables", count=hidden) if hidden else ""


def task_text(task: str, returns: str, error: str = "") -> str:
    typed = say("returns", type=returns) if returns != "any" else ""
    return say("task", task=task) + typed + (say("retry", error=error) if error else "")


def reminder_text(task: str, tools: int) -> str:
    """The task again, after the results: a model with several tools tends to keep calling once it has the answer."""
    return say("reminder", task=task) if tools > 1 and len(task) <= _REPEATED_TASK else ""


def result_text(instruction: Instruction, value: Any, as_table: Callable[[Any], Table]) -> str:
    """What an instruction gave. A long list is never shown whole, or the model would count by eye."""
    if isinstance(instruction, Assert | Return):
        return say("holds")
    room = _RESULT_CHARS if isinstance(value, list | Table) and len(value) > _FEW else _FEW_RESULT_CHARS
    if isinstance(instruction, Read) and isinstance(value, list):
        shown = say("passages", count=len(value)) if value else say("nothing")
    elif isinstance(instruction, Loop | Write) and value == []:
        shown = say("no_calls" if isinstance(instruction, Loop) else "no_items")
    elif isinstance(instruction, Loop) and len(value) > 3:
        shown = outline(value)
    elif is_shown_whole(value, room):
        shown = jsontext.dump(value)
    else:
        shown = schema_text(as_table(value)) if is_table(value) else outline(value, _RESULT_CHARS)
    return say("result", name=instruction.into, value=shown)


def example_exchange(example: Mapping[str, Any]) -> tuple[str, str]:
    tools, variables = example.get("tools", ()), example.get("variables", {})
    turn = section("tools", tools) + variables_frame(len(variables), 0)[0]
    turn += "".join(variable_text(name, preview, "") for name, preview in variables.items())
    steps = []
    for is_result, lines in groupby(example["steps"].strip().split("\n"), lambda line: line.startswith("=>")):
        text = "\n".join(lines)
        steps.append(
            f"{text}\n{reminder_text(example['task'], len(tools))}" if is_result else f"{spell(json.loads(text))}\n"
        )
    return turn + task_text(example["task"], example.get("returns", "any")), "".join(steps)


@cache
def step_openings(holds: frozenset[str]) -> list[Opening]:
    """The opening of the prompt for a frame that `holds` these things, and then shorter ones for small contexts."""
    rules, examples = (
        [part for part in load("steps")[kind] if "needs" not in part or holds.intersection(part["needs"])]
        for kind in ("rules", "examples")
    )
    text, exchanges = "\n".join(rule["text"] for rule in rules), tuple(map(example_exchange, examples))
    return [(text, exchanges[start:]) for start in (0, -3, -1, len(exchanges))]
