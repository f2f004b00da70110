"""All that a run's page shows, as JSON data. A text or a value is a number, which stands for an entry of `shelf`."""

from typing import Any

from treadle.engine.core import collector, events
from treadle.engine.core.results import Pending, Result
from treadle.engine.journal.history import History
from treadle.engine.journal.tree import Node, Tree
from treadle.grammars import jsontext
from treadle.serving.viewer import changes, highlights, lines
from treadle.serving.viewer.timing import Timing
from treadle.serving.viewer.values import Shelf, opened

_ROOM, _LIVE_ROOM = 10_000_000, 500_000
"""The characters for a run's large values. A run in progress is sent again and again, so it gets fewer."""
_MOST_SOURCES = 100


@collector.paused()
def view(history: History, quiet_seconds: float = 0.0) -> dict[str, Any]:
    result, tree = history.result, Tree(history, quiet_seconds)
    shelf = Shelf(_LIVE_ROOM if result.status == "running" else _ROOM)
    point = None if result.status in ("done", "running") else tree.stopping_point()
    items = [node for node in tree.lineage(point.path) if node.row and node.error] if point else []
    return {
        "name": history.name,
        "title": history.request.title,
        "status": result.status,
        "live": history.live,
        "error": result.error,
        "usage": result.usage.model_dump(),
        "stoppedAt": point and point.path,
        "failedRows": [[item.path, _fields(item.row[0])] for item in items],
        "pending": list(map(_waiting, result.pending)),
        "effects": [[call.step, call.tool, shelf.value(call.arguments), call.outcome] for call in result.effects],
        "notes": [*result.notes, *result.changes],
        **(_answer(result) if result.status == "done" else {}),
        "documents": highlights.documents(history),
        "root": _node(tree.root, shelf, Timing(history, tree.root)),
        "shelf": shelf.entries,
    }


def _answer(result: Result) -> dict[str, Any]:
    sources = [source for source in result.sources if source.field is None][:_MOST_SOURCES]
    calls = [{"name": call.name, "arguments": call.arguments} for call in result.tool_calls]
    return {
        "answer": opened(calls or result.answer)[0],
        "notFound": result.not_found,
        "skipped": len(result.skipped),
        "sources": [[", ".join(filter(None, (source.input, source.place))), source.quote] for source in sources],
    }


def _fields(value: Any) -> list[tuple[str, str, str]]:
    """Each field of an object, or else the value itself, with nothing left out: its name, its size and its text."""
    fields = value if isinstance(value, dict) and value else {"": value}
    return [
        (name, f"{len(part):,} items" if isinstance(part, list) and len(part) > 1 else "", _spelled(part))
        for name, part in fields.items()
    ]


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) and "\n" in value else jsontext.dump(value)


def _waiting(call: Pending) -> dict[str, Any]:
    return {"step": call.step, "tool": call.tool, "reason": call.reason, "arguments": _fields(call.arguments)}


def _output(event: events.Decoded, shelf: Shelf) -> dict[str, Any]:
    cost = event.output.cost
    return {
        "path": event.path,
        "prompt": list(map(shelf.text, event.shown)),
        "text": shelf.text(event.output.text),
        "discarded": event.discarded,
        "tokens": [
            cost.cached_tokens,
            cost.prompt_tokens - cost.cached_tokens,
            cost.forced_tokens,
            cost.decoded_tokens,
        ],
    }


def _node(node: Node, shelf: Shelf, timing: Timing) -> dict[str, Any]:
    seconds, waited = timing.of(node)
    replaced = {name: value for name, value in node.changed.items() if name in node.before}
    found = {
        "waited": waited,
        "spans": [(round(start, 5), round(end, 5), kind) for start, end, kind in timing.spans[node.path]],
        "stack": list(map(shelf.text, node.stack)),
        "instruction": node.instruction and [shelf.value(node.instruction)],
        "row": list(map(shelf.value, node.row)),
        "result": list(map(shelf.value, node.result)),
        "before": [[name, shelf.value(value)] for name, value in node.before.items()],
        "changed": [[name, shelf.value(value)] for name, value in node.changed.items()],
        "changes": [[name, changes.between(node.before[name], value)] for name, value in replaced.items()],
        "remarks": [[shelf.text(words), *map(shelf.value, values)] for words, *values in lines.remarks(node)],
        "outputs": [_output(event, shelf) for event in node.of(events.Decoded)],
        "retries": len(node.of(events.Retried)),
        "children": [_node(child, shelf, timing) for child in node.children],
    }
    always = {
        "path": node.path,
        "state": node.state,
        "end": node.end,
        "seconds": seconds,
        "heading": shelf.text(lines.heading(node)),
        "outcome": shelf.text(lines.outcome(node)),
    }
    return always | {key: value for key, value in found.items() if value}
