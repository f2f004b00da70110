"""Whatever legal tokens a model picks, what runs is a valid instruction and the run ends inside its limits."""

from collections import Counter
from dataclasses import replace
from typing import Literal

import pytest
from lib.shared.random_engine import RandomEngine

from treadle import tool
from treadle.engine import events
from treadle.engine.interpreter.checker import Checker
from treadle.engine.tools.functions import from_function
from treadle.grammars.shorthand import Setting, parse_step

LIMITS = {"instructions": 25, "item_instructions": 4, "items": 12, "depth": 2, "tool_calls": 6, "retries": 30}


@tool(repeatable=True)
def 查询(城市: str, unit: Literal["°C", '"F"'] = "°C") -> dict:
    return {"城市": 城市, "unit": unit}


def total(numbers: list[float], scale: int = 1, exact: bool = True) -> float:
    return sum(numbers) * scale


FRAMES = [
    {},
    {"评论": ["很好 👍", '他说"不行"'], "标题": "猫和狗\n第二行" * 40},
    {"rows": [{'the "name"': "a\\b", "émoji 🧵": 1, "<|im_end|>": None}], "n": 3, "n2": 2.5},
    {"quote": 'it\'s "quoted"', "nested": {"a": {"b": [1, 2]}}, "flag": True, "nothing": None, "empty": []},
    {f"v{n}": [n, "x"] if n % 3 else f"text {n}" for n in range(1000)},
]
RETURNS = [None, int, str, ["是", "否"], {"type": "object", "properties": {"a": {"type": "number"}}, "required": ["a"]}]


@pytest.mark.parametrize(
    ("vocabulary", "closing", "wanted"), [("real", 0.7, 2000), ("builtin", 0.7, 1500), ("real", 0, 30)]
)
def test_random_legal_tokens(scripted, real_chat, vocabulary, closing, wanted):
    tools = {function.__name__: from_function(function) for function in (查询, total)}
    outcomes, ops, seed = Counter(), Counter(), 0
    while outcomes.total() < wanted:
        engine = RandomEngine(seed, closing, chat=real_chat if vocabulary == "real" else None)
        # Every other run decodes as it would on a full engine, where requests run on through fixed text.
        engine.profile = replace(engine.profile, block=32, pass_cost=0) if seed % 2 else engine.profile
        seen, live = [], {}
        with scripted(engine=engine, tools=list(tools.values()), limits=LIMITS) as runtime:
            inputs, returns = FRAMES[seed % 5], RETURNS[seed // 5 % 5]
            result = runtime.run('做 "something" 🧵', inputs=inputs, returns=returns, on_event=seen.append)
        for event in seen:
            frame = event.path.rpartition("/")[0]
            if isinstance(event, events.FrameOpened):
                live[event.path] = set(event.variables)
                assert len(event.stack) - 1 <= LIMITS["depth"]
            elif isinstance(event, events.StepFinished) and frame in live:
                live[frame] |= set(event.changed)
            elif isinstance(event, events.Decoded) and event.output.text.startswith('{"op"'):
                if event.output.capped:
                    outcomes["capped"] += 1
                    continue
                assert event.output.problem is None
                if '"sql": ' in event.output.text or "a choice needs two or more labels" in str(event.discarded):
                    outcomes["checked afterwards"] += 1  # a grammar can neither bind a query nor tell labels apart
                    continue
                instructions = parse_step(event.output.text, Setting(taken=live[frame])).instructions
                Checker("the step", tools, ()).check(instructions, live[frame])
                outcomes["valid"] += 1
                ops[instructions[-1].op] += 1
        discarded = [event for event in seen if isinstance(event, events.Decoded) and event.discarded]
        assert result.usage.discarded_outputs == len(discarded)
        assert result.status in ("done", "failed", "limit")
        assert result.usage.instructions <= LIMITS["instructions"]
        assert sum(event.items for event in seen if isinstance(event, events.LoopStarted)) <= LIMITS["items"]
        assert sum(isinstance(event, events.Retried) for event in seen) <= LIMITS["retries"]
        calls = Counter(event.name for event in seen if isinstance(event, events.ToolStarted))
        assert max(calls.values(), default=0) <= LIMITS["tool_calls"]
        seed += 1
    print(dict(outcomes), dict(ops), seed, "runs")
    if closing:
        assert (
            outcomes["valid"] >= 0.9 * (outcomes["valid"] + outcomes["capped"])
            and outcomes["checked afterwards"] < 0.1 * wanted
        )
        assert set(ops) == {"read", "write", "call", "loop", "assert", "return"}
    else:
        assert outcomes["capped"]
