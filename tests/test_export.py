"""A run's steps as a program that is right for new inputs."""

import json

import pytest
from helpers import call, leaf, loop, read, ret, value, var, write

from treadle import UsageError

SHAPES = {"round": "ball", "flat": "card"}


def replay(scripted, result, answers=(), tools=(), **inputs):
    """With no steps in its script, the engine fails the run if it is asked for more than leaves."""
    program = json.loads(json.dumps(result.export("again")))
    again = scripted(answers=answers, tools=tools, routines=[program])
    return again.run(program=[call("again", **{name: var(name) for name in inputs})], inputs=inputs)


def test_failed_steps_are_left_out_and_declared_labels_travel(scripted):
    steps = [write("xs[9]"), loop("xs", leaf("Which?", returns=["ball", "card"])), ret("results.count('ball')")]
    labels = {"shape": {"labels": {"ball": "it rolls", "card": ""}}}
    result = scripted(steps, SHAPES).run("Count balls", inputs={"xs": ["round"]}, labels=labels, returns=int)
    assert [step["op"] for step in result.export()["instructions"]] == ["loop", "return"]
    assert "it rolls" in json.dumps(result.export())
    assert replay(scripted, result, SHAPES, xs=["round", "flat", "round"]).answer == 2


def test_values_that_the_model_copied_become_references(scripted):
    def owner(pet: str) -> dict:
        return {"id": f"owner of {pet}"}

    def shout(text: str, times: int) -> str:
        return text.upper() * times

    steps = [call("owner", pet="Rex"), call("shout", text="owner of Rex", times=1), ret("shout")]
    result = scripted(steps, tools=[owner, shout]).run("Shout the owner", inputs={"pet": "Rex"})
    assert replay(scripted, result, tools=[owner, shout], pet="Tom").answer == "OWNER OF TOM"


def test_a_second_hop_follows_the_first_hops_new_answer(scripted):
    steps = [leaf("Who built it?", ["notes"]), read("notes", find="Acme town"), ret("passages[0]['text']")]
    result = scripted(steps, ["Acme"]).run(
        "Where is the builder?", inputs={"notes": ["Acme: Leeds", "Bolt: York", "filler " * 40]}
    )
    assert replay(scripted, result, ["Bolt"], notes=["Acme: Leeds", "Bolt: Hull"]).answer == "Bolt: Hull"


def test_a_written_answer_becomes_a_leaf(scripted):
    result = scripted([write("n * 2"), value("It is 6")]).run("Double it", inputs={"n": 3})
    assert replay(scripted, result, {"10": "It is 10"}, n=5).answer == "It is 10"


def test_recursive_sub_tasks_are_written_out(scripted):
    def step(prompt):
        if "Task: Square" in prompt:
            return ret("item * item")
        done = prompt.rstrip().endswith("[4, 9]")
        return ret("sum(results)") if done else loop("xs", leaf("Square", returns="integer", steps=True))

    assert replay(scripted, scripted(step).run("Sum of squares", inputs={"xs": [2, 3]}), xs=[1, 5]).answer == 26


def test_what_cannot_be_right_for_new_inputs_is_refused(scripted):
    with pytest.raises(UsageError, match="step 1 has 14 copied into it"):
        scripted([write("n * 2"), ret("14 + n")]).run("Go", inputs={"n": 7}).export()
    with pytest.raises(UsageError, match="only a run that is done"):
        scripted().run(program=[write("1 / 0")]).export()
