"""Value types. Whatever form a user gives one in, it becomes a JSON Schema that is enforced and then validated."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from treadle.grammars import jsontext
from treadle.grammars.errors import one_line
from treadle.grammars.schemas import Schema, kinds, resolve, value_template
from treadle.grammars.template import Template

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

NAMED: dict[str, Schema] = {
    "text": {"type": "string"},
    "integer": {"type": "integer"},
    "number": {"type": "number"},
    "boolean": {"type": "boolean"},
    "list": {"type": "array", "items": {"type": "string"}},
    "any": {},
}
MAX_SCHEMA_BYTES = 1_000_000


class SchemaWriter(GenerateJsonSchema):
    """pydantic's schemas, without titles, and with Outlines' regular expressions anchored as Outlines means them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        if schema.get("type") == "function-plain" and "pattern" in result:
            result["pattern"] = f"^(?:{result['pattern']})$"
        return result


class ValueType:
    """The type of an answer or an argument."""

    def __init__(self, schema: Schema, adapter: TypeAdapter[Any] | None = None, root: Schema | None = None) -> None:
        self.schema = schema
        self.adapter = adapter
        self.root = root or schema
        self.core = resolve(schema, self.root)
        self.kinds = kinds(schema, self.root)

    @staticmethod
    def of(spec: Any) -> ValueType:
        """From None (any), a name, a list of labels, a JSON Schema or a Python type. Raises ValueError."""
        if isinstance(spec, ValueType):
            return spec
        if spec is None or isinstance(spec, str | list | dict):
            return _from_json(jsontext.compact(spec))
        try:
            adapter = TypeAdapter[Any](spec)
            return ValueType(adapter.json_schema(schema_generator=SchemaWriter), adapter)
        except PydanticUserError as error:
            raise ValueError(f"{spec!r} has no JSON form: {error.message.splitlines()[0]}") from None

    @property
    def labels(self) -> list[Any] | None:
        """The values to choose from, if this is a choice."""
        return [True, False] if self.kinds == {"boolean"} else self.core.get("enum")

    @cached_property
    def template(self) -> Template:
        return value_template(self.schema, self.root)

    @cached_property
    def description(self) -> str:
        """The type as a prompt shows it."""
        if "enum" in self.core:
            return " or ".join(map(jsontext.dump, self.core["enum"]))
        name = next((name for name, schema in NAMED.items() if schema == self.core), None)
        if name is None and set(self.core) == {"anyOf"}:
            return " or ".join(ValueType(option, root=self.root).description for option in self.core["anyOf"])
        if name is None and set(self.core) == {"type"} and isinstance(self.core["type"], str):
            name = self.core["type"]
        shown = {key: self.root[key] for key in ("$defs", "definitions") if key in self.root} | self.core
        return "list of text" if name == "list" else name or jsontext.dump(shown)

    @cached_property
    def _validator(self) -> Validator:
        from referencing import Registry

        kind = _validator_class(self.root)
        whole: Validator = kind(self.root, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
        return whole.evolve(schema=self.schema)

    def may_hold(self, value: Any) -> bool:
        """A quick look at a value's type that doesn't depend on its size."""
        return jsontext.kind_of(value) in self.kinds and ("enum" not in self.core or value in self.core["enum"])

    def check(self, value: Any) -> Any:
        """Returns `value`, with 3.0 as 3 where an integer is wanted. Raises ValueError if it is not of this type."""
        if isinstance(value, float) and value.is_integer() and "integer" in self.kinds and "number" not in self.kinds:
            value = int(value)
        if set(self.core) <= {"type"} or (set(self.core) <= {"type", "enum"} and self.kinds == {"string"}):
            if not self.may_hold(value):
                raise ValueError(f"expected {self.description[:200]}, got {jsontext.dump(value)[:80]}")
        else:
            self._validate(value)
        self.parse(value)
        return value

    def _validate(self, value: Any) -> None:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            problem = best_match(self._validator.iter_errors(value))
        except (Unresolvable, RecursionError) as error:
            raise ValueError(f"the schema has a reference that leads nowhere: {one_line(error)[:120]}") from None
        if problem is not None:
            message = problem.message if len(problem.message) < 200 else f"...{problem.message[-200:]}"
            raise ValueError(f"{problem.json_path}: {message}" if problem.path else message)

    def parse(self, value: Any) -> Any:
        """The value as an instance of the Python type that this came from, if it came from one."""
        try:
            return self.adapter.validate_json(jsontext.dump(value)) if self.adapter else value
        except ValidationError as error:
            raise ValueError(one_line(error)) from None


def _validator_class(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


@lru_cache(maxsize=1024)
def _from_json(text: bytes) -> ValueType:
    if len(text) > MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema is larger than {MAX_SCHEMA_BYTES:,} bytes")
    jsontext.check_nesting(spec := jsontext.parse(text.decode()))
    if isinstance(spec, list):
        if len(spec) < 2 or len(set(map(jsontext.dump, spec))) < len(spec):
            raise ValueError(f"a choice needs two or more labels, all different, not {jsontext.dump(spec)[:200]}")
        return ValueType({"enum": spec})
    if isinstance(spec, dict):
        return ValueType(_checked(spec))
    if (spec or "any") not in NAMED:
        raise ValueError(f"unknown type {spec!r}: use {', '.join(NAMED)}, a list of labels or a JSON Schema")
    return ValueType(NAMED[spec or "any"])


def _checked(schema: Schema) -> Schema:
    from jsonschema import SchemaError

    for level in jsontext.levels(schema):
        for node in level:
            if isinstance(node, dict) and isinstance(ref := node.get("$ref"), str) and not ref.startswith("#"):
                raise ValueError(f"the schema refers to {ref}, which is never fetched: copy it into $defs")
    try:
        _validator_class(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.json_path}: {error.message[:200]}") from None
    return schema
