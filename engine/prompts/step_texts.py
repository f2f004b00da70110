"""The pieces of text in the prompt of an agent loop."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from treadle.engine.core.previews import SHORT, describe, is_shown_whole, outline
from treadle.engine.data.passages import document
from treadle.engine.data.table import Table
from treadle.engine.prompts.tables import is_table, schema_text
from treadle.engine.prompts.wording import Opening, load, say
from treadle.grammars import jsontext
from treadle.grammars.steps import spell

_RESULT_CHARS = 400
_SHORT_TASK = 200


def is_reading(value: Any) -> bool:
    """Whether a value is something to read, rather than rows to go through."""
    if isinstance(value, str):
        return len(value) > SHORT
    return bool(value and isinstance(value, list) and document(value[0]))


def grants_text(tools: Sequence[str], folders: Mapping[str, str], labels: Mapping[str, list[str]]) -> str:
    sections = {
        "tools": tools,
        "folders": [f"{name}: {listing}" for name, listing in folders.items()],
        "labels": [f"{name}: {jsontext.dump(declared)}" for name, declared in labels.items()],
    }
    return "".join(say(key, lines="\n".join(lines)) for key, lines in sections.items() if lines)


def variable_text(name: str, preview: str, origin: str) -> str:
    return say("made_variable" if origin else "variable", name=name, preview=preview, origin=origin)


def variables_frame(count: int, hidden: int) -> tuple[str, str]:
    return say("variables") if count else "", say("more_variables", count=hidden) if hidden else ""


def task_text(task: str, returns: str, error: str = "") -> str:
    typed = say("returns", type=returns) if returns != "any" else ""
    return say("task", task=task) + typed + (say("retry", error=error) if error else "")


def reminder_text(task: str, tools: Mapping[str, str]) -> str:
    """The task again, after each result: a model with several tools tends to keep calling once it has the answer."""
    return say("reminder", task=task) if len(tools) > 1 and len(task) <= _SHORT_TASK else ""


def outcome_text(op: str, value: Any, error: str | None, as_table: Callable[[Any], Table]) -> str:
    if error is not None:
        return say("error", error=error)
    if op == "read" and isinstance(value, list):
        places = describe([passage["place"] for passage in value])
        return say("result", value=say("passages", count=len(value), places=places) if value else say("nothing"))
    if op != "loop" and is_table(value) and not is_shown_whole(value, _RESULT_CHARS):
        return say("result", value=schema_text(as_table(value)))
    if op == "loop" and len(value) > 3:  # never shown whole, or the model would count by eye
        return say("result", value=outline(value))
    return say("result", value=describe(value, _RESULT_CHARS))


def example_exchange(example: Mapping[str, Any]) -> tuple[str, str]:
    variables = json.loads(example.get("variables", "{}")) | {
        name: load("steps")["tables"][name] for name in example.get("tables", ())
    }
    turn = grants_text(example.get("tools", ()), {}, {}) + variables_frame(len(variables), 0)[0]
    turn += "".join(variable_text(name, preview, "") for name, preview in variables.items())
    tools = {summary.partition("(")[0]: summary for summary in example["tools"]} if "tools" in example["for"] else {}
    reminder, lines = reminder_text(example["task"], tools), example["steps"].strip().split("\n")
    steps = "".join(f"\n{line}\n{reminder}" if line.startswith("=>") else spell(json.loads(line)) for line in lines)
    return turn + task_text(example["task"], example.get("returns", "any")), steps


@cache
def step_openings(topics: frozenset[str]) -> list[Opening]:
    """The openings that suit a frame, best first; the later ones are for small contexts."""
    data = load("steps")
    examples = [
        example_exchange(e) for e in data["examples"] if set(e["for"]) & ({"any", *topics} if topics else {"plain"})
    ]
    rules = data["rules"] + (data["table_rules"] if "tables" in topics else "") if topics else data["plain_rules"]
    return [(rules, tuple(examples[start:])) for start in (0, -3, -1, len(examples))]
