"""Tasks over small made-up toolkits. No two are worded alike, so they show whether tool use carries over."""

import re
import tomllib
from pathlib import Path
from typing import Any

from lib.tasks.answers import number_is, text_is
from lib.tasks.task import Outcome, Task
from treadle.engine.tools.functions import Tool
from treadle.grammars.descriptions import NAMED
from treadle.grammars.signatures import Signature

DATA = Path(__file__).with_suffix(".toml")


def _tool(signature: str, description: str, table: dict[str, Any]) -> Tool:
    parameters, known = dict(re.findall(r"(\w+): (\w+)", signature)), {key.casefold(): v for key, v in table.items()}

    def find(**given: Any) -> Any:
        key = ", ".join(str(given[name]).removesuffix(".0") for name in parameters)
        if key.casefold() not in known:
            raise LookupError(f"nothing is known for {key!r}")
        return known[key.casefold()]

    properties = {name: NAMED[kind] for name, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    returns = signature.split()[-1].replace("list", "list of text")
    return Tool(Signature(signature.partition("(")[0], description, schema, returns), find, repeatable=True)


def _task(name: str, text: str, gold: Any, tools: list[Tool]) -> Task:
    def was_looked_up(outcome: Outcome) -> bool:
        return outcome.answer is gold and bool(outcome.calls)

    returns, check = ("text", text_is(gold)) if isinstance(gold, str) else ("number", number_is(gold))
    if isinstance(gold, bool):
        returns, check = "boolean", was_looked_up
    return Task(name, "generated", text, returns, gold, check, "toolkits", tools=lambda: tools, aid="calculate")


def tasks(split: str) -> list[Task]:
    return [
        _task(f"kit{k}-{n}", text, gold, [_tool(*entry) for entry in kit["tools"]])
        for k, kit in enumerate(tomllib.loads(DATA.read_text(encoding="utf-8"))[split])
        for n, (text, gold) in enumerate(kit["tasks"])
    ]
