"""Tasks over small made-up toolkits. No two are worded alike, so they show whether tool use carries over."""

import re
import tomllib
from pathlib import Path
from typing import Any

from lib.tasks.task import Task, number_is, text_is
from treadle.engine.tools.functions import Tool
from treadle.grammars.descriptions import NAMED
from treadle.grammars.signatures import Signature

FAMILY = "toolkits"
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
    if isinstance(gold, bool):
        return Task(name, FAMILY, text, "boolean", lambda answer, calls: answer is gold and bool(calls), tools=tools)
    returns, check = ("text", text_is(gold)) if isinstance(gold, str) else ("number", number_is(gold))
    return Task(name, FAMILY, text, returns, check, tools=tools)


def tasks(split: str) -> list[Task]:
    return [
        _task(f"kit{k}-{n}", text, gold, [_tool(*entry) for entry in kit["tools"]])
        for k, kit in enumerate(tomllib.loads(DATA.read_text(encoding="utf-8"))[split])
        for n, (text, gold) in enumerate(kit["tasks"])
    ]
