"""Remembers finished tool calls, so that a retry reuses them and never repeats an effect."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from treadle.engine.data.table import fingerprint_of
from treadle.grammars import jsontext


def call_key(name: str, arguments: Mapping[str, Any]) -> tuple[str, str]:
    """What two calls share if they are the same call."""
    return name, jsontext.fingerprint({key: fingerprint_of(value) for key, value in arguments.items()})


class CachedCall(NamedTuple):
    """One finished tool call, with its value or its error."""

    path: str
    key: tuple[str, str]
    """The tool's name and a fingerprint of its arguments."""
    repeatable: bool
    value: Any
    error: str | None


class ToolCallCache:
    """The calls made within one frame or loop item, those of everything nested in it included."""

    def __init__(self, parent: ToolCallCache | None = None) -> None:
        self._parent = parent
        self.entries: list[CachedCall] = []
        self._spare: dict[tuple[str, str], deque[CachedCall]] = defaultdict(deque)

    def record(self, entry: CachedCall, up_to: ToolCallCache | None = None) -> None:
        self.entries.append(entry)
        if self._parent and self is not up_to:
            self._parent.record(entry, up_to)

    def restore(self, entry: CachedCall) -> None:
        """Adds a call from the journal, or uses up the equal call that an earlier attempt released."""
        if not self.reuse(entry.key):
            self.record(entry)

    def paths(self, since: int = 0) -> tuple[str, ...]:
        return tuple(entry.path for entry in self.entries[since:])

    def release(self, since: int, *, repeatable: bool = True, failures: bool = True) -> None:
        """Offers the calls of an attempt that failed to the next one, each of them once."""
        for entry in self.entries[since:]:
            if (repeatable or not entry.repeatable) and (failures or entry.error is None):
                self._spare[entry.key].append(entry)
        del self.entries[since:]

    def reuse(self, key: tuple[str, str]) -> CachedCall | None:
        cache: ToolCallCache | None = self
        while cache and not cache._spare.get(key):
            cache = cache._parent
        if cache is None:
            return None
        self.record(entry := cache._spare[key].popleft(), up_to=cache)
        return entry
