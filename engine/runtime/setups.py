"""Describes what a run has been given, for its record, and makes stand-ins from such a description."""

from typing import Any

from treadle.engine.core.setup import RULES, Setup
from treadle.engine.prompts import wording
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.spec import RunSpec
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Routine
from treadle.grammars.instructions import Program
from treadle.grammars.signatures import Signature

_SECRET_ARGS = ("hf_token",)


def setup_of(spec: RunSpec, resources: Resources) -> Setup:
    settings, own = resources.settings, spec.request.program and spec.request.program.name
    granted = {name: target for name, target in spec.callables.items() if name != own}
    engine_args = {key: value for key, value in settings.engine_args.items() if key not in _SECRET_ARGS}
    return Setup(
        prompts=wording.fingerprint(),
        rules=RULES,
        settings=settings.portable() | {"engine_args": engine_args},
        limits=spec.limits.model_dump(),
        grants={**resources.grants.files, "allow_code": resources.allow_code},
        tools={name: _described(target) for name, target in granted.items() if isinstance(target, Tool)},
        routines={name: target.spec for name, target in granted.items() if isinstance(target, Routine)},
        check=spec.caller.check.origin if spec.caller.check else None,
        note=dict(spec.caller.metadata or {}),
        earlier_effects=list(spec.caller.earlier_effects),
    )


def stand_ins(setup: Setup) -> dict[str, Tool | Routine]:
    """A stored run's routines, and its tools without their code, which is enough to follow its record."""
    found: dict[str, Tool | Routine] = {name: Routine(Program(**spec)) for name, spec in setup.routines.items()}
    for name, spec in setup.tools.items():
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
