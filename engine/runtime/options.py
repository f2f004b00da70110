"""The options of Runtime's methods, and the requests that they stand for."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from pydantic import ValidationError

from treadle.engine.core.requests import RunRequest
from treadle.engine.core.settings import Limits
from treadle.engine.data.files import file_of
from treadle.engine.data.table import as_variable
from treadle.engine.events import Listener
from treadle.engine.interpreter.chain.checks import Rule
from treadle.engine.runtime.resume import Amendments, Decision
from treadle.engine.tools.grants import File, ProgramSpec, ToolSpec, load_program
from treadle.grammars.errors import UsageError, one_line


class _Options(TypedDict, total=False):
    returns: Any
    """The answer's type: a Python type, a pydantic model, a JSON Schema, a list of labels or a type's name."""
    on_event: Listener | None
    """Called with each event, on the runtime's thread. It must not block."""


class _Spending(_Options, total=False):
    tools: Iterable[ToolSpec] | None
    """Tools for this run alone, beside the runtime's."""
    limits: Limits | Mapping[str, Any] | None


class _ChainOptions(TypedDict, total=False):
    rounds: int | None
    """The most rounds of a chain; the same as the limit `rounds`."""
    check: Rule | File | None
    """Judges each round: a function, or a file that defines `check`."""


class ResumeOptions(_Spending, _ChainOptions, total=False):
    """The options of `Runtime.resume`."""


class ReplayOptions(_Options, total=False):
    """The options of `Runtime.replay`."""

    program: ProgramSpec | None
    """Written instructions, or their file."""


class _NewOptions(_Spending, total=False):
    inputs: Mapping[str, Any] | None
    """Values that the run gets as variables. They stay outside the prompt."""
    system: str | None
    """Standing instructions for the model, after the runtime's own."""
    evidence: bool
    """Give each part of the answer a source that is an exact slice of the inputs."""
    id: str | None
    store: bool
    """False keeps this run out of the store."""


class RunOptions(_NewOptions, ReplayOptions, total=False):
    """The options of `Runtime.run`."""

    labels: Mapping[str, Any] | None
    """Label sets by name, with descriptions and examples, for leaves to use."""


class ReasonOptions(_NewOptions, _ChainOptions, total=False):
    """The options of `Runtime.reason`."""

    fields: Mapping[str, Any] | None
    """Further fields of the state, each with its type."""
    temperature: float | None


class ApproveOptions(ResumeOptions, total=False):
    """The options of `Runtime.approve`."""

    at: str | None
    """The step of the one call to decide on. By default the decision is for all the calls that wait."""
    refuse: bool | str
    """True or a reason, to make the calls fail instead."""
    result: Any
    """What an interrupted call gave, if it did take effect."""


class ForkOptions(ResumeOptions, ReplayOptions, total=False):
    """The options of `Runtime.fork`."""

    set: Mapping[str, Any] | None
    """New values for variables, from the fork's step on."""
    id: str | None


_OF_THE_CALLER = ("tools", "on_event", "store", "check", "rounds")


def _plain(what: str, value: Any) -> Any:
    try:
        return as_variable(value)
    except ValueError as error:
        raise UsageError(f"{what} is not JSON data: {one_line(error)}") from None


def plain_inputs(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(f"the input {name}", value) for name, value in options.get("inputs", {}).items()}


def files_of(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: file for name, value in options.get("inputs", {}).items() if (file := file_of(value))}


def _limits(options: Mapping[str, Any]) -> dict[str, Any]:
    given = options.get("limits") or {}
    rounds = {} if options.get("rounds") is None else {"rounds": options["rounds"]}
    return {**(given.as_json() if isinstance(given, Limits) else given), **rounds}


def request_from(task: str | None, options: Mapping[str, Any], mode: str = "run") -> RunRequest:
    fields = {key: value for key, value in options.items() if value is not None and key not in _OF_THE_CALLER}
    if "program" in fields:
        fields["program"] = load_program(fields["program"])
    if fields.get("evidence"):
        fields["files"] = files_of(fields)
    try:
        return RunRequest.model_validate(
            {**fields, "task": task, "inputs": plain_inputs(fields), "mode": mode, "limits": _limits(options)}
        )
    except ValidationError as error:
        raise UsageError(one_line(error)) from None


def amendments_from(options: Mapping[str, Any]) -> Amendments:
    if unknown := options.keys() - ApproveOptions.__optional_keys__ - ForkOptions.__optional_keys__:
        raise UsageError(f"there is no option named {min(unknown)}")
    program = load_program(spec) if (spec := options.get("program")) else None
    variables = {name: _plain(f"the value for {name}", value) for name, value in (options.get("set") or {}).items()}
    return Amendments(_limits(options), options.get("returns"), program, variables)


def decision_from(options: Mapping[str, Any]) -> Decision:
    refuse = options.get("refuse", False)
    refusal = refuse if isinstance(refuse, str) else "" if refuse else None
    if refusal is not None and "result" in options:
        raise UsageError("a call cannot both be refused and have a result")
    return Decision(
        options.get("at"), refusal, (_plain("the result", options["result"]),) if "result" in options else ()
    )
