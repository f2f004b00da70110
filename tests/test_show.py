"""What `treadle show` says of a run's steps: their paths, their times and their changes."""

import asyncio
import json
import re

import pytest
from helpers import call, leaf, loop, read, ret, value, var, write
from test_server import until

from treadle import tool
from treadle.engine import events
from treadle.serving.viewer import changes, text
from treadle.testing import ScriptedEngine


def step(runtime, path, name="job"):
    return json.loads(text.step_json(runtime.store.history(name), path))


async def nap(seconds: float) -> None:
    await asyncio.sleep(seconds)


class Slow(ScriptedEngine):
    """Takes `seconds` for each request."""

    seconds = 0.0

    async def generate(self, *arguments, **options):
        await asyncio.sleep(self.seconds)
        async for chunk in super().generate(*arguments, **options):
            yield chunk


def test_every_path_that_is_printed_can_be_asked_for(scripted):
    failures = [OSError("no")]

    @tool(repeatable=True)
    def weigh(n: int) -> int:
        if failures:
            raise failures.pop()
        return n

    steps = [write("1 / 0"), write("1 / 0"), loop("xs", call("weigh", n=var("item"))), ret("results")]
    runtime = scripted(steps + steps[2:] + steps[3:], tools=[weigh])
    assert runtime.run("Weigh them", inputs={"xs": [5]}, id="job").answer == [5]
    history = runtime.store.history("job")
    printed = "\n".join([text.tree(history, True), text.step(history, "0", True), text.step(history, "1", True)])
    paths = set(re.findall(r"(?:^ *|retry |--- prompt )(\d\S*?):?\s(?!instructions)", printed, re.M))
    assert paths >= {"0", "0w", "1", "1w", "1w@1", "1:0", "1:0/0", "1:0/0@1", "2"}
    for path in paths:
        assert text.step(history, path, False).startswith(f"step {re.match(r'[0-9:/]+', path)[0]}: ")
    outputs = [[output["path"] for output in step(runtime, at)["outputs"]] for at in ("1", "1w@1")]
    assert outputs == [["1w", "1w@1"], ["1w@1"]]
    assert [runtime.fork("job", at).answer for at in ("1w@1", "1:0")] == [[5], [5]]


def test_the_paths_of_chunks_queries_and_quotes_can_be_asked_for(scripted):
    program = [
        leaf("How is it?", ["diary"]),
        read(None, sql="SELECT count(*) FROM notes WHERE ask(text, 'Is it rude?')"),
        leaf("Is it warm?", ["sky"], "boolean"),
    ]
    inputs = {"diary": "A fine day in the park. " * 300, "notes": [{"text": "Go away"}], "sky": "The sun is out."}
    answers = {"quote": "The sun is out.", "Quote": "The sun is out.", "How is it?": "fine", "Is it": True}
    runtime = scripted(engine=ScriptedEngine(answers=answers, context=4096))
    result = runtime.run(program=program, inputs=inputs, evidence=True, id="job")
    assert result.status == "done", result.error
    history = runtime.store.history("job")
    steps = re.findall(r"^ *(\S+)  ", text.tree(history, True), re.M)
    assert set(steps) >= {"0:1", "1:0", "e0"}
    for path in steps:
        assert step(runtime, path)["state"] == "done"
        for prompt in re.findall(r"^--- prompt (\S+) ---", text.step(history, path, False), re.M):
            assert prompt in [output["path"] for output in step(runtime, prompt)["outputs"]]


async def test_a_step_that_was_cut_off_has_lasted_until_then(scripted):
    naps = [loop("xs", call("nap", seconds=var("item")))]
    runtime = scripted(engine=Slow([value(1)]), tools=[nap])
    runtime.engine.seconds = 60
    for name, work, last in (("naps", {"program": naps}, events.ToolStarted), ("writes", {}, events.ModelUsed)):
        seen = []
        run = asyncio.ensure_future(runtime.arun("Go", **work, inputs={"xs": [60, 1]}, id=name, on_event=seen.append))
        await asyncio.to_thread(until, lambda: any(isinstance(event, last) for event in seen))  # noqa: B023
        await asyncio.sleep(0.4)
        run.cancel()
        await asyncio.to_thread(until, lambda: runtime.store.status(name) == "cancelled")  # noqa: B023
    busy, next_in_line = step(runtime, "0:0/0", "naps"), step(runtime, "0:1/0", "naps")
    assert busy["state"] == "stopped" and busy["seconds"] > 0.3
    assert next_in_line["seconds"] == 0 and next_in_line["waited"] > 0.3
    assert step(runtime, "0", "writes")["seconds"] > 0.3


@pytest.mark.parametrize("body", [call("nap", seconds=0.15), leaf("Is it?", returns="boolean")])
def test_waiting_for_a_turn_is_not_work(scripted, body):
    runtime = scripted(engine=Slow(answers=lambda prompt: True), tools=[nap])
    runtime.engine.seconds = 0.15
    runtime.on_own_loop(_one_slot(runtime))
    runtime.run(program=[loop("xs", body)], inputs={"xs": [1, 2, 3, 4]}, id="job")
    last, whole = max((step(runtime, f"0:{n}") for n in range(4)), key=lambda item: item["waited"]), step(runtime, "0")
    assert last["waited"] >= 0.4 and 0.14 < last["seconds"] < last["waited"] and whole["seconds"] >= 0.59


async def _one_slot(runtime):
    (await runtime.resources.engine()).admission.slots = 1


def test_a_paused_run_lists_every_call_whole(scripted):
    @tool(approval=True)
    def mail(to: list[str]) -> int:
        return len(to)

    groups = [[f"user{g}.{n}@example.com" for n in range(250)] for g in range(16)]
    runtime = scripted(tools=[mail])
    paused = runtime.run(program=[loop("groups", call("mail", to=var("item")))], inputs={"groups": groups}, id="job")
    assert [waiting.arguments["to"] for waiting in paused.pending] == groups
    shown = text.tree(runtime.store.history("job"), False)
    assert all(f"mail({json.dumps({'to': group})})" in shown for group in groups)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": {"b c": 1, "d": 2}}, {"a": {"b c": 1.5, "e": 2}}, ['.a["b c"] 1>1.5', ".a.d 2>", ".a.e >2"]),
        ([1, 2, 3, 4], [1, 3, 4, 5], ["[1] 2>", "[3] >5"]),
        (list(range(9000)), [*range(10), -1, *range(11, 8999), -2], ["[10] 10>-1", "[8999] 8999>-2"]),
        (
            "A red cap. " + "So on. " * 3000 + "No end",
            "A blue cap. " + "So on. " * 3000 + "The end",
            [" red>blue", " No>The"],
        ),
        (1, True, [" 1>true"]),
        ([0] * 40, [1] * 40, [*(f"[{n}] 0>1" for n in range(30)), None]),
    ],
    ids=range(6),
)
def test_changes(old, new, expected):
    assert [found and f"{found.place} {'>'.join(found.parts)}" for found in changes.between(old, new)] == expected
