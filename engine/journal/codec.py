"""Events as JSON, with each large value set apart under its hash so that it is stored once.

A packed value is a scalar, a list of packed values, {"m": an object of them}, {"v": any JSON} or {"h": a hash}. A table
is {"t": the hashes of its parts, "result": whether a query gave it}.
"""

import hashlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from pydantic_core import from_json, to_json

from treadle.engine.core import events
from treadle.engine.core.outputs import Cost, Output
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import LoopReport, Result, Source
from treadle.engine.core.setup import Setup
from treadle.engine.data.table import Table, part_hash
from treadle.grammars.instructions import INSTRUCTION, Closed

_LARGE, _LARGE_IF_REPEATED = 512, 96
_REMEMBERED = 256
_SCALARS = frozenset((type(None), bool, int, float))
_TAKEN_APART = frozenset((RunRequest, Result, LoopReport))
_MAPPINGS = {"variables", "changed", "arguments", "inputs"}
_REPEATED = {"instruction", "stack", "program", "labels", "setup"}
_UNSTORED = {"path", "prompt", "template"}
KINDS = {
    kind.__name__: kind
    for kind in vars(events).values()
    if isinstance(kind, type) and issubclass(kind, events.Event)
    if kind not in (events.EngineStarting, events.EngineReady)
}
_FIELDS = {kind: [(f.name, f.default) for f in fields(kind) if f.name not in _UNSTORED] for kind in KINDS.values()}


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def stored_fields(event: events.Event) -> list[tuple[str, Any]]:
    return [(name, getattr(event, name)) for name, _ in _FIELDS[type(event)]]


class Packer:
    """Packs the events of one run. Values never change in place, so one that comes again is known by its identity."""

    def __init__(self) -> None:
        self.blobs: dict[str, bytes] = {}
        """Large values that are yet to be written."""
        self._known: dict[int, tuple[Any, Any]] = {}

    def event(self, event: events.Event) -> bytes:
        given = ((name, getattr(event, name), default) for name, default in _FIELDS[type(event)])
        return to_json({name: self._field(name, value) for name, value, default in given if value is not default})

    def _field(self, name: str, value: Any) -> Any:
        if type(value) in _SCALARS or (type(value) is str and len(value) < _LARGE):
            return value
        if name in _MAPPINGS:
            return {"m": {key: self._value(member, _LARGE) for key, member in value.items()}}
        if name == "shown":
            return [*(self._value(piece, 0) for piece in value[:-1]), *value[-1:]]
        if name == "loops":
            return [self._field("", loop) for loop in value]
        if type(value) in _TAKEN_APART:
            fields_set = value.model_fields_set
            given = {key: member for key, member in vars(value).items() if key in fields_set}
            if isinstance(value, RunRequest):  # these are kept beside it, as JSON
                given |= {"returns": None, "limits": None, "fields": {}}
            return {"m": {key: self._field(key, member) for key, member in given.items()}}
        return self._value(value, _LARGE_IF_REPEATED if name in _REPEATED else _LARGE)

    def _value(self, value: Any, large: int) -> Any:
        if type(value) in _SCALARS or (type(value) is str and len(value) < large):
            return value
        if known := self._known.pop(id(value), None):
            self._known[id(value)] = known
            return known[1]
        if isinstance(value, Table):
            self.blobs.update(value.parts)
            return self._remember(value, {"t": [name for name, _ in value.parts], "result": value.is_result})
        plain = value.as_json() if isinstance(value, Closed) else value
        if len(data := to_json(plain)) < large:
            return {"v": plain}
        self.blobs[name := digest(data)] = data
        return self._remember(value, {"h": name})

    def _remember(self, value: Any, packed: Any) -> Any:
        self._known[id(value)] = (value, packed)
        if len(self._known) > _REMEMBERED:
            del self._known[next(iter(self._known))]
        return packed


_REVIVE: dict[str, Callable[[Any], Any]] = {
    "instruction": INSTRUCTION.validate_python,
    "output": lambda data: Output(**{**data, "cost": Cost(**data["cost"])}),
    "request": RunRequest.model_validate,
    "result": Result.model_validate,
    "setup": Setup.model_validate,
    "sources": lambda data: tuple(map(Source.model_validate, data)),
}


class Unpacker:
    """Turns packed events back into objects. Raises ValueError, KeyError or TypeError for damaged data."""

    def __init__(self, blob: Callable[[str], bytes]) -> None:
        self._blob = blob
        self._values: dict[str, Any] = {}
        self._instructions: dict[bytes, Any] = {}

    def event(self, kind: str, path: str, data: bytes) -> events.Event:
        given: dict[str, Any] = from_json(data)
        for name, packed in given.items():
            if name == "instruction":
                if (key := to_json(packed)) not in self._instructions:
                    self._instructions[key] = _REVIVE[name](self._value(packed))
                given[name] = self._instructions[key]
            elif isinstance(packed, dict | list):
                value = self._value(packed)
                given[name] = _REVIVE[name](value) if name in _REVIVE else value
        return KINDS[kind](path, **given)

    def _value(self, packed: Any) -> Any:
        if isinstance(packed, list):
            return [self._value(member) for member in packed]
        if not isinstance(packed, dict):
            return packed
        if "v" in packed:
            return packed["v"]
        if "m" in packed:
            return {key: self._value(member) for key, member in packed["m"].items()}
        if "t" in packed:
            if (key := f"{packed}") not in self._values:
                parts = list(map(self._blob, packed["t"]))
                if list(map(part_hash, parts)) != packed["t"]:
                    raise ValueError("a stored table does not match its hash")
                self._values[key] = Table.of_parts(parts, packed["result"])
            return self._values[key]
        if (name := packed["h"]) not in self._values:
            if digest(data := self._blob(name)) != name:
                raise ValueError("a stored value does not match its hash")
            self._values[name] = from_json(data)
        return self._values[name]
