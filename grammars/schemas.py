"""Turns a JSON Schema into a template: fixed keys and small holes where it can, one large hole where it can't."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from llguidance import LLMatcher

from treadle.grammars.jsontext import dump, kind_of, size
from treadle.grammars.template import CONTROL_LIKE, Hole, Template, choice, literal, seq

Schema: TypeAlias = dict[str, Any]

_HEX = "[0-9a-fA-F]"
_ESCAPE = rf'\\["\\\/bfnrt]|\\u([0-9a-cefA-CEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}})'
_PAIR = rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_CHARACTER = rf'([^"\\\x00-\x1f]|{_ESCAPE}|{_PAIR})'
_WHOLE = "-?(0|[1-9][0-9]*)"
_DIGITS = b"-0123456789"

PROSE = Hole("sentence", f'/[^"\\\\\\x00-\\x20]{_CHARACTER}*"/', cap=96, may_repeat=False)
REASONING = Hole("reasoning", PROSE.lark, cap=320, may_repeat=False)
STRING = Hole("text", f'/ "{_CHARACTER}*"/', cap=384, opens=b'"')
INTEGER = Hole("integer", f"/ {_WHOLE}/", cap=32, opens=_DIGITS, closer=b"")
NUMBER = Hole("number", rf"/ {_WHOLE}(\.[0-9]+)?(e[+-]?[12]?[0-9]{{1,2}})?/", cap=32, opens=_DIGITS, closer=b"")

# llguidance's own JSON grammar admits numbers such as 1e999, which have no value.
_ANY_JSON = f"""
any_value: ANY_STRING | ANY_NUMBER | "true" | "false" | "null" | any_array | any_object
any_array: "[" (any_value (", " any_value)*)? "]"
any_object: "{{" (ANY_STRING ": " any_value (", " ANY_STRING ": " any_value)*)? "}}"
ANY_STRING: /"{_CHARACTER}*"/
ANY_NUMBER: {NUMBER.lark.replace(" ", "", 1)}
"""
_JSON_CAP = 768
_NUMBERS = Hole("value", '" [" (ANY_NUMBER (", " ANY_NUMBER)*)? "]"', _JSON_CAP, b"[", b"]", _ANY_JSON)

_NOTES = {"title", "description", "default", "examples", "deprecated", "$schema", "$comment", "$defs", "definitions"}
_OPENS = {"string": b'"', "integer": _DIGITS, "number": _DIGITS, "boolean": b"tf", "null": b"n"}
_OPENS |= {"array": b"[", "object": b"{"}
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_MAX_DEPTH, _MAX_PROPERTIES, _MAX_COUNT = 4, 48, 256
_LOOKS_AROUND = re.compile(r"\(\?<?[=!]|\\[1-9]")
_MAX_HOLES, _MAX_SPLIT_BYTES = 256, 20_000


def resolve(schema: Any, root: Schema) -> Schema:
    """`schema` without its notes, and in place of a lone reference the definition that it names."""
    if not isinstance(schema, dict):
        return {} if schema else {"not": {}}
    core = {key: value for key, value in schema.items() if key not in _NOTES}
    match str(core.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as group, name] if len(core) == 1:
            if isinstance(target := root.get(group, {}).get(name), dict):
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


def _rewritten(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """With `change` applied to each object in it, from the outside in. Constants and labels are data, and stay."""
    if isinstance(schema, dict):
        changed = change(schema).items()
        return {key: value if key in ("const", "enum") else _rewritten(value, change) for key, value in changed}
    return [_rewritten(part, change) for part in schema] if isinstance(schema, list) else schema


def pruned(schema: Any, unwanted: Callable[[str, Any], bool]) -> Any:
    return _rewritten(schema, lambda node: {key: value for key, value in node.items() if not unwanted(key, value)})


def _is_large_bound(key: str, value: Any) -> bool:
    """llguidance writes out a rule for each count up to such a bound."""
    counts = key in ("minItems", "maxItems", "minProperties", "maxProperties")
    return counts and isinstance(value, int | float) and value > _MAX_COUNT


def _unforced(node: Schema) -> Schema:
    """llguidance would write a label that spells a control token as that token, unless it has a second way to go on."""
    labels = [node["const"]] if "const" in node else node.get("enum")
    if not (isinstance(labels, list) and set(map(type, labels)) == {str} and any(map(CONTROL_LIKE.search, labels))):
        return node
    ways = ("".join(f"[\\x{{{ord(c):x}}}{chr(0) * (c in '<[')}]" for c in label) for label in labels)
    return {"type": "string", "pattern": f"^(?:{'|'.join(ways)})$"}


def _loosened(node: Schema) -> Schema:
    """Without what llguidance refuses outright: patterns that look around, and keywords beside a reference."""
    dropped = (
        {"pattern"} if _LOOKS_AROUND.search(text if isinstance(text := node.get("pattern"), str) else "") else set()
    )
    if isinstance(keyed := node.get("patternProperties"), dict) and any(map(_LOOKS_AROUND.search, keyed)):
        dropped |= {"patternProperties", "additionalProperties"}
    if isinstance(node.get("$ref"), str):
        dropped |= node.keys() - {"$ref", "$defs", "definitions"}
    return {key: value for key, value in node.items() if key not in dropped}


def _attempts(schema: Schema, types: set[str]) -> Iterator[tuple[Schema, dict[str, bool]]]:
    """Schemas for llguidance with its options, the strictest first."""
    yield schema, {}
    yield schema, {"lenient": True}
    yield _rewritten(schema, _loosened), {"lenient": True}
    yield {"type": sorted(types)}, {}


def json_hole(schema: Any, root: Schema, cap: int = _JSON_CAP) -> Hole:
    """Any value of the schema. Keywords that llguidance can't enforce are left to the validation that follows."""
    whole = pruned(definitions_for(schema, root) | (schema if isinstance(schema, dict) else {}), _is_large_bound)
    whole = _rewritten(whole, _unforced) if CONTROL_LIKE.search(dump(whole)) else whole
    types = kinds(schema, root) & set(_OPENS) or set(_OPENS)
    for attempt, options in _attempts(whole, types):
        lark = f'" " %json {dump({**attempt, "x-guidance": _SPACING | options})}'
        if not LLMatcher.validate_grammar(f"start: {lark}"):
            break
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
    text = dump(root)
    return (
        core.get("type") == "object"
        and set(core) <= {"type", "properties", "required", "additionalProperties"}
        and isinstance(core.get("additionalProperties", False), bool)
        and 0 < len(core.get("properties", ())) <= _MAX_PROPERTIES
        and set(core.get("required", ())) <= set(core["properties"])
        and text.count('"$ref": ') == text.count('"$ref": "#/$defs/') + text.count('"$ref": "#/definitions/')
    )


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
    if types & {"integer", "number"}:
        options.append(NUMBER if "number" in types else INTEGER)
    options += [" true", " false"] if "boolean" in types else []
    options += [" null"] if "null" in types else []
    if nested := sorted(types & {"array", "object"}):
        rules = " | ".join(f"any_{kind}" for kind in nested)
        opens = b"".join(_OPENS[kind] for kind in nested)
        options.append(Hole("value", f'" " ({rules})', _JSON_CAP, opens, closer=None, rules=_ANY_JSON))
    return choice(options)
