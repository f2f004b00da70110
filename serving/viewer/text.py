"""A run, or one of its steps, as text."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from treadle.engine.core import events, paths
from treadle.engine.core.previews import describe
from treadle.engine.journal.history import History
from treadle.engine.journal.tree import Node, Tree
from treadle.grammars import jsontext
from treadle.serving.terminal import printable
from treadle.serving.viewer import lines

_ITEMS = 10
_VALUE_CHARS = 2000


def tree(history: History, whole: bool) -> str:
    result, usage = history.result, history.result.usage
    head = [
        f"{history.name}: {result.status}: {history.request.title}",
        f"error: {result.error}" if result.error else f"answer: {describe(result.answer, _room(whole))}",
        *(f"note: {note}" for note in result.notes),
        *(f"waiting: {call.step} {call.tool}({describe(call.arguments)}): {call.reason}" for call in result.pending),
        f"{usage.instructions} instructions, {usage.prompt_tokens} prompt tokens ({usage.cached_tokens} cached), "
        f"{usage.decoded_tokens} decoded, {usage.forced_tokens} forced, {usage.seconds:.2f} s",
        "",
    ]
    return "\n".join(map(printable, [*head, *_branches(Tree(history).root, "", whole)]))


def _room(whole: bool) -> int:
    return sys.maxsize if whole else _VALUE_CHARS


def _is_notable(item: Node) -> bool:
    return any(node.error or node.of(events.Retried) for node in item.walk())


def _branches(parent: Node, indent: str, whole: bool) -> Iterator[str]:
    shown = parent.children
    if not whole and len(shown) > 2 * _ITEMS and shown[0].item is not None:
        later = shown[_ITEMS:]
        unfinished = [item for item in later if not item.finished]
        notable = [item for item in later if item.finished and _is_notable(item)]
        shown = shown[:_ITEMS] + sorted(unfinished[:_ITEMS] + notable[:_ITEMS], key=lambda item: item.item or 0)
    for node in shown:
        outcome = lines.outcome(node)
        yield f"{indent}{node.path}  {lines.heading(node)}{f'  => {outcome}' * bool(outcome)}"
        yield from (f"{indent}    retry {retry.path}: {retry.reason}" for retry in node.of(events.Retried))
        yield from _branches(node, f"{indent}  ", whole)
    if hidden := len(parent.children) - len(shown):
        yield f"{indent}... and {hidden} more items (--all shows them)"


def _variables(title: str, variables: Mapping[str, Any], room: int) -> list[str]:
    return [f"{title}:", *(f"  {name} = {describe(value, room)}" for name, value in variables.items())]


def step(history: History, path: str, whole: bool) -> str:
    node, room = Tree(history)[path], _room(whole)
    parts = [f"step {node.path}: {lines.heading(node)}", f"outcome: {lines.outcome(node) or 'ok'}"]
    if node.stack:
        parts += [f"counter: {paths.counter_of(node.path)}", f"stack: {' > '.join(node.stack)}"]
        parts += [f"instruction: {jsontext.dump(node.instruction.as_json())}"] if node.instruction else []
        parts += _variables("variables before", node.before, room)
        parts += _variables("variables after", {**node.before, **node.changed}, room)
    parts = list(map(printable, [*parts, *lines.remarks(node, room), *_branches(node, "", whole)]))
    for event in node.of(events.Decoded):
        cost = event.output.cost
        parts += [f"\n--- prompt {event.path} ---", "".join(event.shown)]
        parts += [
            f"--- output: {cost.decoded_tokens} tokens decoded, {cost.forced_tokens} forced ---",
            event.output.text,
        ]
        parts += [f"discarded: {event.discarded}"] if event.discarded else []
    return "\n".join(parts)


def step_json(history: History, path: str) -> str:
    node = Tree(history)[path]
    outputs = [
        {
            "path": e.path,
            "prompt": "".join(e.shown),
            "text": e.output.text,
            "discarded": e.discarded,
            **asdict(e.output.cost),
        }
        for e in node.of(events.Decoded)
    ]
    place = {"path": node.path, "counter": paths.counter_of(node.path) if node.stack else None, "stack": node.stack}
    state = {"before": node.before, "after": {**node.before, **node.changed}, "error": node.error}
    return jsontext.dump(
        {**place, "instruction": node.instruction and node.instruction.as_json(), **state, "outputs": outputs}
    )
