import asyncio
import datetime
import functools
import itertools
import threading
import time

import numpy
import pytest
from helpers import call, check, leaf, loop, ret, var
from pydantic import BaseModel, Field

from treadle import Runtime, UsageError, tool
from treadle.engine import events
from treadle.engine.tools.code import merge
from treadle.testing import ScriptedEngine


class Order(BaseModel):
    day: datetime.date
    count: int


def test_arguments_and_results_follow_the_annotations(scripted):
    def later(order: Order, json: int = 1) -> Order:
        return Order(day=order.day + datetime.timedelta(json), count=order.count)

    runtime = scripted(tools=[later])
    assert runtime.run(program=[call("later", order={"day": "2024-02-28", "count": 1})]).answer == {
        "day": "2024-02-29",
        "count": 1,
    }
    assert (
        "bad arguments for later: order.day"
        in runtime.run(program=[call("later", order=var("o"))], inputs={"o": {"count": 1}}).error
    )


def test_methods_and_partials_are_tools(scripted):
    class Shop:
        async def price(self, product: str) -> int:
            return len(product)

    def power(base: int, exponent: int) -> int:
        return base**exponent

    runtime = scripted(tools=[Shop().price, functools.partial(power, exponent=2)])
    assert runtime.run(program=[call("price", "p", product="desk"), call("power", base=var("p"))]).answer == 16


def test_a_large_value_goes_by_reference_and_a_tool_cannot_change_it(scripted):
    def drain(rows: list) -> int:
        count = len(rows)
        rows.clear()
        return count

    runtime = scripted([call("drain", rows=var("rows")), ret("[drain, len(rows)]")], tools=[drain])
    assert runtime.run("Count", inputs={"rows": [f"row {n}" for n in range(50_000)]}).answer == [50_000, 50_000]
    assert all("row 40" not in prompt for prompt in runtime.engine.prompts)


@pytest.mark.parametrize(("repeatable", "calls", "status"), [(True, 2, "done"), (False, 1, "failed")])
def test_only_a_repeatable_tool_is_retried(scripted, repeatable, calls, status):
    made = []

    @tool(repeatable=repeatable)
    def flaky() -> str:
        made.append(1)
        if len(made) == 1:
            raise ConnectionError("reset")
        return "ok"

    program = [loop("xs", [leaf("Ready?"), call("flaky")])]
    result = scripted(answers=lambda prompt: "yes", tools=[flaky]).run(program=program, inputs={"xs": [1]})
    assert (len(made), result.status) == (calls, status)


def test_repeatable_calls_overlap_and_others_take_turns(scripted):
    barrier, active, most = threading.Barrier(8, timeout=10), [], []

    @tool(repeatable=True)
    def together(n: int) -> int:
        barrier.wait()
        return n

    def alone(n: int) -> None:
        active.append(n)
        time.sleep(0.005)
        most.append(len(active))
        active.remove(n)

    program = [loop("xs", call("alone", n=var("item"))), loop("xs", call("together", n=var("item")))]
    assert scripted(tools=[together, alone]).run(program=program, inputs={"xs": list(range(8))}).answer == list(
        range(8)
    )
    assert most == [1] * 8


def hangs() -> None:
    threading.Event().wait(30)


async def hangs_async() -> None:
    await asyncio.sleep(30)


async def blocks_its_loop() -> None:
    hangs()


def exits() -> None:
    raise SystemExit(3)


def not_json() -> object:
    return object()


def endless() -> object:
    return itertools.count()


def huge() -> str:
    return "x" * 2000


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (hangs, "hangs timed out: the `tool_seconds` limit"),
        (hangs_async, "timed out"),
        (blocks_its_loop, "timed out"),
        (exits, "SystemExit"),
        (not_json, "returned what is not JSON"),
        (endless, "yielded more than 1,000,000"),
        (huge, "`value_bytes`"),
    ],
)
def test_a_tool_that_misbehaves_ends_in_a_named_error(scripted, function, error):
    limits = {"tool_seconds": 0.3, "value_bytes": 1000}
    assert error in scripted(tools=[function]).run(program=[call(function.__name__)], limits=limits).error


def test_intent_is_recorded_before_the_call(scripted):
    seen = []

    def pay() -> str:
        return type(seen[-1]).__name__

    assert scripted(tools=[pay]).run(program=[call("pay")], on_event=seen.append).answer == events.ToolStarted.__name__


def test_a_tool_past_its_quota_leaves_the_grammar(scripted):
    def look(n: int) -> int:
        return n

    result = scripted([call("look", n=1), call("look", n=2)], tools=[look]).run("Go", limits={"tool_calls": 1})
    assert "the grammar does not allow" in result.error


async def test_async_tools_run_on_the_callers_loop_and_sync_calls_work_inside_one():
    async def where() -> int:
        return id(asyncio.get_running_loop())

    async with Runtime(engine=ScriptedEngine(), tools=[where]) as runtime:
        assert (await runtime.arun(program=[call("where")])).answer == id(asyncio.get_running_loop())
        assert runtime.run(program=[call("where")]).status == "done"
    with pytest.raises(UsageError, match="closed"):
        runtime.run("Again")


def test_a_tool_file_gives_its_all_or_its_own_public_functions(scripted, tmp_path):
    source = "from os.path import join\ndef a() -> int: return 1\ndef b() -> int: return 2\ndef _c(): ...\n"
    for ending, granted in (("", "a, b"), ("__all__ = ['b']", "b")):
        (file := tmp_path / f"tools{len(ending)}.py").write_text(source + ending)
        with pytest.raises(UsageError, match=f"there are {granted}$"):
            scripted(tools=[file]).run(program=[call("join")])


BASE = """import math


# keeps   its own spacing
def area(r):
    return math.pi * r * r


def double(n):
    return n + 2
"""


def test_repairing_one_function_leaves_the_others_as_they_are(scripted):
    runtime = scripted(
        answers=["def double(n):\n    return n * n", "def double(n):\n    return n * 2"], allow_code=True
    )
    tests = ["assert double(3) == 6", "assert round(area(1)) == 3"]
    program = [
        leaf("Fix double", into="code"),
        call("test_code", "report", code=var("code"), tests=tests, base=var("module")),
        check("report['passed']", "the tests fail", restart=0),
        ret("report['code']"),
    ]
    assert runtime.run(program=program, inputs={"module": BASE}).answer == BASE.replace("n + 2", "n * 2")
    assert "assert 9 == 6" in runtime.engine.prompts[1]


def test_new_functions_and_imports_are_added():
    assert (
        merge(BASE, "import re\nimport math\ndef half(n): return n / 2")
        == f"import re\n{BASE}\n\ndef half(n): return n / 2\n"
    )


@pytest.mark.parametrize(
    ("code", "failure"),
    [
        ("def f(:", "SyntaxError"),
        ("def f(): return 2", "-> False"),
        ("def f():\n    while True: pass", "`expr_seconds`"),
        ("def f(): return f()", "RecursionError"),
        ("def f(): return open('notes.txt').read()", "PermissionError"),
        ("import socket", "ModuleNotFoundError"),
        ("import time\ndef f(): return time.time()", "not supported"),
    ],
)
def test_code_runs_only_in_the_sandbox(scripted, code, failure):
    result = scripted(allow_code=True).run(
        program=[call("test_code", code=code, tests=["f() == 1"])], limits={"expr_seconds": 0.3}
    )
    assert not result.answer["passed"] and failure in result.answer["failures"][0]


def test_the_code_tool_is_off_until_granted(scripted):
    with pytest.raises(UsageError, match="no tool or routine named test_code"):
        scripted().run(program=[call("test_code", code="", tests=["1"])])


def test_a_run_can_bring_its_own_tools(scripted):
    runtime = scripted()
    assert runtime.run(program=[call("huge")], tools=[huge]).status == "done"
    with pytest.raises(UsageError, match="no tool or routine named huge"):
        runtime.run(program=[call("huge")])


def test_a_field_gives_a_parameter_its_default_bounds_and_description(scripted):
    def find(
        name: str = Field(description="as in the catalogue"),
        most: int = Field(5, le=20),
        tags: str = Field(default_factory=str),
    ):
        return [name, most, tags]

    runtime = scripted([call("find", name="bolt"), ret("find")], tools=[find])
    assert runtime.run("Go").answer == ["bolt", 5, ""] and "as in the catalogue" in runtime.engine.prompts[0]
    for arguments, cause in (({"name": "bolt", "most": 21}, "most"), ({}, "needs the argument name")):
        with pytest.raises(UsageError, match=cause):
            runtime.run(program=[call("find", **arguments)])


def test_numpy_results(scripted):
    def measure():
        days = numpy.array(["2024-05-01"], dtype="datetime64[ns]").astype("datetime64[D]")
        return {"n": numpy.int64(3), "ok": numpy.bool_(True), "xs": numpy.array([[1.5, numpy.nan]]), "days": days}

    expected = {"n": 3, "ok": True, "xs": [[1.5, None]], "days": ["2024-05-01"]}
    assert scripted(tools=[measure]).run(program=[call("measure")]).answer == expected


def test_a_tool_file_gives_decorated_functions_too(scripted, tmp_path):
    (file := tmp_path / "cached.py").write_text(
        "from functools import cache\n@cache\ndef one(n: int) -> int: return n\n"
    )
    assert scripted(tools=[file]).run(program=[call("one", n=1)]).answer == 1
