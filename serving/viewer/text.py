"""A run, or one of its steps, as text."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from treadle.engine.core import events, paths
from treadle.engine.core.previews import describe, is_shown_whole
from treadle.engine.journal.history import History
from treadle.engine.journal.tree import Node, Tree
from treadle.grammars import jsontext
from treadle.serving.terminal import printable
from treadle.serving.viewer import changes, lines, timing

_ITEMS = 10
_VALUE_CHARS = 2000


def tree(history: History, whole: bool) -> str:
    result, usage, nodes = history.result, history.result.usage, Tree(history)
    failure = nodes.stopping_point() if result.status in ("failed", "limit") else None
    items = [node for node in nodes.lineage(failure.path) if node.row and node.error] if failure else []
    head = [
        f"{history.name}: {result.status}: {history.request.title}",
        f"error: {result.error}" if result.error else f"answer: {describe(result.answer, _room(whole))}",
        *(f"failed item {item.path}: {jsontext.dump(item.row[0])}" for item in items),
        *(f"note: {note}" for note in result.notes),
        *(f"waiting: {c.step} {c.tool}({jsontext.dump(c.arguments)}): {c.reason}" for c in result.pending),
        f"{usage.instructions} instructions, {usage.prompt_tokens} prompt tokens ({usage.cached_tokens} cached), "
        f"{usage.decoded_tokens} decoded, {usage.forced_tokens} forced, {usage.seconds:.2f} s",
        "",
    ]
    return "\n".join(map(printable, [*head, *_branches(nodes.root, "", whole)]))


def _room(whole: bool) -> int:
    return sys.maxsize if whole else _VALUE_CHARS


def _is_notable(item: Node) -> bool:
    return any(node.error or node.of(events.Retried) for node in item.walk())


def _branches(parent: Node, indent: str, whole: bool) -> Iterator[str]:
    shown = parent.children
    if not whole and len(shown) > 2 * _ITEMS and shown[0].item is not None:
        later = shown[_ITEMS:]
        failed = [item for item in later if item.error]
        unfinished = [item for item in later if not item.finished]
        notable = [item for item in later if item.finished and not item.error and _is_notable(item)]
        chosen = failed[:_ITEMS] + unfinished[:_ITEMS] + notable[:_ITEMS]
        shown = shown[:_ITEMS] + sorted(chosen, key=lambda item: item.item or 0)
    for node in shown:
        outcome = lines.outcome(node)
        yield f"{indent}{node.path}  {lines.heading(node)}{f'  => {outcome}' * bool(outcome)}"
        yield from (f"{indent}    retry {retry.path}: {retry.reason}" for retry in node.of(events.Retried))
        yield from _branches(node, f"{indent}  ", whole)
    if hidden := len(parent.children) - len(shown):
        yield f"{indent}... and {hidden} more items (--all shows them)"


def _variables(title: str, variables: Mapping[str, Any], room: int) -> list[str]:
    return [f"{title}:", *(f"  {name} = {describe(value, room)}" for name, value in variables.items())]


def _changes(node: Node) -> Iterator[str]:
    """What changed within variables that are too large for the change to be seen in them."""
    for name, value in node.changed.items():
        if name in node.before and not is_shown_whole(value):
            for change in changes.between(node.before[name], value):
                if not change:
                    yield f"changed: more places of {name}"
                    continue
                removed, added = (f"{change.head}{part}{change.tail}" or "nothing" for part in change.parts)
                yield f"changed: {name}{change.place} was {removed} and is now {added}"


def _outputs(node: Node, path: str) -> list[events.Decoded]:
    """A node's model outputs, or the one that `path` names."""
    outputs = node.of(events.Decoded)
    return [output for output in outputs if output.path == path != node.path] or outputs


def step(history: History, path: str, whole: bool) -> str:
    node, room = Tree(history)[path], _room(whole)
    parts = [f"step {node.path}: {lines.heading(node)}", f"outcome: {lines.outcome(node) or 'ok'}"]
    seconds, waited = timing.Timing(history, node).of(node)
    parts += [f"time: {seconds:.3f} s{f', and {waited:.3f} s of waiting for its turn' * bool(waited)}"]
    parts += [f"row: {describe(row, room)}" for row in node.row]
    if node.stack:
        parts += [f"counter: {paths.counter_of(node.path)}", f"stack: {' > '.join(node.stack)}"]
        parts += [f"instruction: {jsontext.dump(node.instruction.as_json())}"] if node.instruction else []
        parts += _variables("variables before", node.before, room)
        parts += _variables("variables after", {**node.before, **node.changed}, room)
    parts += _changes(node)
    parts += [" ".join([words, *(describe(value, room) for value in values)]) for words, *values in lines.remarks(node)]
    parts = list(map(printable, [*parts, *_branches(node, "", whole)]))
    for event in _outputs(node, path):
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
        for e in _outputs(node, path)
    ]
    seconds, waited = timing.Timing(history, node).of(node)
    place = {"path": node.path, "counter": paths.counter_of(node.path) if node.stack else None, "stack": node.stack}
    return jsontext.dump(
        {
            **place,
            "instruction": node.instruction and node.instruction.as_json(),
            **({"row": node.row[0]} if node.row else {}),
            **({"result": node.result[0]} if node.result else {}),
            "before": node.before,
            "after": {**node.before, **node.changed},
            "state": node.state,
            "error": node.error,
            "seconds": seconds,
            "waited": waited,
            "remarks": list(lines.remarks(node)),
            "outputs": outputs,
        }
    )
