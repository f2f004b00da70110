"""Value types. Whatever form a user gives one in, it becomes a JSON Schema that is enforced and then validated."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from treadle.grammars import descriptions, jsontext
from treadle.grammars.descriptions import NAMED as NAMED
from treadle.grammars.errors import one_line
from treadle.grammars.schemas import kinds, resolve, value_template
from treadle.grammars.subschemas import Schema
from treadle.grammars.template import Template
from treadle.grammars.writer import SchemaWriter as SchemaWriter

if TYPE_CHECKING:
    from treadle.grammars.validation import Validator

MAX_SCHEMA_BYTES = 1_000_000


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
        """Makes a type from None (any), a name, a list of labels, a JSON Schema or a Python type. Raises ValueError."""
        if isinstance(spec, ValueType):
            return spec
        if spec is None or isinstance(spec, str | list | dict):
            return _from_json(jsontext.compact(spec))
        try:
            adapter = TypeAdapter[Any](spec)
            return ValueType(adapter.json_schema(schema_generator=SchemaWriter), adapter)
        except PydanticUserError as error:
            raise ValueError(f"{spec!r} has no JSON form: {error.message.splitlines()[0]}") from None
        except SchemaError as error:
            raise ValueError(f"pydantic cannot use {spec!r}: {one_line(error)}") from None

    @property
    def labels(self) -> list[Any] | None:
        """The values to choose from, if this is a choice."""
        return [True, False] if self.kinds == {"boolean"} else self.core.get("enum")

    @cached_property
    def template(self) -> Template:
        return value_template(self.schema, self.root)

    @cached_property
    def form(self) -> str:
        """How a value is written, with the descriptions of its parts."""
        return descriptions.form(self.schema, self.root)

    @cached_property
    def note(self) -> str:
        """What the type says about the value as a whole, such as a model's docstring."""
        return descriptions.note(self.schema, self.root)

    @property
    def description(self) -> str:
        """The type as a prompt shows it."""
        return descriptions.noted(self.form, self.note)

    @cached_property
    def _validator(self) -> Validator:
        from treadle.grammars.validation import Validator

        return Validator(self.schema, self.root)

    def may_hold(self, value: Any) -> bool:
        """Whether a value may be of this type, by a quick test whose time does not depend on the value's size."""
        return jsontext.kind_of(value) in self.kinds and ("enum" not in self.core or value in self.core["enum"])

    def check(self, value: Any) -> Any:
        """Returns `value`, with 3.0 as 3 where an integer is wanted. Raises ValueError if it is not of this type."""
        if isinstance(value, float) and value.is_integer() and "integer" in self.kinds and "number" not in self.kinds:
            value = int(value)
        is_choice = self.kinds == {"string"} and self.core.get("type", "string") == "string"
        if set(self.core) <= ({"type", "enum"} if is_choice else {"type"}):
            if not self.may_hold(value):
                raise ValueError(f"expected {self.form[:200]}, got {jsontext.dump(value)[:80]}")
        else:
            self._validator.check(jsontext.expanded(value))
        self.parse(value)
        return value

    def parse(self, value: Any) -> Any:
        """The value as an instance of the Python type that this came from, if it came from one. Raises ValueError."""
        try:
            return self.adapter.validate_json(jsontext.dump(value)) if self.adapter else value
        except ValidationError as error:
            raise ValueError(one_line(error)) from error
        except (Exception, SystemExit) as error:  # pydantic lets through whatever else a user's validator raises
            raise ValueError(f"its validator raised {type(error).__name__}: {one_line(error)}") from error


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
        from treadle.grammars.validation import check_schema

        check_schema(spec)
        return ValueType(spec)
    if (spec or "any") not in NAMED:
        raise ValueError(f"unknown type {spec!r}: use {', '.join(NAMED)}, a list of labels or a JSON Schema")
    return ValueType(NAMED[spec or "any"])
