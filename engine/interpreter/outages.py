"""Tells a tool that is down from one that was called wrongly, and finds another that does the same."""

from collections.abc import Mapping

from treadle.engine.data.passages import terms
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Routine
from treadle.grammars.errors import StepError

_ARGUMENT_SIGNS = ("'", '"', "ValueError", "KeyError", "LookupError", "IndexError", "TypeError", "ZeroDivisionError")
_ALIKE = 0.5


def is_down(tool: Tool, error: StepError) -> bool:
    """Its retries are spent, and the error names no parameter, quotes no value and is of no kind that blames one."""
    message = str(error).rpartition(f"{tool.signature.name} ")[2]
    return error.final and not any(sign in message for sign in (*tool.signature.parameters, *_ARGUMENT_SIGNS))


def _words(tool: Tool) -> set[str]:
    return set(terms(f"{tool.signature.name} {tool.signature.description}")) - set(
        terms(" ".join(tool.signature.parameters))
    )


def nearest(tool: Tool, callables: Mapping[str, Tool | Routine]) -> str | None:
    """A tool that is safe to try, takes and gives the same, and is described in most of the same words."""
    wanted, shape = _words(tool), (tool.signature.required, tool.signature.returns)
    shared = {
        name: len(wanted & _words(other)) / max(len(wanted), 1)
        for name, other in callables.items()
        if isinstance(other, Tool) and other.repeatable and other is not tool
        if (other.signature.required, other.signature.returns) == shape
    }
    return max((name for name in shared if shared[name] >= _ALIKE), key=shared.__getitem__, default=None)
