"""Tasks made from public data sets."""

import re
from collections import Counter
from random import Random
from typing import Any

from lib.tasks.task import Calls, Task, number_is, text_is
from treadle.engine.core.settings import Limits
from treadle.engine.tools.code import code_tool
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.sandbox import Sandbox
from treadle.grammars.signatures import Signature

Row = dict[str, Any]
SANDBOX = Sandbox()
CODE_TOOL = code_tool(SANDBOX, Limits(expr_seconds=2))


def _words(text: str) -> Counter[str]:
    return Counter(word for word in re.sub(r"[^\w\s]", "", text.lower()).split() if word not in ("a", "an", "the"))


def multi_hop(row: Row) -> Task:
    def check(answer: Any, calls: Calls) -> bool:
        """A word-level F1 of 0.6 or more."""
        given, gold = _words(str(answer or "")), _words(row["gold"])
        return 2 * (given & gold).total() >= 0.6 * (given.total() + gold.total())

    text = f"{row['question']} Answer in a few words."
    return Task(row["id"], "multi-hop", text, "text", check, {"documents": row["paragraphs"]})


def word_problem(row: Row) -> Task:
    return Task(row["id"], "word problems", row["question"], "number", number_is(float(row["gold"])))


def sentiment_rows(name: str, rows: list[Row], random: Random, filtered: bool) -> Task:
    label, site = random.choice(["positive", "negative"]), rows[0]["source"]
    table = [{"source": row["source"], "text": row["text"]} for row in rows]
    count = sum(row["gold"] == label and (not filtered or row["source"] == site) for row in rows)
    text = f"How many of the reviews {f'from {site} ' * filtered}are {label}?"
    return Task(name, "rows", text, "integer", number_is(count), {"reviews": table})


def domain_rows(name: str, pool: list[Row], random: Random, most_common: bool) -> Task:
    domains = random.sample(sorted({row["gold"] for row in pool}), 3)
    sizes = (6, *random.choice([(4, 2), (3, 3), (2, 4)]))
    rows = [
        r
        for d, size in zip(domains, sizes, strict=True)
        for r in random.sample([r for r in pool if r["gold"] == d], size)
    ]
    random.shuffle(rows)
    first, second, third = (domain.replace("_", " ") for domain in sorted(domains))
    intro, inputs = f"Each request is about {first}, {second} or {third}.", {"requests": [row["text"] for row in rows]}
    if most_common:
        return Task(name, "rows", f"{intro} Which topic is the most common?", "text", text_is(domains[0]), inputs)
    asked = random.randrange(3)
    text = f"{intro} How many are about {domains[asked].replace('_', ' ')}?"
    return Task(name, "rows", text, "integer", number_is(sizes[asked]), inputs)


def passes(code: Any, tests: list[str]) -> bool:
    return isinstance(code, str) and bool(CODE_TOOL.function(code=code, tests=tests)["passed"])


def programming(row: Row) -> Task:
    text = f"{row['prompt']} It must pass the tests, such as: {row['tests'][0]}"
    inputs = {"tests": row["tests"]}
    return Task(row["id"], "code", text, "text", lambda answer, _: passes(answer, row["tests"]), inputs, code=True)


def _schema(spec: Any) -> Any:
    kinds = {"dict": "object", "float": "number", "tuple": "array"}
    schema = {key: spec[key] for key in ("description", "enum", "required") if key in spec}
    if spec.get("type", "any") != "any":
        schema["type"] = kinds.get(spec["type"], spec["type"])
    if "items" in spec:
        schema["items"] = _schema(spec["items"])
    if "properties" in spec:
        schema["properties"] = {key: _schema(inner) for key, inner in spec["properties"].items()}
    return schema


def _same(given: Any, wanted: Any) -> bool:
    if isinstance(given, str) and isinstance(wanted, str):
        return re.sub(r"[\W_]", "", given).lower() == re.sub(r"[\W_]", "", wanted).lower()
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_same, given, wanted))
    if isinstance(given, dict) and isinstance(wanted, dict):
        options = {key: value if isinstance(value, list) else [value] for key, value in wanted.items()}
        fits = (any(_same(given.get(key, ""), option) for option in accepted) for key, accepted in options.items())
        return given.keys() <= wanted.keys() and all(fits)
    return bool(given == wanted)


def function_calls(row: Row) -> Task:
    def check(answer: Any, calls: Calls) -> bool:
        """The run made each wanted call, and no other."""
        fits = [
            [name == gold["name"] and _same(given, gold["arguments"]) for name, given in calls] for gold in row["gold"]
        ]
        return answer is not None and all(map(any, fits)) and all(map(any, zip(*fits, strict=True)))

    signatures = [Signature(f["name"], f["description"], _schema(f["parameters"])) for f in row["functions"]]
    tools = [Tool(signature, lambda **arguments: "done", repeatable=True) for signature in signatures]
    return Task(row["id"], "tools", row["question"], "text", check, tools=tools)
