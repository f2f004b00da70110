"""A JSON Schema as a prompt shows it: in a word where that says all, and with every description in it."""

from collections.abc import Iterator
from typing import Any

from treadle.grammars.formats import FORMATS
from treadle.grammars.jsontext import dump
from treadle.grammars.schemas import definitions_for, resolve
from treadle.grammars.subschemas import BY_NAME, Schema, referred, rewritten, without

NAMED: dict[str, Schema] = {
    "text": {"type": "string"},
    "integer": {"type": "integer"},
    "number": {"type": "number"},
    "boolean": {"type": "boolean"},
    "list": {"type": "array", "items": {"type": "string"}},
    "any": {},
}
_SHOWN_CHARS, _BRIEF_CHARS, _MAX_DEPTH = 8000, 80, 8


def note(schema: Any, root: Schema) -> str:
    """The description of the whole value: the schema's own, and that of the definition that it stands for."""
    parts = [schema, referred(schema, root)] if isinstance(schema, dict) else []
    texts = (part.get("description") for part in parts if isinstance(part, dict))
    return " ".join(dict.fromkeys(" ".join(text.split()) for text in texts if isinstance(text, str))).strip()


def noted(text: str, remark: str) -> str:
    return f"{text} ({remark})" if remark else text


def form(schema: Any, root: Schema, depth: int = 0) -> str:
    """How a value is written, with the descriptions of its parts but not its own."""
    core = resolve(schema, root)
    options = core.get("anyOf") or core.get("oneOf")
    if "const" in core and core.keys() <= {"const", "type"}:
        return dump(core["const"])
    if "enum" in core and "description" not in dump(without(core, "enum")).lower():
        return " or ".join(map(dump, core["enum"]))
    if options and depth < _MAX_DEPTH and len(without(core, "type") if _are_labels(options) else core) == 1:
        text = " or ".join(noted(form(one, root, depth + 1), note(one, root) or _title(one)) for one in options)
        repeats_definitions = sum(bool(definitions_for(resolve(one, root), root)) for one in options) > 1
        if _are_labels(options) or not (repeats_definitions or len(text) > _SHOWN_CHARS):
            return text
    if name := next((name for name, named in NAMED.items() if named == core), None):
        return "list of text" if name == "list" else name
    if core.keys() == {"type"} and isinstance(core["type"], str):
        return core["type"]
    return _as_json(definitions_for(core, root) | core)


def beyond_properties(schema: Schema) -> str:
    """What an object's schema says besides its `properties`, if any of it has a description."""
    rest = without(resolve(schema, schema), "type", "required", *["properties"] * ("properties" in schema))
    text = _as_json(definitions_for(rest, schema) | rest)
    return text if '"description": ' in text or len(text) > _SHOWN_CHARS else ""


def brief(value: Any) -> str:
    """A value, such as a default, in at most a line."""
    return _cut(dump(value), _BRIEF_CHARS)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def _are_labels(options: list[Any]) -> bool:
    return all(isinstance(option, dict) and "const" in option for option in options)


def _title(option: Any) -> str:
    """An option's title if the option is a label, since the title then says what the label means."""
    return str(option.get("title", "")) if _are_labels([option]) else ""


def _with_form(node: Schema) -> Schema:
    known = FORMATS.get(str(node.get("format")))
    return node | {"format": f"{node['format']}: {known.form}"} if known else node


def _as_json(schema: Schema) -> str:
    """A schema as JSON text.

    A long schema is cut short, since the grammar has all of it. Its descriptions then follow it by name.
    """
    schema = rewritten(schema, _with_form)
    if len(text := dump(schema)) <= _SHOWN_CHARS:
        return text
    text = dump(rewritten(schema, lambda node: without(node, "title", "description", "$comment", "$id")))
    return noted(_cut(text, _SHOWN_CHARS), "; ".join(dict.fromkeys(_remarks(schema))))


def _remarks(node: Any, name: str = "") -> Iterator[str]:
    """Each description within a schema, after the name or the constant that it belongs to."""
    if isinstance(node, list):
        for part in node:
            yield from _remarks(part, name)
    elif isinstance(node, dict):
        for key, value in node.items():
            if key == "description" and isinstance(value, str):
                yield f"{dump(node['const']) if 'const' in node else name}: {' '.join(value.split())}"
            elif key in BY_NAME and isinstance(value, dict):
                for inner, part in value.items():
                    yield from _remarks(part, inner)
            else:
                yield from _remarks(value, name)
