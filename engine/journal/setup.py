"""What a run was started with, so that it can go on without flags and say what has changed since."""

from collections.abc import Iterator, Mapping
from typing import Any

from treadle.engine import prompts
from treadle.engine.results import Effect, Record
from treadle.engine.settings import Limits, Settings
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Grants, Routine
from treadle.grammars.instructions import Program
from treadle.grammars.signatures import Signature

RULES = 1
"""Goes up with each release in which an instruction can give another outcome than it did before."""
_SECRET_ARGS = ("hf_token",)


class Setup(Record):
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
    """The calls with effects that its batch row made before the row was mended."""
    rules: int = 0
    """The RULES of the release that it ran on."""

    @classmethod
    def of(
        cls, settings: Settings, limits: Limits, grants: Grants, code: bool, callables: Mapping[str, Tool | Routine]
    ) -> "Setup":
        chosen = settings.portable()
        chosen["engine_args"] = {key: value for key, value in settings.engine_args.items() if key not in _SECRET_ARGS}
        return cls(
            prompts=prompts.fingerprint(),
            rules=RULES,
            settings=chosen,
            limits=limits.model_dump(),
            grants={**grants.files, "allow_code": code},
            tools={name: _described(target) for name, target in callables.items() if isinstance(target, Tool)},
            routines={name: target.spec for name, target in callables.items() if isinstance(target, Routine)},
        )

    @property
    def is_of_this_release(self) -> bool:
        return self.rules == RULES

    def with_todays_prompts(self) -> "Setup":
        return self.model_copy(update={"prompts": prompts.fingerprint()})

    def changes_since(self, old: "Setup") -> Iterator[str]:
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

    def stand_ins(self) -> dict[str, Tool | Routine]:
        """The routines, and the tools without their code: enough to follow a record."""
        found: dict[str, Tool | Routine] = {name: Routine(Program(**spec)) for name, spec in self.routines.items()}
        for name, spec in self.tools.items():
            signature = Signature(name, spec["description"], spec["parameters"], spec["returns"])
            found[name] = Tool(signature, _absent, spec["repeatable"], dict)
        return found


def _absent(**arguments: Any) -> None:
    raise RuntimeError("a replay runs no tool")


def _described(tool: Tool) -> dict[str, Any]:
    signature = tool.signature
    shape = {"description": signature.description, "parameters": signature.arguments.schema}
    return {
        **shape,
        "returns": signature.returns,
        "repeatable": tool.repeatable,
        "approval": tool.approval,
        "code": tool.code,
    } | ({"concurrent": True} if tool.concurrent else {})
