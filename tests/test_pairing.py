"""What a loop looks up is put beside its items, and a condition that fails is not dropped."""

import pytest
from helpers import call, loop, ret, var

from treadle import tool
from treadle.engine.interpreter import agent_loop

GIVE_UP = {"op": "return", "error": "I cannot"}
DAMP = {"Fern": 88, "Palm": 71, "Orchid": 83}
LOOK = loop("houses", call("humidity", house=var("item")))


@tool(repeatable=True)
def humidity(house: str) -> int:
    return DAMP[house]


@pytest.fixture
def vent():
    def vent(house: str) -> str:
        vent.made.append(house)
        return "opened"

    vent.made = []
    return vent


def test_items_are_picked_by_what_a_tool_gave_for_them(scripted, vent):
    act = loop("rows", call("vent", house=var("item.house")), where="item['humidity'] > 80")
    runtime = scripted([LOOK, act, ret("results")], tools=[humidity, vent])
    result = runtime.run("Air the damp ones.", inputs={"houses": list(DAMP)})
    assert (result.answer, sorted(vent.made)) == ([88, 71, 83], ["Fern", "Orchid"])
    assert '=> rows = [{"house": "Fern", "humidity": 88}' in runtime.engine.prompts[1]
    assert "rows2" not in runtime.engine.prompts[2] and runtime.replay(result.id).same


def test_items_that_were_picked_need_no_second_condition(scripted, vent):
    pick = {"op": "loop", "over": "rows", "where": "item['humidity'] < 80"}
    steps = [LOOK, pick, loop("chosen", call("vent", house=var("item.house"))), ret("len(chosen)")]
    assert scripted(steps, tools=[humidity, vent]).run("Go", inputs={"houses": list(DAMP)}).answer == 1
    assert vent.made == ["Palm"]


def test_an_object_keeps_its_own_fields(scripted):
    houses = [{"name": name, "humidity": "?"} for name in DAMP]
    steps = [loop("houses", call("humidity", house=var("item.name"))), ret("rows[1]")]
    result = scripted(steps, tools=[humidity]).run("Go", inputs={"houses": houses})
    assert result.answer == {"name": "Palm", "humidity": "?", "humidity_": 71}


def test_the_rows_never_take_the_room_of_the_return(scripted):
    runtime = scripted([LOOK, ret("max(results)")], tools=[humidity], limits={"instructions": 3})
    assert runtime.run("Go", inputs={"houses": list(DAMP)}).answer == 88


def test_a_run_that_was_stored_without_the_rows_replays(scripted, monkeypatch):
    runtime = scripted([LOOK, ret("max(results)")], tools=[humidity])
    with monkeypatch.context() as earlier:
        earlier.setattr(agent_loop, "pairing", lambda *_: [])
        result = runtime.run("Go", inputs={"houses": list(DAMP)})
    assert runtime.replay(result.id).same


@pytest.mark.parametrize(
    ("again", "made"),
    [
        (loop("houses", call("vent", house=var("item"))), []),
        (loop("houses", call("vent", house=var("item")), where="item == 'Fern'"), ["Fern"]),
    ],
)
def test_after_its_condition_failed_a_loop_of_effects_needs_another(scripted, vent, again, made):
    faulty = loop("houses", call("vent", house=var("item")), where="item['humidity'] > 80")
    scripted([faulty, again, GIVE_UP], tools=[vent]).run("Air the damp ones.", inputs={"houses": list(DAMP)})
    assert vent.made == made


def test_a_condition_that_was_repeated_in_vain_is_not_offered_until_a_step_works(scripted):
    faulty = loop("houses", call("humidity", house=var("item")), where="item['humidity'] > 80")
    other = faulty | {"where": "item['damp'] > 80"}
    for third, status in ((other, "failed"), (LOOK, "done")):
        runtime = scripted([faulty, faulty, third, ret("len(houses)")], tools=[humidity])
        assert runtime.run("Go", inputs={"houses": list(DAMP)}).status == status


@pytest.mark.parametrize(("houses", "told"), [(["Fern"], "no fields"), ([{"name": "Fern"}], "only the fields name")])
def test_a_failed_condition_is_answered_with_what_the_items_have(scripted, houses, told):
    runtime = scripted([{"op": "loop", "over": "houses", "where": "item['damp'] > 80"}, GIVE_UP], tools=[humidity])
    runtime.run("Go", inputs={"houses": houses})
    assert f"Each item of houses has {told}." in runtime.engine.prompts[1]
    assert "item['damp']" not in runtime.engine.prompts[1]
