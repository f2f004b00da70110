"""Multi-step tasks on local models. Names are imported on first use, so that the command starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treadle.engine.api import Runtime
    from treadle.engine.core.results import Result
    from treadle.engine.core.settings import Limits
    from treadle.engine.data.files import load, load_table
    from treadle.engine.interpreter.chain.checks import Round, Verdict
    from treadle.engine.journal.store import Store
    from treadle.engine.tools.marks import tool
    from treadle.grammars.errors import BackendError, StoreError, TreadleError, UsageError
    from treadle.grammars.instructions import Program

__all__ = [
    "BackendError",
    "Limits",
    "Program",
    "Result",
    "Round",
    "Runtime",
    "Store",
    "StoreError",
    "TreadleError",
    "UsageError",
    "Verdict",
    "load",
    "load_table",
    "tool",
]

_HOMES = {
    **dict.fromkeys(("BackendError", "StoreError", "TreadleError", "UsageError"), "grammars.errors"),
    **dict.fromkeys(("Round", "Verdict"), "engine.interpreter.chain.checks"),
    "Limits": "engine.core.settings",
    "Program": "grammars.instructions",
    "Result": "engine.core.results",
    "Runtime": "engine.api",
    "Store": "engine.journal.store",
    **dict.fromkeys(("load", "load_table"), "engine.data.files"),
    "tool": "engine.tools.marks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")
    return getattr(import_module(f"treadle.{_HOMES[name]}"), name)
