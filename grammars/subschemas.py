"""Goes through the schemas within a JSON Schema."""

from collections.abc import Callable
from typing import Any

type Schema = dict[str, Any]

_DATA = ("const", "enum", "default", "examples")
BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")


def rewritten(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy with `change` applied to each schema in it, from the outside in. Constants and labels stay."""
    if not isinstance(schema, dict):
        return [rewritten(part, change) for part in schema] if isinstance(schema, list) else schema
    result = dict(change(schema))
    for key, value in result.items():
        if key in BY_NAME and isinstance(value, dict):
            result[key] = {name: rewritten(part, change) for name, part in value.items()}
        elif key not in _DATA:
            result[key] = rewritten(value, change)
    return result


def without(node: Schema, *keywords: str) -> Schema:
    return {key: value for key, value in node.items() if key not in keywords}


def both(node: Schema, other: Schema) -> Schema:
    """A schema for the values that fit both."""
    return node | {"allOf": [*node.get("allOf", ()), other]} if node.keys() & other.keys() else node | other


def referred(node: Schema, root: Schema) -> Any:
    """The definition that the `$ref` of `node` names, or None."""
    match str(node.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as group, name]:
            return root.get(group, {}).get(name)
    return None
