"""Resuming, approving, forking and replaying, through the Python API."""

import json
from collections import Counter

import nested_job
import pytest
from helpers import call, check, leaf, loop, read, ret, var, write
from lib.shared.random_engine import RandomEngine

from treadle import Runtime, UsageError, tool
from treadle.grammars.errors import BackendError

GIVE_UP = {"op": "return", "error": "cannot"}


def nested(scripted, log, answer=nested_job.answer, **options):
    return scripted(nested_job.steps, answer, tools=nested_job.tools(log.append), **options)


def run_nested(runtime, **options):
    return runtime.run(nested_job.TASK, inputs={"shelves": nested_job.SHELVES}, id="job", **options)


def test_an_engine_crash_in_a_nested_loop(scripted):
    log, asked = [], []

    def dying(prompt):
        asked.append(prompt)
        if len(asked) == 9:
            raise BackendError("the engine died")
        return nested_job.answer(prompt)

    runtime = nested(scripted, log, dying)
    assert run_nested(runtime).error == "the engine died"
    result = runtime.resume("job")
    assert (result.status, result.answer, result.changes) == ("done", [2, 2, 3, 4], [])
    assert len(asked) == 18 + 1 and max(Counter(log).values()) == 1
    assert result.usage.instructions == 5 and len(result.loops) == 5
    assert runtime.replay("job").same
    assert result.export() == runtime.store.export("job") == runtime.resume("job").export()


@pytest.mark.parametrize(
    "limit",
    [{"items": 12}, {"tool_calls": 4}, {"tokens": 9000}, {"depth": 1}, {"value_bytes": 50}, {"seconds": 1e-9}],
    ids=str,
)
def test_a_spent_limit_that_was_raised(scripted, limit):
    def steps(prompt):
        if "=> error" in prompt.rpartition("assistant\n")[2]:
            return GIVE_UP
        return nested_job.steps(prompt)

    log, [name] = [], limit
    runtime = scripted(steps, nested_job.answer, tools=nested_job.tools(log.append))
    assert run_nested(runtime, limits=limit).status in ("limit", "failed")
    result = runtime.resume("job", limits={name: 100 if name == "depth" else 10**6})
    assert (result.status, result.answer) == ("done", [2, 2, 3, 4])
    assert result.changes[0].startswith(f"the limit {name} was") and max(Counter(log).values()) == 1
    assert runtime.replay("job").same


def test_giving_up_at_the_last_instruction_is_undone(scripted):
    runtime = scripted([write("2"), GIVE_UP, write("value * 3"), ret("value2")])
    assert runtime.run("Go", id="job", limits={"instructions": 2}).status == "limit"
    result = runtime.resume("job", limits={"instructions": 9})
    assert (result.answer, result.usage.instructions, len(runtime.engine.prompts)) == (6, 3, 4)


def test_a_limit_stays_spent_until_it_is_raised(scripted):
    runtime = scripted()
    runtime.run(program=[loop("xs", write("item")), ret("1")], inputs={"xs": [1, 2]}, id="job", limits={"items": 1})
    assert "`items` limit of 1" in runtime.resume("job").error


def test_a_failure_that_the_run_got_over_is_not_reopened(scripted):
    calls = []

    @tool(repeatable=True)
    def flaky(n: int) -> int:
        calls.append(n)
        raise KeyError(n)

    runtime = scripted([loop("xs", call("flaky", n=var("item"))), write("5")], tools=[flaky])
    assert "run out of steps" in runtime.run("Go", inputs={"xs": [1, 2]}, id="job", limits={"retries": 1}).error
    made = len(calls)
    assert scripted([ret("value")], tools=[flaky]).resume("job", limits={"retries": 50}).answer == 5
    assert len(calls) == made


def test_a_failed_run_tries_its_tool_again_and_asks_first_if_that_is_not_safe(scripted):
    log, up = [], []

    @tool(repeatable=True)
    def look(n: int) -> int:
        if not up:
            raise OSError("down")
        return n

    def send(n: int) -> int:
        log.append(n)
        if len(log) == 2:
            raise OSError("lost")
        return n

    runtime = scripted(tools=[look, send])
    assert "down" in runtime.run(program=[call("send", n=1), call("look", n=2), call("send", n=3)], id="job").error
    up.append(True)
    assert "lost" in runtime.resume("job").error
    [waiting] = runtime.resume("job").pending
    assert (waiting.step, waiting.arguments, waiting.reason, log) == ("2", {"n": 3}, "interrupted", [1, 3])
    assert (runtime.approve("job").answer, log) == (3, [1, 3, 3])


def test_an_effect_of_an_undone_step_is_not_repeated(scripted):
    sent, up = [], []

    def send(n: int) -> int:
        sent.append(n)
        return n

    @tool(repeatable=True)
    def look(n: int) -> int:
        return [1][0 if up else n]

    both = {"name": "both", "instructions": [call("send", n=7), call("look", n=5)]}
    runtime = scripted(
        [call("look", n=1), call("both"), GIVE_UP, call("both"), ret("both")], tools=[send, look], routines=[both]
    )
    assert runtime.run("Go", id="job").status == "failed"
    up.append(True)
    assert (runtime.resume("job").answer, sent) == (1, [7])


def paying(scripted, paid, steps=()):
    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return scripted(steps, tools=[pay])


def test_approval_of_each_call_in_a_loop(scripted):
    paid = []
    runtime = paying(scripted, paid)
    result = runtime.run(program=[loop("xs", call("pay", amount=var("item")))], inputs={"xs": [5, 6, 7]}, id="job")
    assert (result.status, paid) == ("paused", [])
    assert [(p.step, p.arguments) for p in result.pending] == [(f"0:{n}/0", {"amount": 5 + n}) for n in range(3)]
    assert runtime.resume("job").status == "paused" and not paid
    assert len(runtime.approve("job", at="0:1/0").pending) == 2 and paid == [6]
    assert runtime.approve("job").answer == ["paid"] * 3 and paid == [6, 5, 7]
    with pytest.raises(UsageError, match="no call waiting"):
        runtime.approve("job")
    assert runtime.fork("job", "0:2/0").status == "paused" and paid == [6, 5, 7]
    with pytest.raises(UsageError, match="only a stored run"):
        runtime.run(program=[ret("1")], store=False)


def test_a_refusal_goes_back_to_the_model(scripted):
    paid = []
    runtime = paying(scripted, paid, [call("pay", amount=9), call("pay", amount=9), GIVE_UP])
    runtime.run("Pay", id="job")
    result = runtime.approve("job", refuse="too much")
    assert (result.status, paid) == ("failed", [])
    assert "the call of pay was refused: too much" in runtime.engine.prompts[-1]
    assert runtime.replay("job").same


def test_fork_changes_a_variable_and_leaves_the_original(scripted):
    runtime = scripted([write("n + 1"), ret("value * 10"), ret("value * 100")])
    runtime.run("Go", inputs={"n": 1}, id="job")
    assert runtime.fork("job", 1, set={"value": 7}, id="other").answer == 700
    last = runtime.engine.prompts[-1].rpartition("user\n")[2]
    assert "value = 7" in last and "=> 2" not in last
    assert runtime.store.result("job").answer == 20
    runtime.store.delete("job")
    assert runtime.replay("other").same
    for step, changes, problem in (("9", {}, "no step 9"), ("0", {"value": 1}, "no variable value at step 0")):
        with pytest.raises(UsageError, match=problem):
            runtime.fork("other", step, set=changes)


def test_fork_within_an_item_keeps_the_other_items(scripted):
    log = []
    runtime = nested(scripted, log)
    run_nested(runtime)
    log.clear()
    result = runtime.fork("job", "0:1/0/1", set={"boxes": ["box 1"]})
    assert (result.answer, log) == ([2, 1, 3, 4], ["boxes south", "note south", "note counted"])


def test_replay_finds_the_first_difference_and_resume_stops_at_it(scripted, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (notes / "a.txt").write_text("one")
    program = [write("1", "n"), read("notes", file="a.txt", into="text"), leaf("What?", ["text"])]
    scripted(read=notes).run(program=program, id="job")
    assert scripted(read=notes).replay("job").same
    edited = scripted(read=notes).replay("job", program=[write("2", "n"), *program[1:]])
    assert edited.step == "0" and """instruction['expr'] was "1" and is now "2\"""" in edited.difference
    (notes / "a.txt").write_text("two")
    runtime = scripted(answers=["x"], read=notes)
    assert (
        runtime.replay("job").difference
        == """step 1 differs from its record: changed['text'] was "one" and is now "two\""""
    )
    assert "step 1 differs" in runtime.resume("job").error and not runtime.engine.prompts
    assert runtime.fork("job", 1).answer == "x"


def test_resume_wants_the_same_tools_and_says_what_changed(scripted):
    def price(n: int) -> int:
        return n

    scripted(tools=[price]).run(program=[call("price", "p", n=1), leaf("Why?")], id="job")
    with pytest.raises(UsageError, match="had price"):
        scripted().resume("job")

    def price(n: int) -> int:
        return 2 * n

    assert scripted(answers=["so"], tools=[price]).resume("job").changes == ["the tool price has changed"]


def test_chunks_of_another_size_are_not_mixed_with_the_recorded_ones(scripted):
    program = [loop("text", write("len(item)")), leaf("Why?")]
    scripted(context=1024).run(program=program, inputs={"text": "A sentence. " * 400}, id="job")
    assert "step 0 differs from its record: items" in scripted(context=4096).resume("job").error


def test_restarts_and_their_retries_keep_apart(scripted):
    runtime = scripted(answers=[1, 2])
    program = [
        leaf("Pick", returns="integer", into="n"),
        check("n == 2", restart=0),
        leaf("And?", into="more"),
        ret("[n, more]"),
    ]
    assert runtime.run(program=program, id="job").status == "failed"
    assert scripted(answers=["so"]).resume("job").answer == [2, "so"]


@pytest.mark.parametrize("seed", range(12))
def test_random_runs_have_distinct_paths_and_replay_as_they_ran(seed):
    inputs = {"rows": [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}], "text": "Some words. " * 40}
    limits = {"instructions": 8, "item_instructions": 4, "items": 30, "retries": 6}
    with Runtime(engine=RandomEngine(seed, 0.5), tools=nested_job.tools(lambda line: None), limits=limits) as runtime:
        result = runtime.run("Go", inputs=inputs, id="job")
        places = Counter((type(event), event.path) for _, _, event in runtime.store.history("job").everything)
        assert max(places.values()) == 1
        assert runtime.replay("job").difference is None
        assert json.loads(runtime.store.result("job").model_dump_json()) == json.loads(result.model_dump_json())


async def test_the_async_forms(scripted):
    @tool(approval=True)
    async def pay(amount: int) -> int:
        return amount + 1

    edit = {"hypothesis": "So.", "conclusion": "extend", "text": "Yes.", "is_finished": True, "finished_reason": "So."}
    runtime = scripted([edit], tools=[pay])
    await runtime.arun(program=[call("pay", "paid", amount=1), ret("paid")], id="job")
    assert (await runtime.aapprove("job")).answer == 2 and (await runtime.areplay("job")).same
    assert (await runtime.afork("job", 1, set={"paid": 7})).answer == 7
    assert (await runtime.areason("Is it so?")).answer == "Yes."
