"""Function calls from BFCL: the right calls and no other, or no call where no tool fits."""

import re
from typing import Any

from lib.tasks.task import Outcome, Row, Task
from treadle.engine.tools.functions import Tool
from treadle.grammars.signatures import Signature

RESULT = "Done. The result has been shown to the user."
"""BFCL has no implementations, so every call gives this."""


def _schema(spec: Any) -> Any:
    kinds = {"dict": "object", "float": "number", "tuple": "array"}
    kind = spec.get("type", "any")
    schema: dict[str, Any] = {} if kind == "any" else {"type": kinds.get(kind, kind)}
    schema |= {key: spec[key] for key in ("description", "enum") if key in spec}
    if "items" in spec:
        schema["items"] = _schema(spec["items"])
        if "enum" in schema and not isinstance(schema["enum"][0], list):  # it is meant for the items
            schema["items"]["enum"] = schema.pop("enum")
    if "properties" in spec:
        schema["properties"] = {key: _schema(inner) for key, inner in spec["properties"].items()}
        schema["required"] = [key for key in spec.get("required", []) if key in spec["properties"]]
    return schema


def _plain(text: str) -> str:
    """As BFCL compares texts."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def _same(given: Any, wanted: Any) -> bool:
    if isinstance(given, str) and isinstance(wanted, str):
        return _plain(given) == _plain(wanted)
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_same, given, wanted, strict=True))
    if isinstance(given, dict) and isinstance(wanted, dict):
        options = {key: value if isinstance(value, list) else [value] for key, value in wanted.items()}
        fits = (any(_same(given.get(key, ""), option) for option in accepted) for key, accepted in options.items())
        return given.keys() <= wanted.keys() and all(fits)
    return bool(given == wanted)


def task(row: Row) -> Task:
    def check(outcome: Outcome) -> bool:
        """The run made each wanted call, and no other. To make one again is no mistake."""
        if not row["gold"]:
            return not outcome.calls and outcome.status in ("done", "failed")
        fits = [
            [name == gold["name"] and _same(given, gold["arguments"]) for name, given in outcome.calls]
            for gold in row["gold"]
        ]
        return all(map(any, fits)) and all(map(any, zip(*fits, strict=True)))

    def tools() -> list[Tool]:
        signatures = (Signature(f["name"], f["description"], _schema(f["parameters"])) for f in row["functions"])
        return [Tool(signature, lambda **arguments: RESULT, repeatable=True) for signature in signatures]

    family = "calls" if row["gold"] else "irrelevance"
    return Task(row["id"], family, row["question"], None, row["gold"], check, tools=tools, by_calls=True)
