"""No effect happens twice, unasked or unreported."""

import asyncio
import functools
import json
import threading
import time
from types import SimpleNamespace

import pytest
from helpers import call, loop, ret, treadle, var, write

from treadle import UsageError, tool


def refunding():
    @tool(approval=True)
    def refund(account: str, euros: int) -> str:
        return f"{euros} from {account}"

    return refund


def decorated(refund):
    @functools.wraps(refund)
    def logged(*args, **kwargs):
        return refund(*args, **kwargs)

    return functools.partial(logged, "A")


def through_an_object(refund):
    class Desk:
        def __init__(self):
            self.pay = refund

        def __call__(self, euros: int):
            return self.pay("A", euros)

    return Desk()


def marked_call(_):
    class Desk:
        @tool(approval=True)
        def __call__(self, euros: int):
            return f"{euros} from A"

    return Desk()


def marked_method(_):
    class Desk:
        def pay(self, euros: int):
            return f"{euros} from A"

    return tool(approval=True)(Desk().pay)


def through_a_module(refund):
    shop = SimpleNamespace(refund=refund)
    return lambda euros: shop.refund("A", euros)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda refund: functools.partial(refund, "A"),
        lambda refund: functools.partial(refund, account="A"),
        lambda refund: functools.update_wrapper(functools.partial(refund, "A"), refund),
        lambda refund: functools.partial(tool(repeatable=False)(functools.partial(refund, account="A"))),
        lambda refund: functools.partial(tool(name="other", approval=False)(refund), account="A"),
        lambda refund: lambda euros: refund("A", euros),
        decorated,
        through_an_object,
        through_a_module,
        marked_call,
        marked_method,
    ],
)
def test_approval_and_bound_arguments_survive_a_wrapper(scripted, wrap):
    runtime = scripted(tools=[tool(name="pay")(wrap(refunding()))])
    with pytest.raises(UsageError, match="no parameter account"):
        runtime.run(program=[call("pay", account="B", euros=5)])
    assert runtime.run(program=[call("pay", euros=5)], id="job").status == "paused"
    assert runtime.approve("job").answer == "5 from A"


def test_repeatable_survives_a_wrapper(scripted):
    tries = []

    @tool(name="renamed")
    @tool(repeatable=True)
    def flaky(n: int) -> int:
        tries.append(n)
        return n // (len(tries) - 1)

    assert scripted(tools=[functools.partial(flaky, 4)]).run(program=[call("renamed")]).answer == 4


def paying(paid, declined=3):
    def pay(n: int) -> int:
        if n == declined:
            raise ValueError("declined")
        paid.append(n)
        return n

    return pay


PAY = call("pay", n=var("item"))


def test_after_an_item_fails_no_other_starts_a_call_and_the_result_lists_those_made(scripted):
    paid = []
    runtime = scripted(tools=[paying(paid)])
    result = runtime.run(program=[loop("xs", PAY)], inputs={"xs": list(range(600))}, id="job")
    assert paid == [0, 1, 2] and result.error.endswith("declined")
    listed = [(effect.step, effect.arguments["n"], effect.outcome) for effect in result.effects]
    assert listed == [*((f"0:{n}/0", n, "done") for n in range(3)), ("0:3/0", 3, "failed")]
    assert runtime.store.result("job").effects == result.effects and runtime.replay("job").same
    mended = scripted(tools=[paying(paid, None)])
    assert [waiting.step for waiting in mended.resume("job").pending] == ["0:3/0"]
    finished = mended.approve("job")
    assert (finished.status, finished.effects, sorted(paid)) == ("done", [], list(range(600)))


def test_a_failure_in_an_inner_loop_stops_the_outer_ones_calls(scripted):
    paid = []
    program = [loop("groups", [write("item", "group"), loop("group", PAY)])]
    result = scripted(tools=[paying(paid)]).run(program=program, inputs={"groups": [[1, 3, 4], [5, 6], [7, 8]]})
    assert paid == [1] and result.error.endswith("declined")


def test_the_command_lists_the_calls_of_a_run_that_failed(tmp_path):
    (tools := tmp_path / "tools.py").write_text("def pay(n: int) -> int: return n\n")
    (program := tmp_path / "program.json").write_text(json.dumps([call("pay", n=4), ret("1 / 0")]))
    assert 'called at step 0: pay({"n": 4}): done' in treadle("run", "--program", program, "--tools", tools).stderr


def test_a_call_whose_result_is_unusable_is_not_made_again(scripted):
    sent = []

    def send() -> object:
        sent.append(1)
        return object()

    result = scripted([call("send"), call("send"), {"op": "return", "error": "no"}], tools=[send]).run("Go")
    assert (sent, [effect.outcome for effect in result.effects]) == ([1], ["unknown"])


def test_a_tool_takes_turns_across_rows_unless_it_is_concurrent(scripted):
    active, most, barrier = [], [], threading.Barrier(8, timeout=10)

    def alone(n: int) -> None:
        active.append(n)
        time.sleep(0.005)
        most.append(len(active))
        active.remove(n)

    @tool(concurrent=True)
    def together(n: int) -> None:
        barrier.wait()
        raise OSError("once")

    program = [call("alone", n=var("n")), call("together", n=var("n"))]
    results = scripted(tools=[alone, together]).batch([{"n": n} for n in range(8)], program=program)
    assert most == [1] * 8 and all(result.error.endswith("once") and len(result.effects) == 2 for result in results)


async def test_a_cancelled_runs_call_keeps_its_turn_until_it_ends(scripted):
    log, begun = [], threading.Event()

    def slow(n: int) -> None:
        log.append(f"begin {n}")
        begun.set()
        time.sleep(0.3)
        log.append(f"end {n}")

    runtime = scripted(tools=[slow])
    first = asyncio.create_task(runtime.arun(program=[call("slow", n=1)]))
    await asyncio.to_thread(begun.wait)
    first.cancel()
    assert (await runtime.arun(program=[call("slow", n=2)])).status == "done"
    assert log == ["begin 1", "end 1", "begin 2", "end 2"]


def test_a_call_that_timed_out_keeps_other_runs_out(scripted):
    release = threading.Event()
    runtime = scripted(tools=[tool(name="hang")(lambda: release.wait(30))], limits={"tool_seconds": 0.1})
    first, second = (runtime.run(program=[call("hang")]) for _ in range(2))
    release.set()
    assert [effect.outcome for effect in first.effects] == ["unknown"]
    assert "still busy" in second.error and second.effects == []


ORDER = {"program": [call("charge", "receipt", euros=var("euros")), call("mail", to=var("to"), receipt=var("receipt"))]}


@pytest.fixture
def shop(scripted):
    log = []

    def charge(euros: int) -> str:
        log.append(euros)
        return f"receipt {len(log)}"

    def mail(to: str, receipt: str) -> str:
        if "@" not in to:
            raise ValueError("bad address")
        return f"{receipt} to {to}"

    runtime = scripted(tools=[charge, mail])
    runtime.log = log
    return runtime


def last(out):
    return json.loads(out.read_text().splitlines()[-1])


@pytest.mark.parametrize("forgotten", [False, True], ids=["stored", "deleted from the store"])
def test_a_mended_row_takes_over_the_effects_that_it_has_had(shop, tmp_path, forgotten):
    out = tmp_path / "out.jsonl"
    for address in ("a.example", "a example", "a@example.org"):
        shop.batch([{"euros": 5, "to": address}], out, **ORDER, retry_failed=True)
        if forgotten:
            shop.store.delete(last(out)["run"])
    assert (shop.log, last(out)["answer"]) == ([5], "receipt 1 to a@example.org")


@pytest.mark.parametrize(
    ("decision", "charged", "receipt"), [({}, [5, 6], "receipt 2"), ({"result": "receipt 1"}, [5], "receipt 1")]
)
def test_a_mended_row_asks_before_it_repeats_an_effect_in_another_form(shop, tmp_path, decision, charged, receipt):
    out, mended = tmp_path / "out.jsonl", [{"euros": 6, "to": "a@example.org"}]
    shop.batch([{"euros": 5, "to": "a"}], out, **ORDER)
    assert shop.batch(mended, out, **ORDER, retry_failed=True).statuses == {"paused": 1}
    assert (shop.log, last(out)["pending"][0]["reason"], last(out)["effects"][0]["arguments"]) == (
        [5],
        "repeat",
        {"euros": 5},
    )
    assert shop.approve(last(out)["run"], **decision).status == "done"
    assert shop.batch(mended, out, **ORDER, retry_failed=True).ok
    assert (shop.log, last(out)["answer"]) == (charged, f"{receipt} to a@example.org")


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_without_a_store_a_row_that_had_an_effect_is_not_run_again(shop, tmp_path, name):
    shop.batch(
        [{"euros": 5, "to": "a"}, {"euros": "six", "to": "b@example.org"}], tmp_path / name, **ORDER, store=False
    )
    for _ in range(2):
        mended = [{"euros": 5, "to": "a@example.org"}, {"euros": 6, "to": "b@example.org"}]
        assert shop.batch(mended, tmp_path / name, **ORDER, store=False, retry_failed=True).statuses["done"] == 1
    assert shop.log == [5, 6] and "it has called charge" in (tmp_path / name).read_text()


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_without_a_store_only_the_output_holds_the_rows(scripted, tmp_path, name):
    rows, out, runtime = (
        [{"text": f"=secret,\n{n}", "gold": f"=SECRET,\n{n}"} for n in range(300)],
        tmp_path / name,
        scripted(),
    )
    job = {"program": [ret("text.upper()")], "expected": "gold", "store": False}
    for first, earlier in ((200, 0), (None, 200), (None, 300)):
        summary = runtime.batch(rows, out, **job, first=first)
        assert (summary.earlier, summary.accuracy) == (earlier, 1)
        assert [path.name for path in tmp_path.iterdir() if b"secret" in path.read_bytes().lower()] == [name]
    out.write_bytes(edited := out.read_bytes().replace(b"SECRET", b"PUBLIC", 2))
    with pytest.raises(UsageError, match="has been changed"):
        runtime.batch(rows, out, **job)
    assert out.read_bytes() == edited


@pytest.mark.parametrize("row", [{"id": 1, "task": "Mail the boss"}, {"program": "Arts"}, {"task": "x", "inputs": {}}])
def test_a_data_row_never_replaces_the_jobs_task(scripted, row):
    runtime = scripted(answers=[True])
    assert runtime.batch([row], task="Is it urgent?", returns=bool)[0].answer is True
    assert "Is it urgent?" in runtime.engine.prompts[0]


def test_rows_are_requests_if_that_is_asked_for(scripted):
    rows = [{"program": {"instructions": [ret("n * 2")]}, "inputs": {"n": 4}}, {"inputs": {"n": 4}}]
    assert [result.answer for result in scripted().batch(rows, program=[ret("n")], requests=True)] == [8, 4]
    assert scripted().batch(rows[1:], program=[ret("n")])[0].answer == 4


def test_a_job_notices_a_changed_routine(scripted, tmp_path):
    def part(expr, first):
        routine = {"name": "work", "parameters": {"n": "integer"}, "instructions": [ret(expr)]}
        rows = [{"n": n} for n in range(3)]
        return scripted(routines=[routine]).batch(
            rows, tmp_path / "out.csv", program=[call("work", n=var("n"))], first=first
        )

    part("n", 1)
    assert part("n", 2).earlier == 1
    with pytest.raises(UsageError, match="the routine work is not as it was"):
        part("n + 1", 3)
