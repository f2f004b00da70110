"""The task benchmark's harness, on generated tasks and engines without a model."""

from random import Random

import pytest
from helpers import call, loop, ret, var
from lib.shared.random_engine import RandomEngine
from lib.tasks import scores, toolkits
from lib.tasks.generated_tasks import tool_task
from lib.tasks.trials import run_all

from treadle.testing import ScriptedEngine

TASK = tool_task("total", Random(1), shape=1)


async def records(method, engine, faults):
    found = []
    await run_all(method, engine, [(TASK, fault) for fault in faults], 1, found.append)
    return found


async def test_a_right_run_is_solved_and_a_fault_is_counted():
    listing = next(tool.signature for tool in TASK.tools if tool.signature.name.startswith("list_"))
    group, [thing] = TASK.text.split()[-1].rstrip("?"), TASK.spare.signature.parameters
    steps = [call(listing.name, **dict.fromkeys(listing.parameters, group))]
    steps += [loop(listing.name, call(TASK.fragile, **{thing: var("item")})), ret("sum(results)")]
    engine = ScriptedEngine([*steps, *steps, *steps[:2], {"op": "return", "error": "it is down"}])
    clean, once, down = await records("treadle", engine, ["", "once", "down"])
    assert [(run["solved"], bool(run["faults"])) for run in (clean, once, down)] == [
        (True, False),
        (True, True),
        (False, True),
    ]
    results = {"treadle": {"main": [clean], "faults": [once, down], "latency": []}}
    figures = scores.figures(results["treadle"])
    assert (figures["completion"], figures["error_propagation"], figures["error_propagation_down"]) == (1, 0.5, 1)
    assert "| tools | 100 |" in scores.report(results)


async def test_a_toolkit_task_is_solved_only_with_the_right_arguments():
    task, found = next(task for task in toolkits.tasks("tune") if task.text.startswith("Move 300")), []
    for amount, ending in ((300.0, ret("transfer")), (30, {"op": "return", "error": "refused"})):
        engine = ScriptedEngine([call("transfer", source="Savings", target="travel", amount=amount), ending])
        await run_all("treadle", engine, [(task, "")], 1, found.append)
    assert [run["solved"] for run in found] == [True, False] and "nothing is known" in found[1]["error"]


@pytest.mark.parametrize("method", ["direct", "react", "plan"])
async def test_a_baseline_ends_whatever_the_model_writes(method):
    for run in await records(method, RandomEngine(0, closing=0.7), ["", "down", "once"]):
        assert not run["solved"] and 1 <= run["steps"] <= 26
        assert 0 < run["computed_tokens"] <= run["total_tokens"]


def test_paired_intervals():
    assert scores.paired([1, 1, 1], [0, 0, 0], scale=100) == "+100 [+100, +100]"
    assert scores.paired([1, 0] * 2, [0, 1] * 2, scale=100) == "+0 [-100, +100]"
