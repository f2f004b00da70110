"""What can be called by name, and the template of its arguments."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from treadle.grammars.schemas import Schema, json_hole, object_template, splits
from treadle.grammars.template import Template, choice, literal, seq
from treadle.grammars.types import ValueType


class Signature:
    """A tool or a routine, as the model sees it."""

    def __init__(self, name: str, description: str, parameters: Schema, returns: str = "") -> None:
        self.name = name
        self.description = description
        self.returns = returns
        self.arguments = ValueType(parameters)
        properties = parameters.get("properties", {})
        self.parameters = {
            key: ValueType(schema if isinstance(schema, dict) else {}, root=parameters)
            for key, schema in properties.items()
        }
        self.required: list[str] = parameters.get("required", [])
        self._splits = splits(parameters, parameters)

    @cached_property
    def summary(self) -> str:
        """The line that describes it in a prompt."""
        shown, notes = [], [" ".join(self.description.split())]
        for key, kind in self.parameters.items():
            shown.append(f"{key}{'' if key in self.required else '?'}: {kind.description}")
            if note := kind.schema.get("description"):
                notes.append(f"{key}: {' '.join(note.split())}")
        returns = f" -> {self.returns}" if self.returns else ""
        return f"{self.name}({', '.join(shown)}){returns}. {' '.join(notes)}".rstrip()

    def template(self, variables: Mapping[str, Any], item: bool = False) -> Template:
        """Its arguments: literals, or references to variables of a fitting type, and to `item` inside a loop."""
        schema = self.arguments.schema
        if not self._splits:
            return self.arguments.template if self.parameters or schema.get("additionalProperties") else seq(" {}")

        def argument(key: str) -> Template:
            kind = self.parameters[key]
            names = [name for name, value in variables.items() if kind.may_hold(value)]
            names += ["item"] if item and "item" not in names else []
            if not names:
                return kind.template
            if "object" in kind.kinds:
                # Both forms start with a brace, and the lexer cannot keep two such beginnings open.
                reference = {"properties": {"var": {"enum": names}}, "required": ["var"], "additionalProperties": False}
                return (json_hole({"anyOf": [{"type": "object", **reference}, kind.schema]}, schema),)
            return choice([kind.template, seq(' {"var": ', choice(map(literal, names)), "}")])

        return object_template(schema, argument)
