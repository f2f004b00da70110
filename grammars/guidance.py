"""Restates a JSON Schema in the part of JSON Schema that llguidance enforces, and as llguidance reads it.

The result allows the values that the schema allows, in their usual spelling. What else it allows fails validation.
"""

import re
from collections.abc import Iterator
from typing import Any

from llguidance import LLMatcher

from treadle.grammars.formats import FORMATS
from treadle.grammars.jsontext import dump, fingerprint
from treadle.grammars.patterns import exactly, for_grammar
from treadle.grammars.subschemas import Schema, both, referred, rewritten, without
from treadle.grammars.template import CONTROL_LIKE

_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_LARGEST = dict.fromkeys(("minItems", "maxItems", "minProperties", "maxProperties"), 256)
_LARGEST |= dict.fromkeys(_NUMERIC, 2**63)


def json_rule(schema: Schema, types: set[str]) -> str:
    """The Lark for a value of the schema, which has one of these JSON types."""
    whole = rewritten(_with_variants(schema), lambda node: _keyed(node, schema))
    for change in (_with_unicode, _formatted, _signed, _without_large_bounds, _unforced):
        whole = rewritten(whole, change)
    return next(rule for rule in _attempts(whole, types) if _compiles(rule))


def _attempts(schema: Schema, types: set[str]) -> Iterator[str]:
    """Rules for the schema, the strictest first."""
    yield _rule(schema)
    yield _rule(schema, lenient=True)
    yield _rule(schema := rewritten(schema, _without_refused), lenient=True)
    yield _rule(rewritten(schema, _bare_reference), lenient=True)
    yield _rule({"type": sorted(types)})


def _rule(schema: Schema, **options: bool) -> str:
    return f"%json {dump({**schema, 'x-guidance': _SPACING | options})}"


def _compiles(rule: str) -> bool:
    return not LLMatcher.validate_grammar(f"start: {rule}")


def _with_variants(schema: Schema) -> Schema:
    """Gives each reference that has `required` beside it a definition of its own.

    llguidance can follow such a definition in a circle.
    """
    variants: Schema = {}

    def refer(node: Schema) -> Schema:
        target = referred(node, schema)
        if node.keys() != {"$ref", "required"} or not isinstance(target, dict):
            return node
        if (name := f"variant{fingerprint(node)}") not in variants:
            variants[name] = {}
            required = list(dict.fromkeys([*target.get("required", ()), *node["required"]]))
            variants[name] = rewritten(target | {"required": required}, refer)
        return {"$ref": f"#/$defs/{name}"}

    whole: Schema = rewritten(schema, refer)
    return whole | {"$defs": whole.get("$defs", {}) | variants} if variants else whole


def _format_pattern(node: Schema) -> str:
    known = FORMATS.get(str(node.get("format")))
    return f"^(?:{known.pattern})$" if known and known.pattern else ""


def _keyed(node: Schema, root: Schema) -> Schema:
    """Restates `propertyNames`, which llguidance lacks, as one pattern for an object's keys."""
    if not isinstance(names := node.get("propertyNames"), dict) or node.keys() & {"properties", "patternProperties"}:
        return node
    names = target if isinstance(target := referred(names, root), dict) else names
    labels = [names["const"]] if "const" in names else names.get("enum")
    pattern = exactly(list(map(str, labels))) if labels else names.get("pattern") or _format_pattern(names)
    if not pattern and names.keys() & {"minLength", "maxLength"}:
        pattern = f"(?s)^.{{{names.get('minLength', 0)},{names.get('maxLength', '')}}}$"
    if not pattern:
        return node
    keyed = {"patternProperties": {pattern: node.get("additionalProperties", {})}, "additionalProperties": False}
    return without(node, "propertyNames") | keyed


def _with_unicode(node: Schema) -> Schema:
    if isinstance(pattern := node.get("pattern"), str):
        node = node | {"pattern": for_grammar(pattern)}
    if isinstance(keyed := node.get("patternProperties"), dict):
        node = node | {"patternProperties": {for_grammar(key): part for key, part in keyed.items()}}
        # A pattern that has come to match more must not put its rule on keys that are free of it.
        if any(re.search(r"\(\?<?[=!]|\\[bB]", key) for key in keyed) and (
            len(keyed) > 1 or node.get("properties") or node.get("additionalProperties") is not False
        ):
            return without(node, "patternProperties", "additionalProperties")
    return node


def _formatted(node: Schema) -> Schema:
    """Replaces a format with its pattern, unless llguidance has a grammar for it that serves."""
    if not isinstance(name := node.get("format"), str):
        return node
    if pattern := _format_pattern(node):
        return both(without(node, "format"), {"pattern": pattern})
    standard = FORMATS[name].standard if name in FORMATS else ""
    return node | {"format": standard} if standard else without(node, "format")


def _signed(node: Schema) -> Schema:
    """Leaves `multipleOf` to validation below zero, since llguidance allows no negative multiples."""
    least = node.get("minimum", node.get("exclusiveMinimum", -1))
    if "multipleOf" not in node or (isinstance(least, int | float) and least >= 0):
        return node
    sides = [{"minimum": 0, "multipleOf": node["multipleOf"]}, {"exclusiveMaximum": 0}]
    return both(without(node, "multipleOf"), {"anyOf": sides})


def _without_large_bounds(node: Schema) -> Schema:
    """Drops the bounds that are too large for a grammar.

    llguidance writes out a rule for each count up to a bound, and holds a number's bound in 64 bits.
    """
    large = (key for key, most in _LARGEST.items() if isinstance(node.get(key), int | float) and abs(node[key]) > most)
    return without(node, *large)


def _unforced(node: Schema) -> Schema:
    """Restates labels that look like control tokens as a pattern.

    llguidance would write a label that spells a control token as that token, unless it has a second way to go on.
    """
    labels: Any = [node["const"]] if "const" in node else node.get("enum")
    if not (isinstance(labels, list) and set(map(type, labels)) == {str} and any(map(CONTROL_LIKE.search, labels))):
        return node
    ways = ("".join(f"[\\x{{{ord(c):x}}}{chr(0) * (c in '<[')}]" for c in label) for label in labels)
    return {"type": "string", "pattern": f"^(?:{'|'.join(ways)})$"}


def _without_refused(node: Schema) -> Schema:
    """Drops the patterns and bounds that llguidance refuses, so that the rest still gets a grammar."""
    for kind, keywords in (("string", ("pattern",)), ("number", _NUMERIC), ("object", ("patternProperties",))):
        if part := {key: node[key] for key in keywords if key in node}:
            part |= {"patternProperties": dict.fromkeys(part["patternProperties"], True)} if kind == "object" else {}
            if not _compiles(_rule({"type": kind, **part})):
                node = without(node, *keywords, *["additionalProperties"] * (kind == "object"))
    return node


def _bare_reference(node: Schema) -> Schema:
    """Drops the keywords beside a reference, which llguidance refuses if the reference leads back to itself."""
    is_reference = isinstance(node.get("$ref"), str)
    return without(node, *node.keys() - {"$ref", "$defs", "definitions"}) if is_reference else node
