"""Answers in words, material that is read whole, and standing instructions."""

from dataclasses import replace

import pytest
from helpers import call, leaf, loop, read, ret, value

from treadle import UsageError, tool
from treadle.testing import ScriptedEngine, last_turn

REPLY = {"op": "reply"}
REPORT = "".join(f"Section {n} is about pump {n * 7}.\n\n" for n in range(150)) + "We recommend new seals."
LETTER = "Dear Sir,\n\n" + "\n".join(f'Point {n}: "sorry" \\ 抱歉 <b>' for n in range(200))


@tool(repeatable=True)
def disk(host: str) -> int:
    return len(host)


@pytest.mark.parametrize("drops", [True, False])
def test_a_long_reply_is_written_once_from_the_whole_task(scripted, drops):
    task, engine = (
        "Draft a reply. " + "Apologise and explain the strike. " * 20,
        ScriptedEngine([REPLY], lambda _: LETTER),
    )
    engine.profile = replace(engine.profile, drops=drops)
    runtime = scripted(engine=engine)
    result = runtime.run(task)
    assert (result.status, result.answer, result.usage.discarded_outputs) == ("done", LETTER, 0)
    assert [last_turn(prompt) for prompt in engine.prompts[1:]] == [task]
    assert runtime.replay(result.id).same


@pytest.mark.parametrize(("text", "cause"), [("again " * 2000, "circles"), (LETTER, "did not fit"), (" ", "empty")])
def test_a_reply_that_is_not_whole_is_never_the_answer(scripted, text, cause):
    result = scripted(answers=lambda _: text, context=2048).run(program=[leaf("Write", prose=True)])
    assert (result.status, result.answer) == ("failed", None) and cause in result.error


@pytest.mark.parametrize("steps", [[REPLY], [read("report", find="pump"), REPLY]])
def test_a_text_that_fits_is_read_whole_and_once_even_after_a_search(scripted, steps):
    runtime = scripted(steps, ["Fit new seals."])
    result = runtime.run("Summarise it", inputs={"report": REPORT})
    assert (result.answer, result.sources[0].input) == ("Fit new seals.", "report")
    assert REPORT in runtime.engine.prompts[-1] and "".join(runtime.engine.prompts).count("new seals") == 1


def test_a_reply_about_a_text_that_does_not_fit_goes_through_all_of_it(scripted):
    def answer(prompt):
        return "seals" if "seals" in last_turn(prompt) else "pumps"

    runtime = scripted([REPLY], answer, context=2048)
    assert runtime.run("Summarise it", inputs={"report": REPORT}).answer == "seals"
    assert all(any(f"Section {n} " in prompt for prompt in runtime.engine.prompts) for n in range(150))


def test_a_reply_can_be_not_found_or_typed(scripted):
    result = scripted([REPLY], [None]).run("Who wrote it?", inputs={"report": REPORT})
    assert (result.status, result.answer, result.not_found) == ("done", None, True)
    assert scripted([REPLY], [150]).run("How many sections?", inputs={"report": REPORT}, returns=int).answer == 150


def test_a_reply_sees_what_each_result_is_also_when_exported(scripted):
    steps = [call("disk", host="db-1"), call("disk", host="web-22"), REPLY]
    result = (first := scripted(steps, ["Both are fine."], tools=[disk])).run("How full are db-1 and web-22?")
    (again := scripted(answers=["Still fine."], tools=[disk])).run(program=result.export())
    assert '{"host": "web-22"}}: 6' in first.engine.prompts[-1] and again.engine.prompts == first.engine.prompts[-1:]


def test_no_reply_is_offered_about_a_large_table_before_a_query_or_after_a_failure(scripted):
    refusal = 'does not allow the script\'s {"op": "reply"}'
    assert refusal in scripted([REPLY]).run("Total?", inputs={"rows": [{"n": n} for n in range(99)]}).error
    assert refusal in scripted([{"op": "write", "expr": "1 / 0"}, REPLY]).run("Total?").error


@pytest.mark.parametrize("query", ["SELECT town FROM tour", "SELECT city FROM tour WHERE city = 'rome'"])
@pytest.mark.parametrize(("copies", "answer"), [(15, "Oslo"), (50, None)])
def test_a_small_table_is_shown_once_a_query_was_in_vain(scripted, query, copies, answer):
    steps = [{"op": "read", "sql": query, "final": True}, {"op": "return", "why": "It is next.", "value": "Oslo"}]
    runtime = scripted(steps)
    result = runtime.run("After Rome?", inputs={"tour": [{"city": "Rome"}, {"city": "Oslo"}] * copies})
    assert ["city\nRome\nOslo\n" in prompt for prompt in runtime.engine.prompts] == [False, bool(answer)]
    assert result.answer == answer or "rome" in query


@pytest.mark.parametrize("before", [[], [read("report", find="pump")]])
def test_an_answer_about_a_text_that_the_model_has_not_seen_comes_from_reading_it(scripted, before):
    steps = [*before, ret("'a guess'"), {"op": "return", "value_from": "reading"}]
    assert scripted(steps, ["Seals"]).run("What is advised?", inputs={"report": REPORT}).answer == "Seals"
    assert scripted([*before, value("A guess")], ["Seals"]).run("What?", inputs={"report": REPORT}).answer == "Seals"


def test_a_sub_task_that_writes_text_is_told_the_whole_task(scripted):
    runtime = scripted([leaf("Compose a letter"), ret("answer")], ["Dear all"])
    runtime.run("Write to them, and offer wheels within 5 days")
    assert "offer wheels within 5 days" in runtime.engine.prompts[1]


@pytest.mark.parametrize("ending", [{"error": "No tool reboots."}, {"value": "No tool reboots.", "done": False}])
def test_the_model_can_decline_at_once(scripted, ending):
    result = scripted([{"op": "return", **ending}], tools=[disk]).run("Reboot web-2")
    assert (result.status, result.error, result.effects) == ("failed", "No tool reboots.", [])


def test_standing_instructions_reach_every_prompt(scripted):
    runtime = scripted([leaf("Is it late?", returns="boolean"), REPLY, value(1)], [True, "Ja"], system="Use German.")
    assert runtime.run("Go", system="Be brief.").answer == "Ja"
    assert ["Use German.\n\nBe brief." in prompt for prompt in runtime.engine.prompts] == [True] * 4
    runtime.run("Go")
    assert "Use German." in runtime.engine.prompts[-1] and "Be brief." not in runtime.engine.prompts[-1]
    runtime.reason("Why?", system="Be brief.")
    assert "Use German.\n\nBe brief." in runtime.engine.prompts[-1]


def test_prose_is_only_for_text(scripted):
    with pytest.raises(UsageError, match="`prose` or `code` returns text"):
        scripted().run(program=[leaf("Count", returns="integer", prose=True)])


@pytest.mark.parametrize(("size", "returns", "may_loop"), [(30, "text", False), (3000, "text", True), (30, int, True)])
def test_short_documents_are_read_together_for_an_answer_in_words(scripted, size, returns, may_loop):
    inputs = {"papers": [{"title": title, "text": "Some words. " * size} for title in "AB"]}
    steps = [loop("papers", leaf("Is it old?", returns="boolean")), ret("1" if returns is int else "'A'")]
    result = scripted(steps, lambda prompt: True, context=65536).run("Which is older?", inputs=inputs, returns=returns)
    assert bool(result.loops) == may_loop


@pytest.mark.parametrize(
    ("written", "yes_to", "answer"),
    [
        ([None, "Seals."], "what is needed", "Seals."),
        ([None, "Seals."], "exactly this", "Seals."),
        ([None], "nothing at all", None),
        (["Seals."], "exactly this", "Seals."),
        (["Seals."], "nothing at all", None),
    ],
)
def test_a_reply_is_not_found_only_if_both_checks_say_so(scripted, written, yes_to, answer):
    engine = ScriptedEngine([REPLY], written, checks=lambda turn: yes_to in turn)
    runtime = scripted(engine=engine)
    result = runtime.run("What should be renewed?", inputs={"report": REPORT})
    assert (result.answer, result.not_found, runtime.replay(result.id).same) == (answer, answer is None, True)
    assert ("reply only" in engine.prompts[-1]) == (len(written) == 1)
