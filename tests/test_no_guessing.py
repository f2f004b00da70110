"""The runtime executes what the model wrote, and tells it only what is so."""

import re

import pytest
from helpers import call, leaf, loop, read, ret, value, write
from pydantic import BaseModel, field_validator

from treadle import tool
from treadle.testing import last_turn

GIVE_UP = {"op": "return", "error": "I cannot"}
LOG = "\n\n".join(f"Entry {n} records an ordinary day at the United Kingdom mill." for n in range(60))


@pytest.mark.parametrize("ending", [value("invoice"), value("{invoice}"), ret("'invoice'")], ids=str)
def test_an_answer_that_spells_a_variables_name_is_that_text(scripted, ending):
    result = scripted([ending]).run("What kind of paper is this?", inputs={"invoice": "Total due: 40"})
    assert result.answer == ending.get("value", "invoice")


def test_an_argument_that_spells_a_variables_name_is_that_text(scripted):
    def search_help(query: str) -> str:
        return f"searched {query}"

    runtime = scripted([call("search_help", query="password"), ret("search_help")], tools=[search_help])
    assert runtime.run("How do I reset it?", inputs={"password": "hunter2"}).answer == "searched password"


def test_a_sub_task_that_is_only_a_tools_name_is_reported(scripted):
    def double(n: int) -> int:
        raise AssertionError

    runtime = scripted([loop("xs", leaf("double")), ret("len(xs)")], tools=[double])
    assert runtime.run("Go", inputs={"xs": [1, 2]}).answer == 2
    assert 'double is a tool: call it by "name"' in runtime.engine.prompts[1]


@pytest.mark.parametrize(("ending", "answer"), [(value("No, it does not."), "No, it does not."), (value(None), None)])
def test_after_a_search_in_vain_only_null_is_not_found(scripted, ending, answer):
    result = scripted([read("log", find="safe"), ending], lambda _: None).run(
        "A safe?", inputs={"log": LOG}, returns=str
    )
    assert (result.status, result.answer, result.not_found) == ("done", answer, answer is None)


def test_a_leaf_sees_its_question_and_nothing_about_the_words_in_it(scripted):
    runtime, question = scripted(answers=["so"]), "Is the mill in the UK? Reply in French."
    runtime.run(program=[read("log", find="mill", into="found"), leaf(question, ["found"])], inputs={"log": LOG})
    assert last_turn(runtime.engine.prompts[0]).endswith(
        f"{question} Answer with text, or null if the text does not say."
    )


def test_no_tool_is_suggested_and_a_failure_is_shown_as_it_is(scripted):
    @tool(repeatable=True)
    def price_usd(product: str) -> float:
        """A product's price."""
        if product == "desk":
            raise OSError("no route")
        return 3.0

    @tool(repeatable=True)
    def price_jpy(product: str) -> float:
        """A product's price."""

    steps = [call("price_usd", product="desk"), call("price_usd", product="table"), ret("price_usd")]
    runtime, task = scripted(steps, tools=[price_usd, price_jpy]), "Not in jpy: what does a desk cost?"
    assert runtime.run(task).answer == 3
    assert last_turn(runtime.engine.prompts[0]).endswith(f"\nTask: {task}\nStart with a call.")
    assert runtime.engine.prompts[1].endswith(f"=> error: price_usd failed: OSError: no route\nTask: {task}\n")


def test_titles_that_a_passage_names_do_not_push_out_a_better_match(scripted):
    documents = [{"name": "Index", "text": "For refund days see Billing, Shipping, Support and Legal."}]
    documents += [{"name": name, "text": "Nothing here yet."} for name in ("Billing", "Shipping", "Support", "Legal")]
    documents += [{"name": "Terms", "text": "A refund takes a fortnight. " + "Other clauses follow below. " * 20}]
    found = scripted().run(program=[read("documents", find="refund days")], inputs={"documents": documents}).answer
    assert [passage["place"] for passage in found] == ["Index", "Terms"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ([ret("missing")], "done"),
        ([write("missing and missing + 1", "more"), ret("more")], "done"),
        ([ret("settings.get('size')")], "failed"),
        ([value(None)], "failed"),
    ],
)
def test_a_null_is_not_found_only_if_it_comes_from_what_was_not_found(scripted, ending, status):
    program = [leaf("How many safes?", ["log"], "integer", into="missing"), *ending]
    result = scripted(answers=[None]).run(program=program, inputs={"log": "A mill.", "settings": {}}, returns=int)
    assert (result.status, result.not_found) == (status, status == "done")


def test_a_model_that_has_since_found_something_cannot_return_null(scripted):
    steps = [leaf("How many safes?", ["log"], "integer"), write("len(log)"), value(None)]
    assert "does not allow" in scripted(steps, [None]).run("Go", inputs={"log": "A mill."}, returns=int).error


@pytest.mark.parametrize("arguments", [{}, {"book": "atlas"}])
def test_the_same_call_can_be_made_again_until_its_result_stops_changing(scripted, arguments):
    pages = ["one", "two", "end", "end", "never"]

    def next_page(book: str = "") -> str:
        return pages.pop(0)

    steps = [*[call("next_page", **arguments)] * 5, ret("[next_page, next_page2, next_page3]")]
    result = scripted(steps, tools=[next_page]).run("Read it all")
    assert (result.answer, pages, result.usage.discarded_outputs) == (["one", "two", "end"], ["never"], 1)


def test_equal_answers_from_many_chunks_are_still_combined(scripted):
    def count(prompt):
        notes = re.findall(r"^- (\d+)$", last_turn(prompt), re.MULTILINE)
        return str(sum(map(int, notes))) if notes else "3"

    runtime = scripted(answers=count, context=2048)
    result = runtime.run(program=[leaf("How many outages?", ["log"])], inputs={"log": LOG * 4})
    chunks = len(runtime.engine.prompts) - 1
    assert chunks > 3 and result.answer == str(3 * chunks)


class Purchase(BaseModel):
    number: str

    @field_validator("number")
    @classmethod
    def prefixed(cls, number):
        assert number.startswith("PO-"), "it needs its prefix"
        return number


def test_a_validator_gives_a_batchs_leaf_another_try(scripted):
    runtime = scripted(
        answers=lambda prompt: {"number": "PO-9" if "its prefix" in prompt and "nine" in prompt else "9"}
    )
    mended, stubborn = runtime.batch(["Order nine", "Order ten"], task="Which order?", returns=Purchase)
    assert mended.parsed == Purchase(number="PO-9")
    assert (stubborn.status, stubborn.usage.discarded_outputs) == ("failed", 3) and "its prefix" in stubborn.error
