"""Tool calls that the model writes: several at once, on chosen items, and with arguments that it has seen."""

import threading

import pytest
from helpers import call, loop, ret, value, var

from treadle import tool
from treadle.testing import ScriptedEngine

GIVE_UP = {"op": "return", "error": "I cannot"}
HOSTS = [{"name": f"web-{n}", "id": 100 + n, "up": n % 2 == 0} for n in range(4)]


def together(first, *others):
    return first | {"and": [other["args"] for other in others]}


@tool(repeatable=True)
def hosts() -> list[dict]:
    return HOSTS


@pytest.fixture
def ticket():
    def ticket(title: str, host_id: int = 0, notify: list[str] | None = None) -> str:
        if title == "bad":
            raise OSError("refused")
        ticket.made.append((title, host_id))
        return f"T{len(ticket.made)}"

    ticket.made = []
    return ticket


def test_calls_without_effects_run_at_once_and_each_is_a_step(scripted):
    barrier = threading.Barrier(3, timeout=10)

    @tool(repeatable=True)
    def size(word: str) -> int:
        barrier.wait()
        return len(word)

    steps = [together(*(call("size", word=word) for word in ("a", "bb", "ccc"))), ret("[size, size2, size3]")]
    runtime = scripted(steps, tools=[size])
    result = runtime.run("Go")
    assert (result.answer, result.usage.instructions, runtime.replay(result.id).same) == ([1, 2, 3], 4, True)
    assert runtime.engine.prompts[1].endswith("}]}\n=> size = 1\n=> size2 = 2\n=> size3 = 3\n")


def test_calls_with_effects_stop_at_the_first_failure_and_the_model_is_told(scripted, ticket):
    runtime = scripted([together(*(call("ticket", title=t) for t in ("a", "bad", "c"))), GIVE_UP], tools=[ticket])
    assert (runtime.run("Go").status, ticket.made) == ("failed", [("a", 0)])
    assert runtime.engine.prompts[1].endswith("were not made: ticket\n")


def test_a_step_that_waits_for_approval_midway_makes_each_call_once(scripted, ticket):
    step = together(call("ticket", title="a"), call("ticket", title="b"))
    runtime = scripted([step, ret("[ticket, ticket2]")], tools=[tool(approval=True)(ticket)])
    paused = runtime.approve(runtime.run("Go").id)
    assert (paused.status, len(ticket.made)) == ("paused", 1)
    assert runtime.approve(paused.id).answer == ["T1", "T2"]


def test_one_step_cannot_make_the_same_call_twice(scripted, ticket):
    scripted([together(call("ticket", title="a"), call("ticket", title="a")), GIVE_UP], tools=[ticket]).run("Go")
    assert ticket.made == []


def test_a_loop_acts_on_fields_of_the_items_that_meet_its_condition_once(scripted, ticket):
    acting = loop("hosts", call("ticket", title=var("item.name"), host_id=var("item.id")), where="not item['up']")
    runtime = scripted([call("hosts"), acting, acting, value("Done")], tools=[hosts, ticket])
    result = runtime.run("Open a ticket for each failing host")
    assert (result.answer, sorted(ticket.made)) == ("Done", [("web-1", 101), ("web-3", 103)])
    assert runtime.replay(result.id).same


def test_the_model_can_pick_items_without_a_call(scripted, ticket):
    steps = [call("hosts"), {"op": "loop", "over": "hosts", "where": "item['up']"}, ret("chosen")]
    assert (scripted(steps, tools=[hosts, ticket]).run("Which are up?").answer, ticket.made) == (HOSTS[::2], [])


def test_the_model_is_told_that_a_loop_over_nothing_changed_nothing(scripted, ticket):
    acting = loop("hosts", call("ticket", title=var("item.name")), where="item['id'] < 0")
    runtime = scripted([call("hosts"), acting, GIVE_UP], tools=[hosts, ticket])
    runtime.run("Go")
    assert "nothing was changed" in runtime.engine.prompts[-1]


@pytest.mark.parametrize(("owner_id", "is_made"), [("kim@example.com", False), ("kim", True)])
def test_a_look_up_can_try_an_id_but_not_an_address(scripted, owner_id, is_made):
    @tool(repeatable=True)
    def tasks(owner_id: str) -> int:
        return 3

    runtime = scripted([call("tasks", owner_id=owner_id), GIVE_UP], tools=[tasks])
    runtime.run("What is on her list?")
    assert ("=> tasks = 3" in runtime.engine.prompts[-1]) == is_made


def test_a_loop_of_effects_on_fields_has_to_say_which_items_it_is_for(scripted, ticket):
    steps = [call("hosts"), loop("hosts", call("ticket", title=var("item.name")))]
    result = scripted(steps, tools=[hosts, ticket]).run("Go")
    assert (result.status, ticket.made) == ("failed", [])


def test_a_loop_whose_call_ignores_the_item_is_not_run(scripted, ticket):
    steps = [call("hosts"), loop("hosts", call("ticket", title="Down"), where="True"), GIVE_UP]
    assert (scripted(steps, tools=[hosts, ticket]).run("Go").status, ticket.made) == ("failed", [])


def test_a_program_can_pass_a_field_and_a_missing_one_is_named(scripted, ticket):
    runtime, program = scripted(tools=[ticket]), [call("ticket", title=var("host.name"))]
    assert runtime.run(program=program, inputs={"host": HOSTS[0]}).answer == "T1"
    assert "host has no field 'name'" in runtime.run(program=program, inputs={"host": {"id": 1}}).error


@pytest.mark.parametrize(
    ("arguments", "is_made"),
    [
        ({"host_id": 101}, True),
        ({"host_id": 7}, True),
        ({"notify": ["Ops@example.com"]}, True),
        ({"host_id": 10}, False),
        ({"notify": ["ops@example.com", "it@example.com"]}, False),
    ],
)
def test_an_id_or_address_for_an_effect_must_have_been_shown(scripted, ticket, arguments, is_made):
    steps = [call("hosts"), call("ticket", title="Any words", **arguments), GIVE_UP]
    runtime = scripted(steps, tools=[hosts, ticket])
    runtime.run("Report host 7 to ops@example.com.")
    assert (bool(ticket.made), "made up" in runtime.engine.prompts[-1]) == (is_made, not is_made)


@pytest.mark.parametrize("count", [100, 400])
def test_more_tools_than_the_context_holds_can_all_be_called(scripted, real_chat, count):
    def made(n):
        def function(order: str) -> int:
            return n

        function.__doc__ = f"Looks in depot {n}. " + "It holds many more words. " * 30 + "Parcels. " * (n == 77)
        return tool(repeatable=True, name=f"depot_{n}")(function)

    steps = [call("depot_77", order="a"), call("depot_3", order="a"), ret("depot_77 + depot_3")]
    runtime = scripted(steps, tools=list(map(made, range(count))), chat=real_chat)
    assert runtime.run("Where is my parcel?").answer == 80
    assert "depot_77(order: text)" in (first := runtime.engine.prompts[0]) and f"depot_{count - 1}" in first


def test_the_model_can_give_the_code_tester_a_base_only_from_a_variable(scripted):
    step = call("test_code", code="def f():\n    return g()", tests=["assert f() == 1"], base=var("module"))
    inputs, passed = {"module": "def g():\n    return 1"}, ret("test_code['passed']")
    assert scripted([step, passed], allow_code=True).run("Go", inputs=inputs).answer is True
    assert scripted([step, passed], allow_code=True).run("Go").answer is not True


def test_tools_that_the_model_finds_unfit_are_not_offered(scripted):
    def reboot_log(host: str) -> str:
        """When a host was last rebooted."""
        return "never"

    def run(step, fits):
        engine = ScriptedEngine([step, ret("reboot_log")], checks=lambda turn: fits if "reboot_log" in turn else None)
        result = (runtime := scripted(engine=engine, tools=[reboot_log])).run("Reboot web-2")
        assert runtime.replay(result.id).same or result.status == "failed"
        return result

    assert run(call("reboot_log", host="web-2"), True).answer == "never"
    assert "does not allow" in run(call("reboot_log", host="web-2"), False).error
    assert run(value("Use the console."), False).answer == "Use the console."
    for step, error in ((value("Rebooted."), "does not allow"), (GIVE_UP, "I cannot")):
        runtime = scripted(engine=ScriptedEngine([step], checks=lambda turn: False), tools=[reboot_log])
        assert error in runtime.run("Reboot web-2").error


@pytest.mark.parametrize(("last", "status"), [(1, "done"), (3, "failed")])
def test_a_leaf_writes_code_until_it_passes_and_code_that_fails_is_no_answer(scripted, real_chat, last, status):
    ending = ret("test_code['code']") if status == "done" else {"op": "return", "error": "The tests fail."}
    tries = [f"def f():\n    return {n}\n```\nThat is all." for n in (0, 2, last)]
    runtime = scripted([call("test_code", tests=var("tests")), ending], tries, chat=real_chat, allow_code=True)
    result = runtime.run("Write f.", inputs={"tests": ["assert f() == 1"]}, returns=str)
    assert (result.status, result.answer) == (status, "def f():\n    return 1" if last == 1 else None)
    assert "assert 0 == 1" in runtime.engine.prompts[2] and runtime.replay(result.id).same


def rooms(scripted, steps, *, changes=True, wants_change=False, marks=None):
    cancelled = []

    @tool(**marks or {})
    def cancel(room: str) -> str:
        cancelled.append(room)
        return "gone"

    def checks(turn):
        return changes if turn.startswith("Tool:") else wants_change if turn.startswith("Request:") else None

    return scripted(engine=ScriptedEngine(steps, checks=checks), tools=[cancel]), cancelled


@pytest.mark.parametrize("step", [call("cancel", room="Oak"), loop("booked", call("cancel", room=var("item")))])
def test_a_question_changes_nothing_and_is_still_answered(scripted, step):
    runtime, cancelled = rooms(scripted, [step, value("Oak is booked.")], marks={"approval": True})
    result = runtime.run("Which rooms are booked?", inputs={"booked": ["Oak", "Elm"]})
    assert (result.status, result.answer, cancelled) == ("done", "Oak is booked.", [])
    assert "cancel was not called" in runtime.engine.prompts[-1] and runtime.replay(result.id).same


def test_a_tool_that_a_question_may_not_use_is_no_longer_offered(scripted):
    runtime, cancelled = rooms(scripted, [call("cancel", room="Oak"), call("cancel", room="Elm")])
    assert "does not allow" in runtime.run("Is Oak or Elm booked?").error and not cancelled


@pytest.mark.parametrize("verdicts", [{"wants_change": True}, {"changes": False}, {"marks": {"repeatable": True}}])
def test_an_order_or_a_look_up_goes_ahead(scripted, verdicts):
    runtime, cancelled = rooms(scripted, [call("cancel", room="Oak"), ret("cancel")], **verdicts)
    assert (runtime.run("Oak").answer, cancelled) == ("gone", ["Oak"])


def test_a_programs_own_call_is_not_questioned(scripted):
    runtime, cancelled = rooms(scripted, [])
    assert (runtime.run(program=[call("cancel", room="Oak")]).answer, cancelled) == ("gone", ["Oak"])


def test_standing_instructions_can_ask_for_a_change(scripted):
    def cancel(room: str) -> str:
        return "gone"

    def checks(turn):
        return "Free" in turn if turn.startswith("Request:") else True

    engine = ScriptedEngine([call("cancel", room="Oak"), ret("cancel")], checks=checks)
    assert scripted(engine=engine, tools=[cancel]).run("Is Oak used?", system="Free any such room.").answer == "gone"


@pytest.mark.parametrize(("repeatable", "answer"), [(False, "Unknown."), (True, "gone")])
def test_a_routine_is_held_back_only_if_it_reaches_a_tool_with_effects(scripted, repeatable, answer):
    @tool(repeatable=repeatable)
    def cancel() -> str:
        return "gone"

    routines = [
        {"name": name, "description": "Frees the room.", "instructions": [call(inner)]}
        for name, inner in (("free", "release"), ("release", "cancel"))
    ]
    steps = [call("free"), ret("free") if repeatable else value("Unknown.")]
    engine = ScriptedEngine(steps, checks=lambda turn: not turn.startswith("Request:"))
    assert scripted(engine=engine, tools=[cancel], routines=routines).run("Is the room free?").answer == answer
