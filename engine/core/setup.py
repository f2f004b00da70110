"""What a run was started with, so that it can go on without flags and say what has changed since."""

from collections.abc import Iterator
from typing import Any

from treadle.engine.core.results import Effect, Record

RULES = 5
"""The version of the interpreter's rules.

It goes up with each release in which an instruction can give another outcome than it did before.
"""


class Setup(Record):
    """The prompts, settings, limits and grants that a run had."""

    prompts: str
    """A fingerprint of the rules, examples and wording."""
    settings: dict[str, Any]
    limits: dict[str, Any]
    grants: dict[str, Any]
    """The files and folders that were granted, as Runtime's arguments."""
    tools: dict[str, dict[str, Any]]
    routines: dict[str, dict[str, Any]]
    check: str | None = None
    """The file or the name of a chain's check."""
    note: dict[str, Any] = {}
    earlier_effects: list[Effect] = []
    """The calls with effects that the run's batch row made before the row was mended."""
    rules: int = 0
    """The RULES of the release that the run ran on."""

    @property
    def is_of_this_release(self) -> bool:
        return self.rules == RULES

    def changes_since(self, old: Setup) -> Iterator[str]:
        if self.prompts != old.prompts:
            yield "Treadle's prompts have changed"
        for kind, now, then in (("setting", self.settings, old.settings), ("limit", self.limits, old.limits)):
            for name in sorted(now.keys() & then.keys()):
                if now[name] != then[name]:
                    yield f"the {kind} {name} was {then[name]} and is now {now[name]}"
        for kind, now, then in (("tool", self.tools, old.tools), ("routine", self.routines, old.routines)):
            for name in sorted(now.keys() | then.keys()):
                if now.get(name) != then.get(name):
                    yield f"the {kind} {name} {'is new' if name not in then else 'has changed'}"
