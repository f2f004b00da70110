"""A baseline's tools: the task's own, and one that gives it what Treadle has built in."""

import asyncio
import inspect
import json
from collections.abc import Callable
from typing import Any

from lib.tables.database import Database
from lib.tasks.families.code import CODE_TOOL, LIMITS, SANDBOX
from lib.tasks.methods.server import Stopped
from lib.tasks.task import MAX_CALLS, Calls, Task, Trial, specification
from treadle.engine.data.passages import Corpus

MAX_RESULT_CHARS = 4000
_ATTEMPTS, _PATIENCE = 3, 4


def _aid(task: Task) -> Callable[..., Any]:
    async def calculate(expression: str) -> Any:
        """Evaluates an arithmetic expression, written in Python."""
        return await SANDBOX.evaluate(expression.strip(), task.inputs, LIMITS)

    def search(query: str) -> Any:
        """Finds the passages of the given material that best match some keywords."""
        [material] = task.inputs.values()
        passages = Corpus("", material).search(query, 3)
        return "\n".join(f"{found.title} {found.text}".strip() for found in passages) or "No passage matches."

    def sql(query: str) -> Any:
        """Runs a DuckDB SQL query on the given table. Put column names in double quotes. rowid is the rows' order."""
        with Database(task.tables) as database:
            return database.rows(query)

    def test_code(code: str) -> Any:
        """Runs the given tests on Python source code, and gives the failures."""
        result = CODE_TOOL.function(code=code, tests=task.inputs["tests"])
        return {"passed": result["passed"], "failures": result["failures"]}

    aids: list[Callable[..., Any]] = [calculate, search, sql, test_code]
    return next(aid for aid in aids if aid.__name__ == task.aid)


def _specification(aid: Callable[..., Any]) -> dict[str, Any]:
    [key] = inspect.signature(aid).parameters
    parameters = {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}
    return {"name": aid.__name__, "description": aid.__doc__, "parameters": parameters}


def arguments_schema(tool: dict[str, Any]) -> dict[str, Any]:
    return {**tool["parameters"], "additionalProperties": False}


class Toolbox:
    def __init__(self, trial: Trial) -> None:
        aids = [_aid(trial.task)] if trial.task.aid else []
        self.specifications = [*map(specification, trial.tools), *map(_specification, aids)]
        self._functions = {tool.signature.name: tool.function for tool in trial.tools} | {f.__name__: f for f in aids}
        self._repeatable = {tool.signature.name for tool in trial.tools if tool.repeatable}
        self.made: list[tuple[str, dict[str, Any]]] = []
        self.failures = 0
        """How many turns in a row had only calls that failed."""
        self._last: Calls = ()
        self._repeats = 0

    @property
    def is_spent(self) -> bool:
        return len(self.made) >= MAX_CALLS

    @property
    def is_stuck(self) -> bool:
        """Four turns in a row have failed, or were the same."""
        return max(self.failures, self._repeats) >= _PATIENCE

    async def run(self, calls: Calls) -> list[str]:
        """Makes one turn's calls, in order, and gives their results as text."""
        if self.is_spent:
            raise Stopped("limit", "out of calls")
        self._repeats, self._last = self._repeats + 1 if calls == self._last else 1, calls
        results = [await self._call(name, arguments) for name, arguments in calls]
        self.failures = self.failures + 1 if all(result.startswith("Error: ") for result in results) else 0
        return results

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        """Like Treadle, it tries a repeatable tool again when that raises."""
        if self.is_spent:
            return "Error: no more calls are allowed"
        self.made.append((name, arguments))
        for _ in range(_ATTEMPTS if name in self._repeatable else 1):
            try:
                value = await asyncio.to_thread(self._functions[name], **arguments)
                value = await value if inspect.isawaitable(value) else value
            except Exception as error:
                problem = f"Error: {error}"
            else:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
                return text if len(text) <= MAX_RESULT_CHARS else f"{text[:MAX_RESULT_CHARS]}... (cut)"
        return problem[:MAX_RESULT_CHARS]
