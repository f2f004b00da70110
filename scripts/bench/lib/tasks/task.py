"""One task of the evaluation, and one method's try at it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from treadle.engine.tools.functions import Tool

Calls = list[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class Task:
    id: str
    family: str
    text: str
    returns: str
    check: Callable[[Any, Calls], bool]
    """Given the answer and the tool calls that were made."""
    inputs: dict[str, Any] = field(default_factory=dict)
    tools: list[Tool] = field(default_factory=list)
    code: bool = False
    fragile: str = ""
    """The tool that faults are injected into."""
    spare: Tool | None = None
    """Another route to what that tool gives. It is offered in the runs with faults."""


class Trial:
    """A task's tools for one run, noting each call and failing as `fault` says: "", "once" or "down"."""

    def __init__(self, task: Task, fault: str = "") -> None:
        self.task, self.fault = task, fault
        self.calls: Calls = []
        self.faults = 0
        self.tools = [self._watched(tool) for tool in [*task.tools, *([task.spare] if fault and task.spare else [])]]

    def _watched(self, tool: Tool) -> Tool:
        name = tool.signature.name

        @functools.wraps(tool.function)
        def call(**arguments: Any) -> Any:
            if name == self.task.fragile and (self.fault == "down" or (self.fault == "once" and not self.faults)):
                self.faults += 1
                raise ConnectionError("503 service unavailable")
            self.calls.append((name, arguments))
            return tool.function(**arguments)

        return Tool(tool.signature, call, tool.repeatable, tool.prepare)


def number_is(gold: float) -> Callable[[Any, Calls], bool]:
    return lambda answer, calls: isinstance(answer, int | float) and abs(answer - gold) < 1e-3


def text_is(gold: str) -> Callable[[Any, Calls], bool]:
    def plain(text: str) -> str:
        return text.replace("_", " ").strip(" .").lower()

    return lambda answer, calls: isinstance(answer, str) and plain(answer) == plain(gold)
