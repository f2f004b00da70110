"""Puts prompts together. Their words and examples are in the data files beside this one."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

from treadle.engine.data.passages import document
from treadle.engine.interpreter.previews import SHORT, describe, outline
from treadle.grammars import jsontext
from treadle.grammars.steps import spell
from treadle.grammars.types import ValueType

Opening: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]
"""The rules, and example exchanges."""

_RESULT_CHARS = 400
_SHORT_TASK = 200
_SHORT_TYPE = 120


@cache
def load(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def fingerprint() -> str:
    names = sorted(file.name.removesuffix(".toml") for file in files(__name__).iterdir() if file.name.endswith(".toml"))
    return jsontext.fingerprint([load(name) for name in names])


def _say(key: str, **values: Any) -> str:
    return str(load("wording")[key]).format(**values)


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
    return "".join(_say(key, lines="\n".join(lines)) for key, lines in sections.items() if lines)


def variable_text(name: str, preview: str, origin: str) -> str:
    return _say("made_variable" if origin else "variable", name=name, preview=preview, origin=origin)


def variables_frame(count: int, hidden: int) -> tuple[str, str]:
    return _say("variables") if count else "", _say("more_variables", count=hidden) if hidden else ""


def task_text(task: str, returns: str, error: str = "") -> str:
    typed = _say("returns", type=returns) if returns != "any" else ""
    return _say("task", task=task) + typed + (retry_text(error) if error else "")


def reminder_text(task: str, tools: Mapping[str, str]) -> str:
    """What follows each result. Given a choice of tools, a model tends to go on calling them once it has the answer."""
    return _say("reminder", task=task) if len(tools) > 1 and len(task) <= _SHORT_TASK else ""


def retry_text(error: str) -> str:
    return _say("retry", error=error)


def outcome_text(op: str, value: Any, error: str | None) -> str:
    if error is not None:
        return _say("error", error=error)
    if op == "read" and isinstance(value, list):
        places = describe([passage["place"] for passage in value])
        return _say("result", value=_say("passages", count=len(value), places=places) if value else _say("nothing"))
    if op == "loop" and len(value) > 3:  # never shown whole, or the model would count by eye
        return _say("result", value=outline(value))
    return _say("result", value=describe(value, _RESULT_CHARS))


def example_exchange(example: Mapping[str, Any]) -> tuple[str, str]:
    variables = json.loads(example.get("variables", "{}"))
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
    return [
        (data["rules" if topics else "plain_rules"], tuple(examples[start:])) for start in (0, -3, -1, len(examples))
    ]


def leaf_opening(with_examples: bool, key: str) -> Opening:
    data = load("leaves")
    text = ValueType.of("text")
    examples = (
        (leaf_turn(e["text"], e["task"], text, True, False), jsontext.dump({"answer": e.get("answer")}))
        for e in data["examples"]
    )
    return data["rules"] + data["reply"].format(key=key), tuple(examples) if with_examples else ()


def leaf_brief(task: str, returns: ValueType, descriptions: Mapping[str, str], nullable: bool, examples: bool) -> str:
    """What all of a loop's items are asked, if that is too long to say after each of them."""
    described = any(descriptions.values())
    if len(task) <= _SHORT_TASK and len(returns.description) <= _SHORT_TYPE and not described and not examples:
        return ""
    lines = [f"{label}: {text}" for label, text in descriptions.items() if text]
    return _say("brief", task=task, form=_form(returns, nullable)) + "".join(f"{line}\n" for line in lines)


def _form(returns: ValueType, nullable: bool) -> str:
    return _say("choice" if returns.labels else "nullable" if nullable else "typed", type=returns.description)


def _offers(task: str, returns: ValueType) -> bool:
    """Whether it names every label, as a word or words of its own, so that they need not be listed after it."""
    if returns.kinds != {"string"} or not returns.labels or returns.note:
        return False
    return all(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", task) for label in returns.labels)


def listing(shared: str, examples: Iterable[tuple[str, Any]]) -> tuple[str, str, str]:
    """To label short texts: the rules, the user's turn, and a reply that lists the examples and opens a new line."""
    lines = "".join(f'"{listed(text)} {jsontext.dump(label)}\n' for text, label in examples)
    return load("leaves")["rules"], shared + _say("listing"), f'{lines}"'


def listed(text: str) -> str:
    """The rest of such a line, up to its label. As a JSON string, the text can neither end the line nor add one."""
    return f"{jsontext.dump(text)[1:]}:"


def leaf_shared(shared: str, brief: str) -> str:
    return "".join(f"{part.rstrip()}\n\n" for part in (shared, brief) if part)


def leaf_turn(material: str, task: str, returns: ValueType, nullable: bool, briefed: bool) -> str:
    asked = task if len(task) <= _SHORT_TASK else _say("as_instructed")
    question = asked if briefed or _offers(asked, returns) else f"{asked} {_form(returns, nullable)}"
    return _say("material", text=material) + question if material else question


def materials_text(materials: Mapping[str, str], named: bool) -> str:
    if len(materials) == 1 and not named:
        return next(iter(materials.values()))
    return "\n\n".join(f"{name}: {text}" for name, text in materials.items())


def scan_task(query: str) -> str:
    return _say("scan", query=query)


def note_task(task: str) -> str:
    return _say("note", task=task)


def notes_text(notes: Sequence[str]) -> str:
    return _say("notes", lines="\n".join(f"- {note}" for note in notes)) if notes else _say("no_notes")
