"""What can be called by name, and the template of its arguments."""

import textwrap
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from treadle.grammars import descriptions, jsontext
from treadle.grammars.schemas import json_hole, object_template, splits
from treadle.grammars.shorthand import CODE
from treadle.grammars.subschemas import Schema
from treadle.grammars.template import Template, choice, literal, seq
from treadle.grammars.types import ValueType

_MAX_FIELDS, _BRIEF_CHARS = 40, 80


def _referable(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each variable, and each field of one that is an object, under the name that refers to it."""
    for name, value in variables.items():
        yield name, value
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", field) for key, field in islice(value.items(), _MAX_FIELDS))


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
        self.by_reference: Collection[str] = ()
        """Optional parameters to which the model can give only a variable."""
        self.tests_code = False
        """It is the code tester, whose `code` the model can leave for a leaf to write."""
        self._splits = splits(parameters, parameters)
        self._template = lru_cache(maxsize=64)(self._build)

    @cached_property
    def summary(self) -> str:
        """The line that describes the tool or routine in a prompt."""
        shown, notes = [], [" ".join(self.description.split())]
        if self.arguments.note not in notes[0]:
            notes.append(self.arguments.note)
        for key, kind in self.parameters.items():
            default = "" if kind.schema.get("default") is None else f" = {descriptions.brief(kind.schema['default'])}"
            shown.append(f"{key}{'' if key in self.required else '?'}: {kind.form}{default}")
            if kind.note:
                notes.append(f"{key}: {kind.note}")
        if others := descriptions.beyond_properties(self.arguments.schema):
            notes.append(f"The arguments also follow {others}")
        returns = f" -> {self.returns}" if self.returns else ""
        return f"{self.name}({', '.join(shown)}){returns}. {' '.join(filter(None, notes))}".rstrip()

    @cached_property
    def brief(self) -> str:
        """The name with the start of the description, for a prompt that has no room for every summary."""
        return f"{self.name}: {textwrap.shorten(self.description, _BRIEF_CHARS, placeholder='...')}"

    def template(self, variables: Mapping[str, Any], has_leaves: bool = False) -> Template:
        """The template of a call's arguments: literals, or references to variables and fields of a fitting type."""
        return self._template(self._fitting(variables), None, CODE if has_leaves and self.tests_code else "")

    def loop_template(self, variables: Mapping[str, Any], item: Any) -> Template:
        """The template of a call's arguments in a loop over values like `item`.

        It is empty if no parameter can take one, or a field of one.
        """
        own = tuple(
            tuple(name for name, value in _referable({"item": item}) if jsontext.kind_of(value) in kind.kinds)
            for kind in self.parameters.values()
        )
        takers = [key for key, names in zip(self.parameters, own, strict=True) if names]
        if not takers or not self._splits:
            return ()
        others = self._fitting({name: value for name, value in variables.items() if name != "item"})
        taker = takers[0] if len(takers) == 1 else None
        pairs = zip(self.parameters, own, others, strict=True)
        return self._template(tuple(first if key == taker else first + rest for key, first, rest in pairs), taker)

    def _fitting(self, variables: Mapping[str, Any]) -> tuple[tuple[str, ...], ...]:
        values = list(_referable(variables))
        return tuple(tuple(name for name, value in values if kind.may_hold(value)) for kind in self.parameters.values())

    def _build(self, fitting: tuple[tuple[str, ...], ...], taker: str | None, omissible: str = "") -> Template:
        """Builds the template of the arguments. `taker` is the one parameter that the loop's item must go to."""
        schema, references = self.arguments.schema, dict(zip(self.parameters, fitting, strict=True))
        if not self._splits:
            return self.arguments.template if self.parameters or schema.get("additionalProperties") else seq(" {}")

        def argument(key: str) -> Template:
            kind, names = self.parameters[key], list(references[key])
            reference = seq(' {"var": ', choice(map(literal, names)), "}")
            if key == taker or key in self.by_reference:
                return reference
            if not names:
                return kind.template
            if "object" in kind.kinds:
                # Both forms start with a brace, and the lexer cannot keep two such beginnings open.
                wrapped = {"properties": {"var": {"enum": names}}, "required": ["var"], "additionalProperties": False}
                return (json_hole({"anyOf": [{"type": "object", **wrapped}, kind.schema]}, schema),)
            return choice([kind.template, reference])

        offered = {key: None for key, names in references.items() if names or key not in self.by_reference}
        required = [key for key in (*self.required, taker) if key != omissible]
        return object_template({**schema, "properties": offered, "required": required}, argument)
