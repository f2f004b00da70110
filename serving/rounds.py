"""A chain's rounds at the terminal: what each one changed, and a person's verdict on it."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from treadle.engine.interpreter.chain.checks import Round, Verdict
from treadle.grammars import jsontext
from treadle.serving import arguments
from treadle.serving.terminal import printable


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    for name, new in after.items():
        if isinstance(new, list) and isinstance(old := before[name] or [], list):
            yield from (f"- {name}: {jsontext.unquoted(entry)}" for entry in old if entry not in new)
            yield from (f"+ {name}: {jsontext.unquoted(entry)}" for entry in new if entry not in old)
        elif new != before[name]:
            yield f"  {name}: {jsontext.unquoted(new)}"


def _ask(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise EOFError("there is no more input to answer with")
    return line.strip()


def person(shown: Round) -> Verdict:
    print(f"round {shown.number} proposes:", file=sys.stderr)
    for line in changes(shown.before.model_dump(), shown.after.model_dump()):
        print(printable(f"  {line}"), file=sys.stderr)
    while True:
        match _ask("[a]ccept, [e]dit, [r]eject or [s]top? [a] ").lower():
            case "" | "a" | "accept":
                return Verdict.accept()
            case "e" | "edit":
                return _edit(shown.after.model_dump())
            case "r" | "reject":
                return Verdict.reject(_ask("a note for the model: "))
            case "s" | "stop":
                return Verdict.stop("stopped at the terminal")


def _edit(state: Mapping[str, Any]) -> Verdict:
    edits: dict[str, Any] = {}
    while entry := _ask("FIELD=VALUE, or nothing to go on: "):
        name, _, text = (part.strip() for part in entry.partition("="))
        if name not in state or name == "question":
            print(f"the fields are: {', '.join(list(state)[1:])}", file=sys.stderr)
            continue
        value = text if isinstance(state[name], str) else arguments.value(text)
        edits[name] = [*state[name], text] if isinstance(state[name], list) and not isinstance(value, list) else value
    return Verdict.edit(**edits)
