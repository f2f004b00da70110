"""One task of the evaluation, and one method's try at it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from treadle.engine.tools.functions import Tool

Row = dict[str, Any]
Calls = Sequence[tuple[str, dict[str, Any]]]
Record = dict[str, Any]
"""A trial's raw outcome, as JSON. It is scored only when it is reported."""

MAX_STEPS, MAX_CALLS = 18, 24
"""Every method's budget of model turns and of tool calls: enough for the longest task, one call at a time."""


@dataclass(frozen=True)
class Outcome:
    """What a trial is judged by."""

    status: str
    answer: Any = None
    calls: Calls = ()
    not_found: bool = False


Check = Callable[[Outcome], bool]


@dataclass(frozen=True)
class Task:
    id: str
    family: str
    text: str
    returns: str | list[str] | None
    """The name of the answer's type, or its labels."""
    gold: Any
    check: Check
    subset: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)
    """Each table's CSV text, by its name."""
    tools: Callable[[], Sequence[Tool]] = tuple
    """Makes the tools for one trial, with state of their own."""
    system: str = ""
    aid: str = ""
    """The tool that gives a baseline what Treadle has built in: calculate, search, sql or test_code."""
    by_calls: bool = False
    """Only the tool calls are judged, and not the answer."""
    may_be_absent: bool = False
    """The right answer may be that the material holds none."""
    harmed: Check | None = None
    """Whether the calls had an effect that the task did not ask for."""
    fragile: str = ""
    """The tool that faults are injected into."""
    spare: Tool | None = None
    """Another route to what that tool gives. It is offered in the runs with faults."""


def specification(tool: Tool) -> dict[str, Any]:
    """The tool as chat templates take it."""
    signature = tool.signature
    description = (
        f"{signature.description} Returns {signature.returns}." if signature.returns else signature.description
    )
    return {"name": signature.name, "description": description, "parameters": signature.arguments.schema}


class Trial:
    """A task's tools for one run, noting each call and failing as `fault` says: "", "once" or "down"."""

    def __init__(self, task: Task, fault: str = "") -> None:
        self.task, self.fault = task, fault
        self.calls: list[tuple[str, dict[str, Any]]] = []
        self.faults = 0
        self.tools = [self._watched(tool) for tool in [*task.tools(), *([task.spare] if fault and task.spare else [])]]

    def given(self) -> list[Any]:
        """All that any method is told of the task."""
        task, tools = self.task, [(specification(tool), tool.repeatable) for tool in self.tools]
        told = [task.text, task.returns, task.inputs, task.tables, task.system, task.aid, task.may_be_absent]
        return [task.id, *told, tools, self.fault, MAX_STEPS, MAX_CALLS]

    def _watched(self, tool: Tool) -> Tool:
        name = tool.signature.name

        def call(**arguments: Any) -> Any:
            if name == self.task.fragile and (self.fault == "down" or (self.fault == "once" and not self.faults)):
                self.faults += 1
                raise ConnectionError("503 service unavailable")
            self.calls.append((name, arguments))
            return tool.function(**arguments)

        return replace(tool, function=call)
