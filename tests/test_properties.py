"""Random programs, beside a plain evaluator that says what they must give."""

from collections import Counter

from helpers import call, check, leaf, loop, ret, var, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from treadle import Runtime, tool
from treadle.engine import events
from treadle.testing import ScriptedEngine, last_turn

seeded = settings(
    max_examples=120, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
INPUTS = {"n": 3, "xs": [1, 2, 3], "secret": "never passed on"}


@tool(repeatable=True)
def double(n: int) -> int:
    return 2 * n


def scribble(xs: list[int]) -> int:
    xs.append(9)
    return len(xs)


@st.composite
def programs(draw, numbers=("n",), depth=0, in_body=False):
    """Instructions that end in a number, and a function of the variables that gives it."""
    steps, meanings, numbers = [], [], list(numbers)
    for _ in range(draw(st.integers(1, 3))):
        name, a = f"v{depth}_{len(steps)}", draw(st.sampled_from(numbers))
        kind = draw(st.sampled_from(["write", "tool", "scribble", "leaf", *["loop", "task"] * 2 * (depth < 3)]))
        if kind == "loop":
            body, each = draw(programs([*numbers, "item"], depth + 1, True))
            steps += [loop("xs", [check("item != 2"), *body], f"{name}s"), write(f"sum(x or 0 for x in {name}s)", name)]
            meanings.append((name, lambda v, each=each: each(v | {"item": 1}) + each(v | {"item": 3})))
        elif kind == "task":
            body, inner = draw(programs([a], depth + 1))
            steps.append(leaf("Work", [a, "xs"], "integer", do=body, into=name))
            meanings.append((name, lambda v, a=a, inner=inner: inner({a: v[a]})))
        else:
            step, meaning = {
                "write": (write(f"{a} + 1", name), lambda v, a=a: v[a] + 1),
                "tool": (call("double", name, n=var(a)), lambda v, a=a: 2 * v[a]),
                "scribble": (call("scribble", name, xs=var("xs")), lambda v: 4),
                "leaf": (leaf("Seven?", [a], "integer", into=name), lambda v: 7),
            }[kind]
            steps.append(step)
            meanings.append((name, meaning))
        numbers.append(name)

    def evaluate(variables):
        for name, meaning in meanings:
            variables = variables | {name: meaning(variables)}
        return sum(variables[name] for name in numbers)

    return [*steps, (write if in_body else ret)(" + ".join(numbers))], evaluate


def runtime(engine):
    return Runtime(engine=engine, tools=[double, scribble])


@seeded
@given(programs())
def test_frames_stay_isolated_and_replay_equals_the_run(drawn):
    (program, evaluate), seen, engine = drawn, [], ScriptedEngine(answers=lambda _: 7)
    with runtime(engine) as rt:
        result = rt.run(program=program, inputs=INPUTS, on_event=seen.append)
        replay = rt.replay(result.id)
        assert result.answer == rt.store.result(result.id).answer == evaluate(INPUTS)
    assert replay.same and replay.steps == sum(isinstance(event, events.StepStarted) for event in seen)
    assert not any(INPUTS["secret"] in last_turn(prompt) for prompt in engine.prompts)
    started = {event.path: event.instruction for event in seen if isinstance(event, events.StepStarted)}
    for frame in (event for event in seen if isinstance(event, events.FrameOpened) and event.path):
        assert frame.variables.keys() - {"item"} == set(started[frame.path].with_) - {"item"}
        assert frame.variables["xs"] == [1, 2, 3]


LIMITS = {name: st.integers(1, 12) for name in ("instructions", "items", "tool_calls")}


@seeded
@given(programs(), st.fixed_dictionaries({}, optional=LIMITS | {"depth": st.integers(0, 2)}))
def test_limits_hold_and_raising_them_finishes_the_run(drawn, limits):
    (program, evaluate), seen = drawn, []
    with runtime(ScriptedEngine(answers=lambda _: 7)) as rt:
        result = rt.run(program=program, inputs=INPUTS, limits=limits, on_event=seen.append)
        spent = {
            "instructions": result.usage.instructions,
            "items": sum(event.items for event in seen if isinstance(event, events.LoopStarted)),
            "tool_calls": max(Counter(e.name for e in seen if isinstance(e, events.ToolStarted)).values(), default=0),
            "depth": max((len(e.stack) - 1 for e in seen if isinstance(e, events.FrameOpened)), default=0),
        }
        assert all(spent[name] <= most for name, most in limits.items())
        if result.status != "done":
            assert result.status == "limit" and any(f"`{name}` limit" in result.error for name in limits)
            result = rt.resume(result.id, limits=dict.fromkeys(limits, 10_000) | {"depth": 10})
    assert result.answer == evaluate(INPUTS)
