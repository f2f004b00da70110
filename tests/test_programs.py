"""Written programs: each instruction's meaning, errors that stay local, and the limits."""

import itertools

import pytest
from helpers import call, check, leaf, loop, ret, value, var, write

from treadle import Runtime, UsageError, tool
from treadle.engine import events
from treadle.testing import last_turn

FACTORIAL = {
    "name": "factorial",
    "parameters": {"n": "integer"},
    "returns": "integer",
    "instructions": [
        write("[n - 1] if n > 1 else []", "smaller"),
        loop("smaller", call("factorial", n=var("item")), "below"),
        ret("n * (below[0] if below else 1)"),
    ],
}


def test_a_program_that_never_asks_the_model_never_starts_it():
    with Runtime("/no/such/model") as runtime:
        result = runtime.run(program=[write("a * 2", "b"), ret("{'b': b}")], inputs={"a": 21}, id="first")
    assert (result.id, result.status, result.answer, result.error) == ("first", "done", {"b": 42}, None)
    assert (result.usage.instructions, result.usage.model_requests) == (2, 0)


def test_a_guard_skips_its_item_and_results_stay_aligned(scripted):
    result = scripted().run(
        program=[loop("xs", [check("item > 0", "not positive"), write("item * 2")])], inputs={"xs": [1, -2, 3]}
    )
    assert result.answer == [2, None, 6]
    assert [(s.loop, s.item, s.reason) for s in result.skipped] == [("0", 1, "not positive")]


def test_a_failed_item_fails_the_loop(scripted):
    result = scripted().run(program=[loop("xs", write("1 / item"), "ys"), ret("len(ys)")], inputs={"xs": [1, 0, 2]})
    assert (result.status, result.answer) == ("failed", None)
    assert "item 1 of xs: ZeroDivisionError" in result.error


def test_a_guard_whose_expression_fails_is_an_error_not_a_skip(scripted):
    assert scripted().run(program=[loop("xs", check("item['a']"))], inputs={"xs": [1]}).status == "failed"


def test_loops_over_objects_and_fields(scripted):
    runtime = scripted()
    assert runtime.run(program=[loop("d", write("item['key'] * item['value']"))], inputs={"d": {"a": 2}}).answer == [
        "aa"
    ]
    rows = [{"n": 1}, {"m": 2}]
    assert runtime.run(program=[loop("r", write("item + 1"), field="n")], inputs={"r": rows[:1]}).answer == [2]
    assert (
        "item 1 of r has no field 'n'"
        in runtime.run(program=[loop("r", write("item"), field="n")], inputs={"r": rows}).error
    )


def test_a_routine_calls_itself(scripted):
    assert scripted(routines=[FACTORIAL]).run(program=[call("factorial", n=6)]).answer == 720
    assert scripted().run(program=FACTORIAL, inputs={"n": 5}).answer == 120


def test_a_routines_types_are_checked(scripted):
    runtime = scripted(routines=[FACTORIAL])
    assert (
        "bad argument n for factorial" in runtime.run(program=[call("factorial", n=var("s"))], inputs={"s": "6"}).error
    )
    with pytest.raises(UsageError, match="needs the input n"):
        runtime.run(program=FACTORIAL)


def test_endless_recursion_ends_at_the_depth_limit(scripted):
    result = scripted().run(program={"name": "again", "instructions": [call("again")]})
    assert (result.status, result.error) == (
        "limit",
        "the `depth` limit of 10 is reached; raise it with --limit depth=N",
    )


def test_a_loops_body_counts_once(scripted):
    result = scripted().run(program=[loop("xs", [write("item"), write("item")])], inputs={"xs": list(range(500))})
    assert (result.status, result.usage.instructions) == ("done", 3)


@pytest.mark.parametrize("limit", ["items", "tool_calls", "instructions", "value_bytes"])
def test_limits_are_checked_before_work_starts(scripted, limit):
    calls = []

    def note(n: int):
        calls.append(n)

    program = [loop("xs", call("note", n=var("item"))), value(1)]
    result = scripted(tools=[note]).run(program=program, inputs={"xs": [1, 2, 3]}, limits={limit: 2})
    assert (result.status, calls) == ("limit", [])
    assert f"--limit {limit}=N" in result.error


def test_the_token_and_time_limits(scripted):
    runtime = scripted(answers=lambda prompt: "x")
    assert "`tokens`" in runtime.run(program=[leaf("One?"), leaf("Two?")], limits={"tokens": 5}).error
    slow = [loop("xs", write("len([1 for a in range(300000)])"))]
    assert "`seconds`" in runtime.run(program=slow, inputs={"xs": [0] * 5000}, limits={"seconds": 0.2}).error


def test_a_restart_sees_the_error_and_repeats_no_effect(scripted):
    sent = []

    def send(text: str) -> int:
        sent.append(text)
        return len(sent)

    runtime = scripted(answers=["much too long", "short"], tools=[send])
    program = [
        call("send", "n", text="hi"),
        leaf("A word?", into="word"),
        check("len(word) < 6", "too long", restart=0),
        ret("[n, word]"),
    ]
    assert runtime.run(program=program).answer == [1, "short"]
    assert sent == ["hi"]
    assert 'too long (word = "much too long")' in runtime.engine.prompts[1]


def test_a_restart_asks_a_repeatable_tool_again_and_is_bounded(scripted):
    counter = itertools.count(1)
    runtime = scripted(tools=[tool(repeatable=True, name="poll")(lambda: next(counter))])
    assert runtime.run(program=[call("poll", "n"), check("n == 2", restart=0), ret("n")]).answer == 2
    assert runtime.run(program=[call("poll", "n"), check("n < 0", "never", restart=0)]).error.endswith("never")
    assert next(counter) == 6


def test_a_failed_item_is_retried_alone_and_reuses_its_tool_results(scripted):
    charged, tries = [], itertools.count()

    def charge(card: str) -> str:
        charged.append(card)
        return card

    def answer(prompt):
        return "seven" if "bbb" in last_turn(prompt) and not next(tries) else "7"

    runtime, seen = scripted(answers=answer, tools=[charge]), []
    body = [call("charge", card=var("item")), leaf("How many?", into="n"), write("int(n)")]
    result = runtime.run(program=[loop("cards", body)], inputs={"cards": ["aaa", "bbb", "ccc"]}, on_event=seen.append)
    assert (result.answer, sorted(charged)) == ([7, 7, 7], ["aaa", "bbb", "ccc"])
    assert [event.path for event in seen if isinstance(event, events.Retried)] == ["0:1@1"]


def test_nested_retries_do_not_multiply(scripted):
    runtime = scripted(answers=lambda prompt: "seven")
    inner = loop("item", [leaf("How many?", into="n"), write("int(n)")])
    result = runtime.run(program=[loop("xs", loop("item", inner))], inputs={"xs": [[["a"]]]})
    assert (result.status, len(runtime.engine.prompts)) == ("failed", 3)
    result = runtime.run(program=[loop("xs", inner)], inputs={"xs": [["a"]]}, limits={"retries": 0})
    assert result.status == "limit"
    assert "invalid literal" in result.error and "`retries`" in result.error


def test_a_sub_task_sees_only_what_it_is_given(scripted):
    runtime = scripted(answers=["ok"])
    runtime.run(program=[leaf("Well?", ["shown"])], inputs={"shown": "alpha-one", "hidden": "beta-two"})
    assert "alpha-one" in runtime.engine.prompts[0] and "beta-two" not in runtime.engine.prompts[0]


def test_events_have_distinct_paths_that_do_not_depend_on_timing(scripted):
    def keys():
        seen = []
        program = [loop("xs", [leaf("Which?", returns=["a", "b"]), call("factorial", n=2)])]
        scripted(answers=lambda prompt: "a", routines=[FACTORIAL]).run(
            program=program, inputs={"xs": [1, 2]}, on_event=seen.append
        )
        return sorted((event.path, type(event).__name__) for event in seen)

    first = keys()
    assert first == keys() and len(set(first)) == len(first)
    assert ("0:1/1/1:0/0/2", "StepFinished") in first


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ([ret("nope")], "step 0: nope is not a variable"),
        ([call("nope")], "no tool or routine named nope"),
        ([call("factorial")], "needs the argument n"),
        ([call("factorial", n="x")], "expected integer"),
        ([call("factorial", n=1, m=2)], "no parameter m"),
        ([write("1", "a")], "would replace a, which is an input"),
        ([leaf("Q?", into="b"), write("1", "b")], "would replace b, which is the result of step 0"),
        ([loop("a", write("1", "inner")), ret("inner")], "inner is not a variable"),
        ([write("1", "len")], "keyword or built-in"),
        ([write("1 +")], "not a Python expression"),
        ([check("True", restart=0)], "earlier step"),
        ([{"op": "jump"}], "'jump'"),
        ([{"op": "write", "expr": "1", "onto": "b"}], "onto: Extra inputs"),
        ([leaf("Q?", returns=["a", "b"], examples=[{"input": "x", "answer": "c"}])], "example 1"),
        ([], "at least 1"),
    ],
)
def test_a_bad_program_is_refused_before_it_runs(scripted, program, cause):
    with pytest.raises(UsageError, match=cause):
        scripted(routines=[FACTORIAL]).run(program=program, inputs={"a": [1]})


def test_a_routine_that_names_something_missing_is_refused_even_if_unused(scripted):
    with pytest.raises(UsageError, match="the routine broken, step 0: there is no tool or routine named gone"):
        scripted(routines=[{"name": "broken", "instructions": [call("gone")]}]).run("Anything")
