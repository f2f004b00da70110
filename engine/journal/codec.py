"""Events as JSON, with each large value set apart under its hash so that it is stored once.

A packed value is a scalar, a list of packed values, {"m": an object of them}, {"v": any JSON} or {"h": a hash}. A very
large one is {"p": the hashes of the pieces of its JSON}, and a table {"t": the hashes of its parts, "result": whether a
query gave it}.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from treadle.engine.core import events, large
from treadle.engine.core.outputs import Cost, Output
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import LoopReport, Result, Source
from treadle.engine.core.setup import Setup
from treadle.engine.data.table import Table, part_hash
from treadle.grammars.instructions import INSTRUCTION, Closed

_LARGE, _LARGE_IF_REPEATED = 512, 96
_LARGE_IN_BULK = 4000
"""A batch's rows keep more in their events, where what they have in common is compressed away."""
_BLOB_BYTES = 2**18
_UNDEFERRED_BYTES = 1_000_000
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


def digest(data: bytes | memoryview) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def stored_fields(event: events.Event) -> list[tuple[str, Any]]:
    return [(name, getattr(event, name)) for name, _ in _FIELDS[type(event)]]


def _set_apart(value: Table | bytes, blobs: dict[str, Any]) -> dict[str, Any]:
    """Adds a table, or a value's JSON, to `blobs`, and gives its packed form."""
    if isinstance(value, Table):
        blobs.update(value.parts)
        return {"t": [name for name, _ in value.parts], "result": value.is_result}
    if len(value) <= _BLOB_BYTES:
        blobs[name := digest(value)] = value
        return {"h": name}
    pieces = [memoryview(value)[at : at + _BLOB_BYTES] for at in range(0, len(value), _BLOB_BYTES)]
    blobs.update(zip(names := list(map(digest, pieces)), pieces, strict=True))
    return {"p": names}


class Deferred(NamedTuple):
    """A value that is too large to be packed on the event loop, and its packed form, which is still empty."""

    value: Any
    packed: dict[str, Any]

    def pack(self, blobs: dict[str, Any]) -> None:
        value = self.value
        self.packed.update(_set_apart(value if isinstance(value, Table) else b"".join(large.pieces(value)), blobs))


class Packer:
    """Packs the events of one run. Values never change in place, so one that comes again is known by its identity."""

    def __init__(self, in_bulk: bool) -> None:
        self.blobs: dict[str, Any] = {}
        """Large values that are yet to be written."""
        self.deferred: list[Deferred] = []
        self._in_bulk = in_bulk
        self._packed_bytes = 0
        self._known: dict[int, tuple[Any, Any]] = {}

    def event(self, event: events.Event) -> dict[str, Any]:
        given = ((name, getattr(event, name), default) for name, default in _FIELDS[type(event)])
        return {name: self._field(name, value) for name, value, default in given if value is not default}

    def written(self, blobs: Iterable[str], deferred: int) -> None:
        """Lets go of these blobs, and of so many deferred values."""
        for name in blobs:
            self.blobs.pop(name, None)
        del self.deferred[:deferred]
        self._packed_bytes = 0

    def _field(self, name: str, value: Any) -> Any:
        if type(value) in _SCALARS or (type(value) is str and len(value) < _LARGE):
            return value
        if name in _MAPPINGS:
            return {"m": {key: self._value(member, _LARGE) for key, member in value.items()}}
        if name == "shown":
            return self._prompt(value)
        if name == "loops":
            return [self._field("", loop) for loop in value]
        if type(value) in _TAKEN_APART:
            fields_set = value.model_fields_set
            given = {key: member for key, member in vars(value).items() if key in fields_set}
            if isinstance(value, RunRequest):  # these are kept beside it, as JSON
                given |= {"returns": None, "limits": None, "fields": {}}
            return {"m": {key: self._field(key, member) for key, member in given.items()}}
        return self._value(value, _LARGE_IF_REPEATED if name in _REPEATED else _LARGE)

    def _prompt(self, pieces: Sequence[str]) -> list[Any]:
        """A prompt's end is its own. The pieces before that are set apart, since other prompts start with them."""
        if self._in_bulk:
            text = "".join(pieces)
            end = max(len(text) // _LARGE_IN_BULK - 1, 0) * _LARGE_IN_BULK
            pieces = [*(text[at : at + _LARGE_IN_BULK] for at in range(0, end, _LARGE_IN_BULK)), text[end:]]
        return [*(self._value(piece, 0) for piece in pieces[:-1]), *pieces[-1:]]

    def _value(self, value: Any, least: int) -> Any:
        """Sets the value apart if it has `least` bytes or more."""
        least = _LARGE_IN_BULK if self._in_bulk else least
        if type(value) in _SCALARS or (type(value) is str and len(value) < least):
            return value
        if known := self._known.pop(id(value), None):
            self._known[id(value)] = known
            return known[1]
        plain = value.as_json() if isinstance(value, Closed) else value
        is_data = isinstance(plain, str | list | dict) and bool(plain)
        if (is_data and self._packed_bytes > _UNDEFERRED_BYTES) or large.is_large(plain):
            self.deferred.append(deferred := Deferred(plain, {}))
            return self._remember(value, deferred.packed)
        if isinstance(value, Table):
            return self._remember(value, _set_apart(value, self.blobs))
        if len(data := to_json(plain)) < least:
            return {"v": plain}
        self._packed_bytes += len(data)
        return self._remember(value, _set_apart(data, self.blobs))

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

    def event(self, kind: str, path: str, given: dict[str, Any]) -> events.Event:
        for name, packed in given.items():
            if name == "instruction":
                if (key := to_json(packed)) not in self._instructions:
                    self._instructions[key] = _REVIVE[name](self._value(packed))
                given[name] = self._instructions[key]
            elif isinstance(packed, dict | list):
                value = self._value(packed)
                given[name] = _REVIVE[name](value) if name in _REVIVE else value
        return KINDS[kind](path, **given)

    def setup(self, given: dict[str, Any]) -> Setup:
        """The setup alone of an event that has one."""
        return Setup.model_validate(self._value(given["setup"]))

    def checked(self, name: str) -> bytes:
        if digest(data := self._blob(name)) != name:
            raise ValueError("a stored value does not match its hash")
        return data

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
        if (key := "".join(names := packed.get("p") or [packed["h"]])) not in self._values:
            self._values[key] = large.parse(b"".join(map(self.checked, names)), from_json)
        return self._values[key]
