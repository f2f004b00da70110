"""A type as a tree of fields, and the looser type in which a model drafts it from a text.

A model copies well and reformats badly, so in a draft it spells dates, times and amounts as the text does.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal

from treadle.grammars import descriptions, jsontext
from treadle.grammars.schemas import definitions_for, has_plain_references, resolve
from treadle.grammars.subschemas import Schema, referred, without
from treadle.grammars.types import ValueType

type Place = tuple[str | int, ...]
"""The keys and indexes that lead to a part of a value."""
type Spelled = Literal["date", "time", "date and time", "number"]

_SPELLED: dict[str, Spelled] = {
    "date": "date",
    **dict.fromkeys(("time", "iso-time"), "time"),
    **dict.fromkeys(("date-time", "iso-date-time", "date-time-local", "date-time-zoned"), "date and time"),
    "decimal-number": "number",
}
_OF_AN_OBJECT = {"type", "properties", "required", "additionalProperties"}
_OF_A_WHOLE_LIST = ("minItems", "maxItems", "uniqueItems")
_NULL, _MAX_DEPTH, _MAX_FIELDS = {"type": "null"}, 5, 4096


@dataclass(frozen=True)
class Style:
    """How a draft differs from the type."""

    spells_numbers: bool = False
    """The text has numbers that JSON cannot write as they stand."""
    is_partial: bool = False
    """It is about a part of the text, which may lack any field."""


@dataclass(frozen=True, eq=False)
class Shape:
    """A type, or one part of it. A part with neither `fields` nor an `item` is taken whole."""

    type: ValueType
    """Without null."""
    note: str = ""
    takes_null: bool = False
    is_optional: bool = False
    fields: Mapping[str, Shape] = field(default_factory=dict)
    item: Shape | None = None

    @property
    def may_be_absent(self) -> bool:
        return self.takes_null or self.is_optional

    @property
    def is_choice(self) -> bool:
        return bool(self.type.labels) or "const" in self.type.core

    @property
    def is_list(self) -> bool:
        return self.type.kinds == {"array"}

    @cached_property
    def has_list(self) -> bool:
        return self.is_list or any(part.has_list for part in self.fields.values())

    @cached_property
    def has_number(self) -> bool:
        return self.spelled == "number" or any(part.has_number for part in (*self.fields.values(), self.item) if part)

    @cached_property
    def spelled(self) -> Spelled | None:
        """What the value is, if texts have many ways to write it."""
        named = {
            "number" if option.get("type") in ("number", "integer") else _SPELLED.get(str(option.get("format")))
            for option in _options(self.type.schema, self.type.root)
        }
        return named.pop() if len(named) == 1 and not self.is_choice else None

    def columns(self, place: Place = ()) -> Iterator[tuple[Place, Shape]]:
        """The fields of an object and of the objects in it. A list is one field."""
        for key, part in self.fields.items():
            yield from part.columns((*place, key)) if part.fields else [((*place, key), part)]

    def leaves(self, value: Any, place: Place = ()) -> Iterator[tuple[Place, Shape, Any]]:
        """The parts of a value that are taken whole."""
        if self.fields and isinstance(value, dict):
            for key in (key for key in self.fields if key in value):
                yield from self.fields[key].leaves(value[key], (*place, key))
        elif self.item and isinstance(value, list):
            for index, entry in enumerate(value):
                yield from self.item.leaves(entry, (*place, index))
        else:
            yield place, self, value

    def is_copied(self, style: Style) -> bool:
        """Whether a draft has the text's own spelling here."""
        return bool(self.spelled) and (self.spelled != "number" or style.spells_numbers)

    def drafted(self, style: Style, in_list: bool = False) -> Schema:
        """The schema of a draft. Outside lists, any field but a choice can be null in it."""
        if self.is_copied(style):
            return {"type": "string"}
        if self.is_list:
            whole = without(self.type.core, *_OF_A_WHOLE_LIST * style.is_partial)
            if not self.item:
                return whole
            entry = self.item.drafted(Style(style.spells_numbers), in_list=True)
            return whole | {"items": _or_null(entry) if self.item.takes_null else entry}
        properties = {}
        for key, part in self.fields.items():
            is_looked_for = not (in_list or part.fields or part.is_list or (part.is_choice and not style.is_partial))
            inner = part.drafted(style, in_list)
            properties[key] = _or_null(inner) if part.may_be_absent or is_looked_for else inner
        return self.type.core | ({"properties": properties} if properties else {})


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, _NULL]} if schema else schema


def _options(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The schemas of which a value fits one."""
    core = resolve(schema, root)
    if depth < 2 and core.keys() in ({"anyOf"}, {"oneOf"}):
        return [found for option in next(iter(core.values())) for found in _options(option, root, depth + 1)]
    if None in core.get("enum", ()) and (labels := [label for label in core["enum"] if label is not None]):
        return [without(core, "type") | {"enum": labels}, _NULL]
    if isinstance(kinds := core.get("type"), list) and "null" in kinds and len(kinds) == 2:
        return [core | {"type": kinds[kinds[0] == "null"]}, *[_NULL] * ("enum" not in core)]
    return [core]


def _shape(schema: Any, root: Schema, is_optional: bool, around: tuple[Any, ...], room: int) -> Shape:
    """`around` are the schemas that this one lies in, and `room` is the most fields that it may be taken apart into."""
    options = _options(schema, root)
    others = [option for option in options if option != _NULL] or options
    core: Schema = others[0] if len(others) == 1 else {"anyOf": others} if others != options else resolve(schema, root)
    parts = [schema, *(schema.get("anyOf", ()) if len(others) == 1 and isinstance(schema, dict) else ())]
    note = next(filter(None, (descriptions.note(part, root) for part in parts)), "")
    fields, item = {}, None
    if len(around) < _MAX_DEPTH and core not in around and not referred(core, root):
        required, around = core.get("required", ()), (*around, core)
        if core.get("type") == "object" and core.keys() <= _OF_AN_OBJECT:
            properties: Schema = core.get("properties", {})
            if set(required) <= properties.keys() and (each := room // max(len(properties), 1)):
                fields = {
                    key: _shape(part, root, key not in required, around, each) for key, part in properties.items()
                }
        elif core.get("type") == "array" and core.keys() - _OF_A_WHOLE_LIST == {"type", "items"}:
            item = _shape(core["items"], root, False, around, room) if isinstance(core["items"], dict) else None
    own = definitions_for(core, root) | core
    return Shape(ValueType(own), note, _NULL in options or not core, is_optional, fields, item)


@lru_cache(maxsize=1024)
def shape_of(kind: ValueType) -> Shape:
    if not has_plain_references(kind.root):  # a part would lose what it refers to
        return Shape(kind, kind.note)
    return _shape(kind.schema, kind.root, False, (), _MAX_FIELDS)


@lru_cache(maxsize=1024)
def draft_of(kind: ValueType, style: Style) -> ValueType:
    """The type in which the model writes a value of `kind` from a text."""
    shape = shape_of(kind)
    if not (shape.fields or shape.is_list or shape.is_copied(style)) or shape.type is kind:
        return kind
    return ValueType(definitions_for(schema := shape.drafted(style), kind.root) | schema)


def pointer(place: Place) -> str:
    """A place as a JSON Pointer."""
    return "".join(f"/{str(key).replace('~', '~0').replace('/', '~1')}" for key in place)


def part_at(value: Any, place: Place) -> Any:
    """A field of nested objects, or None if one of them is missing."""
    for key in place:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def replaced(value: Any, changes: Mapping[Place, Any]) -> Any:
    """A copy of `value` with other values at some of its places."""
    holder = [jsontext.plain(value)]
    for place, new in changes.items():
        parent: Any = holder
        *way, last = (0, *place)
        for key in way:
            parent = parent[key]
        parent[last] = new
    return holder[0]


def completed(shape: Shape, value: Any) -> tuple[Any, Sequence[Place]]:
    """A settled draft without the nulls that the type has no room for, and the places of those that it requires.

    The value is None if nothing at all was found. A choice that had to be made does not count as found.
    """
    leaves = list(shape.leaves(value))
    missing = [place for place, part, found in leaves if found is None and not part.may_be_absent]
    given = [part for _, part, found in leaves if found is not None]
    if shape.fields and len(given) < len(leaves) and all(part.is_choice and missing for part in given):
        return None, ()
    return _without_nulls(shape, value), missing if value is not None else ()


def _without_nulls(shape: Shape, value: Any) -> Any:
    if shape.item and isinstance(value, list):
        return [_without_nulls(shape.item, entry) for entry in value]
    if not (shape.fields and isinstance(value, dict)):
        return value
    parts = ((key, shape.fields.get(key), part) for key, part in value.items())
    return {
        key: _without_nulls(known, part) if known else part
        for key, known, part in parts
        if part is not None or not known or known.takes_null
    }
