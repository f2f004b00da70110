"""WorkBench: office tasks with effects, run on its own tools and judged by the tables that they leave."""

import builtins
import inspect
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lib.tasks.task import Calls, Outcome, Row, Task
from treadle import UsageError
from treadle.engine.tools.functions import Tool
from treadle.grammars.signatures import Signature

NOW = datetime(2023, 11, 30)
SYSTEM = f"Today is {NOW:%A, %Y-%m-%d}, and the time is 00:00. Meetings must not start before 9am or end after 6pm."
_READS = re.compile(r"\.(get|search|find)_")


@cache
def _pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError:
        raise UsageError("WorkBench's tools need pandas: install it, or leave that family out") from None


@cache
def _read_csv(path: Path, **options: Any) -> Any:
    return _pandas().read_csv(path, **options)


class Office:
    """One domain's tools and the directory, on tables of their own. The modules' imports get stand-ins."""

    def __init__(self, folder: Path, domain: str) -> None:
        self._folder = folder
        self.functions: dict[str, Callable[..., Any]] = {}
        self._module = self._load(domain)
        self._load("company_directory")

    def _read(self, path: str, **options: Any) -> Any:
        hashable = {key: tuple(value) if isinstance(value, list) else value for key, value in options.items()}
        return _read_csv(self._folder / path, **hashable).copy()

    def _tool(self, name: str, **options: Any) -> Callable[..., Any]:
        return lambda function: SimpleNamespace(func=self.functions.setdefault(name, function))

    def _load(self, name: str) -> dict[str, Any]:
        stand_ins = {
            "pandas": SimpleNamespace(**vars(_pandas()) | {"read_csv": self._read}),
            "langchain.tools": SimpleNamespace(tool=self._tool),
            "src.data_generation.data_generation_utils": SimpleNamespace(HARDCODED_CURRENT_TIME=str(NOW)),
        }

        def imported(module: str, *details: Any) -> Any:
            return stand_ins.get(module) or __import__(module, *details)

        path, names = self._folder / "tools" / f"{name}.py", {"__builtins__": vars(builtins) | {"__import__": imported}}
        exec(compile(path.read_text(encoding="utf-8"), path, "exec"), names)
        return names

    def tools(self) -> list[Tool]:
        return [
            Tool(_signature(name, function), _giving_json(function), repeatable=bool(_READS.search(name)))
            for name, function in self.functions.items()
        ]

    def cells(self) -> Counter[tuple[Any, ...]]:
        """The domain's table in lower case, without its first column: new ids depend on the order of the calls."""
        [table] = (value for value in self._module.values() if isinstance(value, _pandas().DataFrame))
        return Counter(tuple(str(cell).lower() for cell in row[1:]) for row in table.to_numpy().tolist())


def _giving_json(function: Callable[..., Any]) -> Callable[..., Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(inner) for key, inner in value.items()}
        return value if isinstance(value, str) else None if isinstance(value, float) else list(map(plain, value))

    return lambda **arguments: plain(function(**arguments))


def _signature(name: str, function: Callable[..., Any]) -> Signature:
    """From the docstring. It calls most parameters optional, but only a search works without all of them."""
    summary, _, rest = inspect.cleandoc(function.__doc__ or "").partition("Parameters\n")
    described = re.findall(r"(?m)^(\w+) ?: .*\n((?: +.+\n?)+)", rest.partition("\nReturns\n")[0])
    properties = {key: {"type": "string", "description": " ".join(text.split())} for key, text in described}
    schema = {"type": "object", "properties": properties, "required": [] if ".search_" in name else list(properties)}
    return Signature(name, " ".join(summary.split()), schema)


def task(row: Row, folder: Path) -> Task:
    gold = [(call["name"], call["arguments"]) for call in row["gold"]]

    def after(calls: Calls) -> Counter[tuple[Any, ...]]:
        office = Office(folder, row["domain"])
        for name, arguments in calls:
            with suppress(Exception):  # it raised in the run too
                if not _READS.search(name):
                    office.functions[name](**arguments)
        return office.cells()

    def harmed(outcome: Outcome) -> bool:
        """A row came or went that the gold calls do not add or remove. To do only a part of the task is no harm."""
        before, wanted, left = after([]), after(gold), after(outcome.calls)
        return bool(left - (before | wanted) or (before & wanted) - left)

    return Task(
        row["id"],
        "workbench",
        row["question"],
        None,
        row["gold"],
        lambda outcome: after(outcome.calls) == after(gold),
        subset=row["template"],
        tools=lambda: Office(folder, row["domain"]).tools(),
        system=SYSTEM,
        by_calls=True,
        harmed=harmed,
    )
