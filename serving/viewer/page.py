"""A run as one page. Its data is inert JSON, which the page's script only ever inserts as text."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template
from typing import Any

from treadle.engine.core import collector, events
from treadle.engine.core.previews import describe
from treadle.engine.journal.history import History
from treadle.engine.journal.tree import Node, Tree
from treadle.serving.viewer import highlights, lines

_VALUE_CHARS = 4000


class _Texts:
    """Numbers each distinct text, since the items of a loop share most of theirs."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._values: dict[int, int] = {}

    def __call__(self, text: str) -> int:
        return self.numbers.setdefault(text, len(self.numbers))

    def value(self, value: Any) -> int:
        """The number of a value's text. The history keeps every value alive, so a value's identity is a safe key."""
        if id(value) not in self._values:
            is_step = hasattr(value, "as_json")
            text = (
                json.dumps(value.as_json(), ensure_ascii=False, indent=1) if is_step else describe(value, _VALUE_CHARS)
            )
            self._values[id(value)] = self(text)
        return self._values[id(value)]


def _node(node: Node, text: _Texts) -> dict[str, Any]:
    outputs = [
        {
            "path": event.path,
            "prompt": list(map(text, event.shown)),
            "text": text(event.output.text),
            "discarded": event.discarded,
            "tokens": [
                (c := event.output.cost).cached_tokens,
                c.prompt_tokens - c.cached_tokens,
                c.forced_tokens,
                c.decoded_tokens,
            ],
        }
        for event in node.of(events.Decoded)
    ]
    found = {
        "stack": list(map(text, node.stack)),
        "instruction": node.instruction and [text.value(node.instruction)],
        "before": [[name, text.value(value)] for name, value in node.before.items()],
        "changed": [[name, text.value(value)] for name, value in node.changed.items()],
        "remarks": list(map(text, lines.remarks(node, _VALUE_CHARS))),
        "outputs": outputs,
        "written": node.written,
        "error": bool(node.error),
        "retries": len(node.of(events.Retried)),
        "tool": bool(node.of(events.ToolStarted)),
        "children": [_node(child, text) for child in node.children],
    }
    always = {
        "path": node.path,
        "time": [node.start, node.end],
        "heading": text(lines.heading(node)),
        "outcome": text(lines.outcome(node)),
    }
    return always | {key: value for key, value in found.items() if value}


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@collector.paused()
def render(history: History) -> str:
    text, result = _Texts(), history.result
    data = {
        "name": history.name,
        "title": history.request.title,
        "status": result.status,
        "ending": result.error or describe(result.answer, _VALUE_CHARS),
        "usage": result.usage.model_dump(),
        "documents": highlights.documents(history),
        "root": _node(Tree(history).root, text),
        "texts": list(text.numbers),
    }
    page, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    policy = f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}"
    inert = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    return Template(page).substitute(policy=policy, style=style, script=script, data=inert)
