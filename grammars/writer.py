"""Writes the JSON Schema of a Python type so that it allows what pydantic accepts, and as little else as it can."""

import operator
import re
from contextlib import suppress
from enum import Flag
from functools import reduce
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from treadle.grammars.formats import FORMATS
from treadle.grammars.jsontext import dump
from treadle.grammars.patterns import exactly
from treadle.grammars.subschemas import Schema, both, without

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_BOUNDS |= {"multiple_of": "multipleOf"}
_ZONES = {None: "iso-date-time", "naive": "date-time-local"}
_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}


class SchemaWriter(GenerateJsonSchema):
    """pydantic's schemas, without titles, and with the rules that pydantic applies but leaves out of them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        kind = schema.get("type")
        if kind == "function-plain" and "pattern" in result:  # Outlines means its regular expressions as anchored
            result["pattern"] = f"^(?:{result['pattern']})$"
        if kind == "function-after" and result.get("format") == "email":  # EmailStr
            result["format"] = "email-address"
        if kind == "function-after" and not schema["schema"]["type"].startswith("function"):
            # The bounds of a union keep pydantic's names.
            result = {_BOUNDS.get(key, key) if isinstance(x, int | float) else key: x for key, x in result.items()}
        if "keys_schema" in schema and result.get("type") == "object":
            result = self._with_keys(result, schema["keys_schema"])
        return result

    def str_schema(self, schema: Any) -> Schema:
        result = super().str_schema(schema)
        if isinstance(pattern := schema.get("pattern"), re.Pattern):
            flags = "".join(letter for letter, flag in _FLAGS.items() if pattern.flags & flag)
            result["pattern"] = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        return result

    def enum_schema(self, schema: Any) -> Schema:
        result = super().enum_schema(schema)
        if issubclass(schema["cls"], Flag):  # its members combine
            return without(result, "enum") | {"minimum": 0, "maximum": reduce(operator.or_, result["enum"])}
        return result

    def date_schema(self, schema: Any) -> Schema:
        return _formatted("date", schema)

    def time_schema(self, schema: Any) -> Schema:
        return _formatted("iso-time", schema)

    def datetime_schema(self, schema: Any) -> Schema:
        result = _formatted(_ZONES.get(schema.get("tz_constraint"), "date-time-zoned"), schema)
        return (
            result | {"pattern": ":"} if schema.get("strict", self._config.strict) else result
        )  # a date is too little

    def timedelta_schema(self, schema: Any) -> Schema:
        return _formatted("iso-duration", schema)

    def decimal_schema(self, schema: Any) -> Schema:
        number: Schema = {"type": "number"} | {
            name: float(schema[key]) for key, name in _BOUNDS.items() if key in schema
        }
        text = _formatted("decimal-number", schema)
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if places is not None:
            number.setdefault("multipleOf", float(f"1e-{places}"))
        if digits is not None:
            limit = 10 ** max(digits - (places or 0), 0)
            number = {"exclusiveMinimum": -limit, "exclusiveMaximum": limit} | number
        sign = "" if schema.get("ge", schema.get("gt", -1)) >= 0 else "-?"
        if digits is not None or places is not None or not sign:
            text["pattern"] = f"^{sign}{_digits(digits, places)}$"
        return {"anyOf": [number, text]}

    def complex_schema(self, schema: Any) -> Schema:
        number = r"[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?"
        return {"type": "string", "pattern": f"^-?{number}(j|[+-]{number}j)?$"}

    def url_schema(self, schema: Any) -> Schema:
        return _with_schemes(super().url_schema(schema) | {"format": "absolute-url"}, schema)

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return _with_schemes(super().multi_host_url_schema(schema), schema)

    def tagged_union_schema(self, schema: Any) -> Schema:
        """Requires the tag in each option, even where it has a default, since the tag picks the option."""
        result = super().tagged_union_schema(schema)
        tag = result.get("discriminator", {}).get("propertyName")
        return {
            "anyOf": [
                both(option, {"required": [tag]})
                if tag and tag not in self._resolved(option).get("required", ())
                else option
                for option in result["oneOf"]
            ]
        }

    def model_fields_schema(self, schema: Any) -> Schema:
        """Places each field whose alias is a path at the end of that path."""
        result = super().model_fields_schema(schema)
        for name, field in schema["fields"].items():
            alias = field.get("validation_alias")
            if isinstance(alias, list) and name in result["properties"] and not self._config.validate_by_name:
                paths = alias if isinstance(alias[0], list) else [alias]
                if [name] not in paths:
                    required = name in result.get("required", ())
                    result["required"] = [key for key in result.get("required", ()) if key != name]
                    _place(result, paths[0], result["properties"].pop(name), required)
        return result

    def _resolved(self, schema: Schema) -> Schema:
        with suppress(RuntimeError, KeyError):  # a recursive definition is not finished yet
            return self.resolve_ref_schema(schema)
        return schema

    def _with_keys(self, result: Schema, keys_schema: Any) -> Schema:
        """Holds a mapping's keys, which in JSON are texts, to the spelling of their Python type."""
        keys = self._resolved(self.generate_inner(keys_schema))
        names = without(keys, "type", "title")
        if "enum" in keys:
            names["enum"] = [label if isinstance(label, str) else dump(label) for label in keys["enum"]]
        elif keys.get("type") == "integer":
            least = keys["exclusiveMinimum"] + 1 if "exclusiveMinimum" in keys else keys.get("minimum", -1)
            names["pattern"] = f"^({'0|' * (least <= 0)}{'-?' * (least < 0)}[1-9][0-9]*)$"
        elif keys.get("type") == "number":
            names["pattern"] = f"^{FORMATS['decimal-number'].pattern}$"
        elif keys.get("type") == "boolean":
            names["pattern"] = exactly(["true", "false"])
        elif keys.get("type") != "string" or not names:
            return result
        [values] = result.get("patternProperties", {"": result.get("additionalProperties", True)}).values()
        return without(result, "patternProperties") | {"additionalProperties": values, "propertyNames": names}


def _formatted(name: str, schema: Any) -> Schema:
    """Text of a format, with the bounds of the value that it stands for."""
    result = {"type": "string", "format": name}
    for key, keyword in _BOUNDS.items():
        if key in schema:
            result[f"format{keyword[0].upper()}{keyword[1:]}"] = str(to_jsonable_python(schema[key]))
    return result | {"x-when": f"in the {schema['now_op']}"} if "now_op" in schema else result


def _digits(digits: int | None, places: int | None) -> str:
    """A pattern for a number of at most so many digits, and so many decimals. Zeros at its end do not count."""

    def decimals(most: int | None) -> str:
        return r"(\.[0-9]+)?" if most is None else rf"(\.[0-9]{{1,{most}}}0*)?" if most else r"(\.0+)?"

    if digits is None:
        return f"[0-9]+{decimals(places)}"
    if places is not None:
        whole = f"[0-9]{{1,{digits - places}}}" if digits > places else "0"
        return whole + decimals(min(places, digits))
    ways = (f"[0-9]{{{whole}}}{decimals(digits - whole)}" for whole in range(1, digits + 1))
    return f"(0{decimals(digits)}|{'|'.join(ways)})"


def _with_schemes(result: Schema, schema: Any) -> Schema:
    schemes = schema.get("allowed_schemes")
    return result | {"pattern": f"{exactly(schemes).removesuffix('$')}://"} if schemes else result


def _place(parent: Schema, path: list[str | int], value: Schema, required: bool) -> None:
    """Puts the schema `value` at the end of `path`, through the objects and arrays on the way."""
    step, *rest = path
    if isinstance(step, str):
        parts, parent["type"] = parent.setdefault("properties", {}), "object"
        parts.setdefault(step, {})
        parent["required"] = list(dict.fromkeys([*parent.get("required", ()), *[step] * required]))
    else:
        step = max(step, -step - 1)
        parts, parent["type"] = parent.setdefault("prefixItems", []), "array"
        parts += [{} for _ in range(step + 1 - len(parts))]
        parent["minItems"] = max(parent.get("minItems", 0), (step + 1) * required)
    if rest:
        _place(parts[step], rest, value, required)
    else:
        parts[step] = value
