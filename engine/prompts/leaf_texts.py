"""The pieces of text in the prompt of a leaf."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treadle.engine.core.previews import describe
from treadle.engine.prompts.wording import load, say
from treadle.grammars import jsontext
from treadle.grammars.instructions import Instruction
from treadle.grammars.steps import NOT_FOUND
from treadle.grammars.types import ValueType

_SHORT_TASK = 200
_SHORT_FORM = 128


def leaf_rules(key: str | None) -> str:
    """`key` is that of the answer, if every reply will be JSON. Otherwise the rules also suit a yes-or-no question."""
    data = load("leaves")
    return str(data["rules"] + data["reply"].format(key=key) if key else data["open_rules"])


def prose_prompt(material: str, task: str, nullable: bool) -> tuple[str, str]:
    """The rules and the user's turn that ask for plain text."""
    data = load("leaves")["prose"]
    if not material:
        return data["rules"], task
    escape = data["escape"].format(words=NOT_FOUND) if nullable else ""
    return data["rules"] + data["material"], say("material", text=material.rstrip()) + task + escape


def leaf_brief(task: str, form: str, descriptions: Mapping[str, str], examples: bool) -> str:
    """What all of a loop's items are asked, if that is too long to say after each of them."""
    described = any(descriptions.values())
    if len(task) <= _SHORT_TASK and len(form) <= _SHORT_FORM and not described and not examples:
        return ""
    lines = [f"{label}: {text}" for label, text in descriptions.items() if text]
    return say("brief", task=task, form=form) + "".join(f"{line}\n" for line in lines)


def typical_words(words: Sequence[str]) -> str:
    return str(load("leaves")["typical_words"].format(words=", ".join(words))) if words else ""


def _offers(task: str, returns: ValueType) -> bool:
    """Whether the task names every label, as a word or words of its own, so that they need not be listed after it."""
    if returns.kinds != {"string"} or not returns.labels or returns.note:
        return False
    return all(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", task) for label in returns.labels)


def listing(shared: str, examples: Iterable[tuple[str, Any]]) -> tuple[str, str, str]:
    """The parts of a prompt that labels short texts as a list: the rules, the user's turn and the reply's start.

    The reply lists the examples and opens a new line.
    """
    lines = "".join(f'"{listed(text)} {jsontext.dump(label)}\n' for text, label in examples)
    return load("leaves")["rules"], shared + say("listing"), f'{lines}"'


def listed(text: str) -> str:
    """A text's line in a listing, from after its opening quote up to its label.

    As a JSON string, the text can neither end the line nor add one.
    """
    return f"{jsontext.dump(text)[1:]}:"


def leaf_shared(shared: str, brief: str) -> str:
    return "".join(f"{part.rstrip()}\n\n" for part in (shared, brief) if part)


def leaf_turn(material: str, task: str, returns: ValueType, form: str, briefed: bool) -> str:
    asked = task if len(task) <= _SHORT_TASK else say("as_instructed")
    question = asked if briefed or _offers(asked, returns) else f"{asked} {form}"
    return say("material", text=material) + question if material else question


def materials_text(materials: Mapping[str, str], named: bool) -> str:
    """The materials under their headings. A lone one needs none if that is a mere name."""
    if len(materials) == 1 and not named and all(map(str.isidentifier, materials)):
        return next(iter(materials.values()))
    return "\n\n".join(f"{name}: {text}" for name, text in materials.items())


def origin_text(instruction: Instruction, room: int = 600) -> str:
    """What an instruction asked for, which tells the model what its result is."""
    return describe({key: part for key, part in instruction.as_json().items() if key not in ("op", "into")}, room)


def scan_task(query: str) -> str:
    return say("scan", query=query)


def note_task(task: str) -> str:
    return say("note", task=task)


def notes_text(notes: Sequence[str]) -> str:
    return say("notes", lines="\n".join(f"- {note}" for note in notes)) if notes else say("no_notes")
