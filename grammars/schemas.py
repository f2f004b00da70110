"""Turns a JSON Schema into a template: fixed keys and small holes where it can, one large hole where it can't."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from treadle.grammars.guidance import json_rule
from treadle.grammars.jsontext import dump, kind_of, size
from treadle.grammars.numerals import NUMERAL, NUMERAL_OR_GROUPS, WHOLE
from treadle.grammars.subschemas import Schema as Schema
from treadle.grammars.subschemas import referred
from treadle.grammars.template import Hole, Template, choice, literal, seq

_HEX = "[0-9a-fA-F]"
_ESCAPE = rf'\\["\\\/bfnrt]|\\u([0-9a-cefA-CEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}})'
_PAIR = rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
STRING_CHARACTER = rf'([^"\\\x00-\x1f]|{_ESCAPE}|{_PAIR})'
_REST = f'/{STRING_CHARACTER}*"/'
_DIGITS = b"-0123456789"

PROSE = Hole("sentence", f'/[^"\\\\\\x00-\\x20]{STRING_CHARACTER}*"/', cap=96, may_repeat=False, rest=_REST)
REASONING = Hole("reasoning", PROSE.lark, cap=768, may_repeat=False, rest=_REST)
STRING = Hole("text", f'/ "{STRING_CHARACTER}*"/', cap=384, opens=b'"', stretch=4, rest=_REST)
INTEGER = Hole("integer", f"/ {WHOLE}/", cap=32, opens=_DIGITS, closer=b"")
NUMBER = Hole("number", f"/ {NUMERAL}/", cap=32, opens=_DIGITS, closer=b"")
_NUMBER_OR_GROUPS = replace(NUMBER, lark=f"/ {NUMERAL_OR_GROUPS}/")

# llguidance's own JSON grammar admits numbers such as 1e999, which have no value.
_ANY_JSON = f"""
any_value: ANY_STRING | ANY_NUMBER | "true" | "false" | "null" | any_array | any_object
any_array: "[" (any_value (", " any_value)*)? "]"
any_object: "{{" (ANY_STRING ": " any_value (", " ANY_STRING ": " any_value)*)? "}}"
ANY_STRING: /"{STRING_CHARACTER}*"/
ANY_NUMBER: /{NUMERAL}/
"""
_JSON_CAP = 768
_NUMBERS = Hole("value", '" [" (ANY_NUMBER (", " ANY_NUMBER)*)? "]"', _JSON_CAP, b"[", b"]", _ANY_JSON)

_NOTES = {"title", "description", "default", "examples", "deprecated", "$schema", "$comment", "$defs", "definitions"}
_OPENS = {"string": b'"', "integer": _DIGITS, "number": _DIGITS, "boolean": b"tf", "null": b"n"}
_OPENS |= {"array": b"[", "object": b"{"}
_MAX_DEPTH, _MAX_PROPERTIES = 4, 48
_MAX_HOLES, _MAX_SPLIT_BYTES = 256, 20_000


def resolve(schema: Any, root: Schema) -> Schema:
    """`schema` without its notes, and in place of a lone reference the definition that it names."""
    if not isinstance(schema, dict):
        return {} if schema else {"not": {}}
    core = {key: value for key, value in schema.items() if key not in _NOTES}
    if len(core) == 1 and isinstance(target := referred(core, root), dict):
        return {key: value for key, value in target.items() if key not in _NOTES}
    return core


def kinds(schema: Any, root: Schema, depth: int = 0) -> set[str]:
    """The JSON types that a value of this schema can have; it may name too many, never too few."""
    core = resolve(schema, root)
    if "enum" in core:
        return set(map(kind_of, core["enum"]))
    if "$ref" in core or depth > _MAX_DEPTH:
        return set(_OPENS)
    if "type" in core:
        named = {core["type"]} if isinstance(core["type"], str) else set(core["type"])
        return named | {"integer"} if "number" in named else named
    options = core.get("anyOf") or core.get("oneOf")
    return set().union(*(kinds(option, root, depth + 1) for option in options)) if options else set(_OPENS)


def definitions_for(schema: Any, root: Schema) -> Schema:
    groups = ("$defs", "definitions") if '"$ref"' in dump(schema) else ()
    return {key: root[key] for key in groups if key in root}


def json_hole(schema: Any, root: Schema, cap: int = _JSON_CAP) -> Hole:
    """A hole for any value of the schema. Keywords that llguidance can't enforce are left to validation."""
    types = kinds(schema, root) & set(_OPENS) or set(_OPENS)
    lark = '" " ' + json_rule(definitions_for(schema, root) | (schema if isinstance(schema, dict) else {}), types)
    closer: bytes | None = None
    if types == {"string"}:
        closer = b'"'
    elif types <= {"integer", "number"}:
        closer, cap = b"", NUMBER.cap
    elif types == {"array"} and not kinds(resolve(schema, root).get("items", {}), root) & {"array", "object"}:
        closer = b"]"
    return Hole("value", lark, cap, opens=b"".join(_OPENS[kind] for kind in sorted(types)), closer=closer)


def splits(schema: Any, root: Schema) -> bool:
    """Whether `schema` is an object that can be written key by key."""
    core = resolve(schema, root)
    return (
        core.get("type") == "object"
        and set(core) <= {"type", "properties", "required", "additionalProperties"}
        and isinstance(core.get("additionalProperties", False), bool)
        and 0 < len(core.get("properties", ())) <= _MAX_PROPERTIES
        and set(core.get("required", ())) <= set(core["properties"])
        and has_plain_references(root)
    )


def has_plain_references(root: Schema) -> bool:
    """Whether every reference names a definition, so that a part of the schema can stand alone with those."""
    text = dump(root)
    return text.count('"$ref": ') == text.count('"$ref": "#/$defs/') + text.count('"$ref": "#/definitions/')


def object_template(schema: Schema, value: Callable[[str], Template]) -> Template:
    """An object with the schema's keys in order, the optional ones as choices."""
    first = later = seq("}")
    for key in reversed(schema["properties"]):
        entry = seq(f"{literal(key)}:", value(key), later)
        if key in schema.get("required", ()):
            first, later = entry, seq(", ", entry)
        else:
            first, later = choice([entry, first]), choice([seq(", ", entry), later])
    return seq(" {", first)


def value_template(schema: Any, root: Schema, depth: int = 0, holes: int = _MAX_HOLES) -> Template:
    """A space and then a value of the schema. The space is left to the model, since tokens often start with one."""
    core = resolve(schema, root)
    keys = set(core)
    if core.get("enum") and keys <= {"enum", "type"}:
        return choice(dict.fromkeys(f" {literal(value)}" for value in core["enum"]))
    if "const" in core and keys <= {"const", "type"}:
        return seq(f" {literal(core['const'])}")
    if keys <= {"type"}:
        return _by_type(kinds(core, root))
    if keys == {"anyOf"} and len(core["anyOf"]) == 2 and core["anyOf"][1] == {"type": "null"} and depth < _MAX_DEPTH:
        return choice([value_template(core["anyOf"][0], root, depth + 1, holes), " null"])
    if core == {"type": "array", "items": {"type": "number"}}:
        return (_NUMBERS,)
    if depth < _MAX_DEPTH and size(root) <= _MAX_SPLIT_BYTES and splits(core, root):
        if each := holes // len(core["properties"]):
            return object_template(core, lambda key: value_template(core["properties"][key], root, depth + 1, each))
    return (json_hole(schema, root),)


def _by_type(types: set[str]) -> Template:
    options: list[Hole | str] = [STRING] if "string" in types else []
    if "number" in types:
        options.append(_NUMBER_OR_GROUPS if "string" in types else NUMBER)
    elif "integer" in types:
        options.append(INTEGER)
    options += [" true", " false"] if "boolean" in types else []
    options += [" null"] if "null" in types else []
    if nested := sorted(types & {"array", "object"}):
        rules = " | ".join(f"any_{kind}" for kind in nested)
        opens = b"".join(_OPENS[kind] for kind in nested)
        options.append(Hole("value", f'" " ({rules})', _JSON_CAP, opens, closer=None, rules=_ANY_JSON))
    return choice(options)
