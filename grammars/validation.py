"""Checks users' JSON Schemas, and values against them, in bounded time and without fetching anything."""

import copy
import time
from collections.abc import Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from treadle.grammars import jsontext
from treadle.grammars.errors import one_line
from treadle.grammars.formats import COMPARISONS, FORMATS
from treadle.grammars.patterns import compiled
from treadle.grammars.subschemas import Schema

MAX_PARTS = 10_000
_SECONDS, _BYTES_PER_SECOND = 0.5, 50_000
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_deadline: ContextVar[float] = ContextVar("deadline")


def _parts(root: Schema) -> Iterator[tuple[Schema, Any]]:
    """Each schema within `root`, with what resolves its references."""
    resource = specification_with(str(root.get("$schema")), default=DRAFT202012).create_resource(root)
    pending = [(resource, Registry[Any]().with_resource(base := resource.id() or "", resource).crawl().resolver(base))]
    while pending:
        resource, resolver = pending.pop()
        if isinstance(resource.contents, dict):
            pending += [
                (p, resolver.in_subresource(p)) for p in resource.subresources() if isinstance(p.contents, dict)
            ]
            yield resource.contents, resolver


def _applied(part: Any, resolver: Any, known: dict[int, int]) -> int:
    """How many schemas `part` applies to one and the same value. References can make that grow as a power."""
    if not isinstance(part, dict):
        return 1
    if id(part) not in known:
        known[id(part)] = 0
        inner = [(one, resolver) for key in ("allOf", "anyOf", "oneOf") for one in part.get(key, ())]
        inner += [(part[key], resolver) for key in ("not", "if", "then", "else") if key in part]
        for reference in (part[key] for key in _REFERENCES if key in part):
            try:
                inner.append(((found := resolver.lookup(reference)).contents, found.resolver))
            except Unresolvable:
                why = "it does not hold" if reference.startswith("#") else "is never fetched: copy it into $defs"
                raise ValueError(f"the schema refers to {reference}, which {why}") from None
        known[id(part)] = 1 + sum(_applied(*entry, known) for entry in inner)
    if not known[id(part)]:
        raise ValueError("the schema is defined as itself, through references that never end")
    return known[id(part)]


def check_schema(schema: Schema) -> None:
    """Checks a user's schema. Raises ValueError, with the cause, if it cannot be used."""
    if sum(isinstance(node, dict) for level in jsontext.levels(schema) for node in level) > MAX_PARTS:
        raise ValueError(f"the schema has more than {MAX_PARTS:,} parts")
    try:
        _draft(schema).check_schema(schema, format_checker=None)
        known: dict[int, int] = {}
        for part, resolver in _parts(schema):
            if _applied(part, resolver, known) > MAX_PARTS:
                raise ValueError(f"the schema's references expand to more than {MAX_PARTS:,} parts")
            for pattern in [*part.get("patternProperties", ()), part.get("pattern", "")]:
                compiled(pattern)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.json_path}: {error.message[:200]}") from None
    except RecursionError:
        raise ValueError("the schema is nested too deeply") from None
    except (AttributeError, TypeError) as error:  # a reference can lead to what no metaschema has checked
        raise ValueError(f"not a JSON Schema: {one_line(error)}") from None


def _draft(schema: Schema) -> Any:
    return validators.validator_for(schema, default=Draft202012Validator)


def _seconds_left() -> float:
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    return bool(compiled(pattern).search(text, timeout=_seconds_left()))


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _by_pattern(validator: Any, patterns: Schema, value: Any, schema: Schema) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        for pattern in (pattern for pattern in patterns if _matches(pattern, key)):
            yield from validator.descend(value[key], patterns[pattern], path=key, schema_path=pattern)


def _format(validator: Any, name: Any, value: Any, schema: Schema) -> Iterator[ValidationError]:
    if not (isinstance(value, str) and (known := FORMATS.get(str(name)))):
        return
    try:
        parsed = known.parse(value)
    except ValueError:
        yield ValidationError(f"{value!r} is not a valid {name}: write it as {known.form}")
        return
    for keyword, (holds, wording) in COMPARISONS.items():
        if keyword in schema and not known.compares(holds, parsed, schema[keyword]):
            yield ValidationError(f"{value!r} must be {wording} {schema[keyword]}")


def _multiple(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """Checks `multipleOf` by the decimal digits, since in binary 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


@cache
def _bounded(draft: Any) -> Any:
    """The draft's validator, with a look at the clock wherever the work can outgrow the schema and the value."""

    def timed(keyword: str) -> Any:
        return lambda *arguments: _seconds_left() and draft.VALIDATORS[keyword](*arguments)

    def additional(validator: Any, rule: Any, value: Any, schema: Schema) -> Any:
        patterns = schema.get("patternProperties", ())
        if patterns and isinstance(value, dict):
            value = {key: item for key, item in value.items() if not any(_matches(one, key) for one in patterns)}
        return draft.VALIDATORS["additionalProperties"](
            validator, rule, value, {"properties": schema.get("properties", {})}
        )

    own = {"pattern": _pattern, "patternProperties": _by_pattern, "additionalProperties": additional}
    own |= {"format": _format, "multipleOf": _multiple}
    return validators.extend(draft, own | {key: timed(key) for key in _REFERENCES if key in draft.VALIDATORS})


class Validator:
    """Checks values against one JSON Schema, in bounded time."""

    def __init__(self, schema: Schema, root: Schema) -> None:
        draft, (schema, root) = _draft(root), copy.deepcopy((schema, root))
        for part, _ in list(_parts(root)):
            part.pop("$schema", None)  # jsonschema would change to that draft's own, unbounded validator
        whole = _bounded(draft)(root, registry=Registry())
        self._validator = whole.evolve(schema=schema)

    def check(self, value: Any) -> None:
        """Checks a value. Raises ValueError if it does not fit the schema, or cannot be checked in time."""
        _deadline.set(time.thread_time() + _SECONDS + jsontext.size(value) / _BYTES_PER_SECOND)
        try:
            problem = best_match(self._validator.iter_errors(value))
        except TimeoutError:
            raise ValueError("checking it against the schema takes too long") from None
        except (Unresolvable, RecursionError, OverflowError, regex.error) as error:
            raise ValueError(f"it cannot be checked against the schema: {one_line(error)[:120]}") from None
        if problem is not None:
            message = problem.message if len(problem.message) < 200 else f"...{problem.message[-200:]}"
            raise ValueError(f"{problem.json_path}: {message}" if problem.path else message)
