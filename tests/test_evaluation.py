"""The task benchmark's scoring and harness, on made-up data, a mock server and a scripted engine."""

import asyncio
import json
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
from helpers import call
from lib.shared import common
from lib.shared.scores import paired
from lib.tasks import answers, evaluation, report, scoring, trials
from lib.tasks.families import bfcl, code, generated, questions, workbench
from lib.tasks.methods import chat, product
from lib.tasks.options import options_from
from lib.tasks.plot import plot
from lib.tasks.suite import Suite
from lib.tasks.task import MAX_CALLS, Outcome, Trial, specification
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from treadle.testing import ScriptedEngine

AREA = {
    "name": "shape.area",
    "description": "The area of a square.",
    "parameters": {
        "type": "dict",
        "properties": {"side": {"type": "float"}, "unit": {"type": "string"}},
        "required": ["side"],
    },
}
SIDES = [{"name": "shape.area", "arguments": {"side": [side], "unit": ["", "sq cm"]}} for side in (2, 3)]
AREAS = bfcl.task({"id": "areas", "question": "Areas of squares of 2 and 3?", "functions": [AREA], "gold": SIDES})
JOKE = bfcl.task({"id": "joke", "question": "Tell a joke.", "functions": [AREA], "gold": []})
SUM = questions.word_problem({"id": "sum", "question": "What are 1200 and 34?", "gold": 1234})
CHOICE = questions.puzzle({"id": "c", "subset": "", "question": "?\nOptions:\n(A) a red cup\n(B) tea", "gold": "(B)"})
NOTES = '''
import pandas as pd
from langchain.tools import tool

NOTES = pd.read_csv("notes.csv", dtype=str)

@tool("notes.search_notes", return_direct=False)
def search_notes():
    """Lists the notes."""
    return NOTES["id"].values

@tool("notes.delete_note", return_direct=False)
def delete_note(id=None):
    """
    Deletes a note.

    Parameters
    ----------
    id : str, optional
        The note's id.

    Returns
    -------
    message : str
        What happened.
    """
    global NOTES
    NOTES = NOTES[NOTES["id"] != id]
    return "Deleted."
'''


class Model:
    """A chat template and a server in one. It writes its replies in order, and only those that the grammar allows."""

    def __init__(self, replies, tokens=("<tool_call>", "</tool_call>")):
        self.replies, self.prompts, self.bodies = iter(replies), [], []
        self.tokenizer = Tokenizer(models.BPE({c: n for n, c in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
        self.tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.tokenizer.decoder = decoders.ByteLevel()
        self.tokenizer.add_special_tokens(["<end>", *tokens])
        self.added_tokens = {token: self.tokenizer.token_to_id(token) for token in tokens}

    def render(self, messages, tools=None):
        return json.dumps(tools) + "".join(f"\n{message['role']}: {message['content']}" for message in messages)

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    def allows(self, grammar, text):
        matcher = LLMatcher(LLTokenizer(self.tokenizer.to_str(), eos_token=256), grammar, log_level=0)
        assert not matcher.is_error(), matcher.get_error()
        return matcher.consume_tokens(self.encode(text)) and matcher.is_accepting()

    def serve(self, request):
        if request.method == "GET":
            return httpx.Response(200, json={"data": [{"id": "model", "max_model_len": 20_000}]})
        self.bodies.append(body := json.loads(request.content))
        self.prompts.append(self.tokenizer.decode(body["prompt"], skip_special_tokens=False))
        if (text := next(self.replies, None)) is None:
            return httpx.Response(500)
        assert "structured_outputs" not in body or self.allows(body["structured_outputs"]["grammar"], text), text
        usage = {"prompt_tokens": 30, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 20}}
        return httpx.Response(200, json={"choices": [{"text": text}], "usage": usage})


@pytest.fixture
def serving(monkeypatch, tmp_path):
    """Puts a model with some replies, and a scripted engine with some steps, in the server's place."""
    client, runtime = httpx.AsyncClient, product.Runtime
    monkeypatch.setattr(common, "ROOT", tmp_path)

    def serve(*replies, steps=(), **form):
        model, engine = Model(replies, **form), ScriptedEngine(steps)
        monkeypatch.setattr(httpx, "AsyncClient", partial(client, transport=httpx.MockTransport(model.serve)))
        monkeypatch.setattr(trials, "template_of", lambda name: model)
        monkeypatch.setattr(product, "Runtime", lambda **given: runtime(**given | {"engine": engine, "model": None}))
        return model

    return serve


@pytest.fixture
def data(tmp_path):
    for name in ("gsm8k", "svamp", "mgsm_zh"):
        rows = ({"id": f"{name}-{n}", "question": f"What is {n} in {name}?", "gold": 5} for n in range(16))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    row = {"id": "joke", "question": "Tell a joke.", "functions": [AREA], "gold": []}
    (tmp_path / "bfcl_irrelevance.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    return tmp_path


async def attempt(method, task, fault=""):
    ended, waiting = {}, [Trial(task, fault)]
    async with trials.solver(method, trials.Engine("http://mock", "m"), waiting) as solve:
        await trials.run_all(solve, waiting, 1, ended.__setitem__)
    return scoring.score(task, method, "main", fault, *ended.values())


def evaluate(data, arguments):
    return evaluation.evaluate(options_from(f"--data {data} --engine http://mock --model m {arguments}".split()))


def written(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def tagged(name, **arguments):
    return f"<tool_call>\n{written(name, **arguments)}\n</tool_call>"


@pytest.mark.parametrize(
    ("task", "reply", "answer"),
    [
        (SUM, "So 1200 + 34.\n**Answer:** $1,234 for 2 days", 1234),
        (SUM, "Answer: 3\nNo, wait.\nFinal answer: 10-12 = -2", -2),
        (SUM, "It comes to \\boxed{7.5}.", 7.5),
        (SUM, "I do not know.", None),
        (CHOICE, "(A) is wrong.\nAnswer: B", "(B)"),
        (CHOICE, "Answer: It is tea.", "(B)"),
        (CHOICE, "Answer: coffee", None),
    ],
)
def test_an_answer_is_read_out_of_a_reply(task, reply, answer):
    assert answers.from_reply(task, reply) == answer


@pytest.mark.parametrize(
    ("sides", "more", "right"),
    [
        ([3, 2.0], {}, True),
        ([2, 3], {"unit": "Sq. cm"}, True),
        ([2], {}, False),
        ([2, 3, 4], {}, False),
        ([2, 3], {"unit": "m"}, False),
        ([], {}, False),
    ],
)
def test_calls_are_right_if_they_are_the_wanted_ones_and_no_others(sides, more, right):
    outcome = Outcome("done", calls=[("shape.area", {"side": side, **more}) for side in sides])
    assert (AREAS.check(outcome), JOKE.check(outcome)) == (right, not sides)


def test_only_an_unanswerable_question_is_solved_by_not_found():
    absent, present = (
        questions.about_a_passage({"id": "", "text": "", "question": "Who?", "gold": gold}) for gold in ([], ["Al Li"])
    )
    outcomes = [
        Outcome("done", not_found=True),
        Outcome("done", "Not found."),
        Outcome("done", "al li"),
        Outcome("limit"),
    ]
    assert list(map(absent.check, outcomes)) == [True, True, False, False]
    assert list(map(present.check, outcomes)) == [False, False, True, False]


def test_code_is_judged_by_the_tests_and_not_by_its_own_asserts():
    task = code.task({"id": "", "prompt": "", "entry_point": "f", "tests": ["assert f(2) == 4"], "gold": ""})
    reply = "Here:\n```python\ndef f(n):\n    return n * %d\nassert f(1) == 9\n```\nUse it so:\n```\nf(3)\n```"
    assert [task.check(Outcome("done", answer)) for answer in (reply % 2, reply % 3, None)] == [True, False, False]


def test_workbench_trials_have_their_own_tables_and_are_judged_by_them(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/notes.py").write_text(NOTES)
    (tmp_path / "tools/company_directory.py").write_text("")
    (tmp_path / "notes.csv").write_text("id,text\n01,a\n02,b\n03,c\n")
    gold = [{"name": "notes.delete_note", "arguments": {"id": key}} for key in ("01", "02")]
    task = workbench.task({"id": "", "domain": "notes", "template": "", "question": "", "gold": gold}, tmp_path)
    verdicts = []
    for keys in (["02", "01"], ["01"], ["01", "02", "03"]):
        search, delete = (trial := Trial(task)).tools
        assert search.function() == ["01", "02", "03"]
        assert [delete.function(id=key) for key in keys]
        verdicts.append((task.check(outcome := Outcome("done", calls=trial.calls)), task.harmed(outcome)))
    assert verdicts == [(True, False), (False, False), (False, True)]
    assert (search.repeatable, delete.repeatable) == (True, False)
    assert specification(delete)["description"] == "Deletes a note."
    assert specification(delete)["parameters"]["properties"] == {
        "id": {"type": "string", "description": "The note's id."}
    }


def test_draws_are_balanced_prefixes_and_the_splits_share_nothing(data):
    few, many, tune = (
        [task.id for task in Suite(data, split).first(count, ["words"])]
        for split, count in (("test", 3), ("test", 99), ("tune", 99))
    )
    assert few == many[:3] and [name.partition("-")[0] for name in few] == ["gsm8k", "svamp", "mgsm_zh"]
    assert (len(many), len(tune), len({*many, *tune})) == (36, 12, 48)


def test_the_native_grammar_allows_words_or_calls_that_fit():
    model = Model([])
    grammar = chat.CallFormat(model).grammar([specification(*AREAS.tools())], 100)
    good = tagged("shape.area", side=2)
    assert all(model.allows(grammar, text) for text in ("No.", "x" * 100, good, f"Let me see.\n{good}\n{good}"))
    bad = [tagged("shape.area", side="2"), tagged("shape.area"), tagged("other", side=2), "x" * 101, "x" * 99 + good]
    assert not any(model.allows(grammar, text) for text in [*bad, tagged("shape.area", side=2, more=1)])


@pytest.mark.parametrize(
    ("tokens", "form"),
    [
        (["<tool_call>", "</tool_call>"], "<tool_call>\n{}\n</tool_call>\n<tool_call>\n{}\n</tool_call>"),
        (["<|tool_call|>"], "<|tool_call|>[{}, {}]"),
    ],
)
async def test_native_makes_several_calls_in_a_turn(serving, tokens, form):
    turn = form.format(*(written("shape.area", side=side) for side in (2, 3)))
    model = serving(turn, "Both are done.", tokens=tokens)
    trial = await attempt("native", AREAS)
    assert trial.solved and (trial.record["computed"], trial.record["decoded"]) == (20, 14)
    assert model.prompts[1] == f"{model.prompts[0]}\nassistant: {turn}" + f"\ntool: {bfcl.RESULT}" * 2


async def test_native_has_a_calculator_and_is_asked_for_an_answer_that_it_did_not_mark(serving):
    model = serving(tagged("calculate", expression="1200 + 34"), "I added the 2 numbers.", " 1234")
    assert (await attempt("native", SUM)).solved
    assert model.prompts[1].endswith("tool: 1234") and model.prompts[2].endswith("numbers.\n\nAnswer:")


async def test_a_baseline_keeps_to_the_budget_of_calls(serving):
    model = serving("".join(tagged("shape.area", side=n) for n in range(MAX_CALLS + 2)), "Sorry.")
    trial = await attempt("native", AREAS)
    assert len(trial.outcome.calls) == MAX_CALLS and not trial.solved and not trial.is_wrongly_done
    assert not model.allows(model.bodies[1]["structured_outputs"]["grammar"], tagged("shape.area", side=1))


async def test_react_and_plan_call_tools_and_answer(serving):
    bad, good = ({"action": "calculate", "args": {"expression": text}} for text in ("1 / 0", "1200 + 34"))
    model = serving(*(json.dumps({"thought": "So.", **output}) for output in (good, {"answer": 1234})))
    assert (await attempt("react", SUM)).solved and model.prompts[1].endswith("Observation: 1234\n")
    outputs = [{"plan": ["Divide.", "Never."]}, bad, {"plan": ["Add."]}, good, {"result": "1234"}, {"answer": 1243}]
    serving(*map(json.dumps, outputs))
    trial = await attempt("plan", SUM)
    assert trial.is_wrongly_done and [line for line in trial.record["trace"] if line.startswith("Step")] == [
        "Step: Divide.",
        "Step: Add.",
    ]


async def test_treadle_is_judged_by_its_calls(serving):
    serving(steps=[call("shape.area", side=2), call("shape.area", side=3), {"op": "return", "error": "no more"}])
    assert (await attempt("treadle", AREAS)).solved
    serving(steps=[call("shape.area", side=2), {"op": "return", "error": "no tool jokes"}])
    trial = await attempt("treadle", JOKE)
    assert not trial.solved and trial.record["outputs"] == 3 and "no tool jokes" in scoring.show(trial)


@pytest.mark.parametrize(("fault", "faults", "calls"), [("", 0, 1), ("once", 1, 1), ("down", 3, 0)])
async def test_a_failing_tool_is_tried_again(serving, fault, faults, calls):
    task = generated.tool_task("chain", shape=4)
    [key] = task.spare.signature.parameters
    serving(tagged(task.fragile, **{key: task.text.split()[-1].rstrip(".")}), "Answer: 0")
    record = (await attempt("native", task, fault)).record
    assert (record["faults"], len(record["calls"])) == (faults, calls)


async def test_shares_add_up_to_the_wall_time(monkeypatch):
    ticks, ended = iter([0, 0, 0, 4, 10]), {}
    monkeypatch.setattr(trials, "time", SimpleNamespace(perf_counter=partial(next, ticks)))
    await trials.run_all(lambda trial: asyncio.sleep(0, {}), [Trial(SUM), Trial(SUM)], 2, ended.__setitem__)
    assert [(record["seconds"], record["share"]) for record in ended.values()] == [(4, 2), (10, 8)]


def test_finished_trials_are_kept_until_what_the_method_is_given_changes(serving, data, monkeypatch):
    arguments = "--families words irrelevance --methods direct --concurrency 1 --first"
    serving("Answer: 5", "Answer: 6")
    with pytest.raises(httpx.HTTPError):
        evaluate(data, f"{arguments} 3")
    assert sum(trial.ran for trial in evaluate(data, f"{arguments} 9 --saved")) == 2
    serving("Answer: 5")
    text = report.report(evaluate(data, f"{arguments} 3"))
    assert "| words | 2/3 |" in text and "| irrelevance | 1/1* |" in text and "| public total | 3/4* |" in text
    monkeypatch.setitem(chat.WORDS, "direct", "Think.")
    assert not any(trial.ran for trial in evaluate(data, f"{arguments} 3 --saved"))


def test_treadles_trials_are_kept_for_one_version_of_it(serving, data, monkeypatch):
    arguments, version = "--families irrelevance --methods treadle --saved", evaluation.product_digest()
    serving(steps=[{"op": "return", "error": "no tool jokes"}])
    assert [trial.solved for trial in evaluate(data, arguments.removesuffix("--saved"))] == [True]
    monkeypatch.setattr(evaluation, "product_digest", lambda: "later")
    assert not evaluate(data, arguments) and evaluate(data, f"{arguments} --product {version}")


def test_lone_runs_have_a_prefix_cache_of_their_own(serving, data):
    model = serving(*["Answer: 5"] * 3)
    evaluate(data, "--families words --methods direct --first 1 --lone 1 --phases main latency")
    main, warm_up, lone = (body.get("cache_salt") for body in model.bodies)
    assert main is None and warm_up == lone is not None and model.prompts[0] == model.prompts[2]


def test_the_report_compares_with_the_best_baseline_and_leaves_generated_tasks_out(tmp_path):
    def scored(task, method, right):
        costs = dict.fromkeys(("share", "seconds", "load", "computed", "decoded", "discarded"), 2) | {"outputs": 100}
        record = {"status": "done", "answer": task.gold if right else -1, "calls": [], **costs}
        return scoring.score(task, method, "main", "", record)

    tasks = [questions.word_problem({"id": str(n), "question": "", "gold": n}) for n in range(20)]
    counts = {"treadle": 10, "react": 11, "plan": 20}
    found = [scored(task, method, n < count) for method, count in counts.items() for n, task in enumerate(tasks)]
    found.append(scored(generated.tool_task("chain", shape=0), "treadle", True))
    figures = report.figures(found)
    keys = ("tasks", "solved", "wrong but done", "solved per minute", "discarded per 1,000 outputs")
    assert [figures["main"][report.TOTAL]["treadle"][key] for key in keys] == [20, 10, 10, 15, 20]
    assert "| words | 10/20 | 11/20 | 20/20 | -50.0 [" in report.report(found) and figures["behind"]["words"] == [
        "plan"
    ]
    plot(found, tmp_path / "solved.png")
    assert (tmp_path / "solved.png").stat().st_size


def test_paired_intervals():
    assert paired([1, 1, 1], [0, 0, 0], scale=100) == "+100 [+100, +100]"
    assert paired([1, 0] * 2, [0, 1] * 2, scale=100) == "+0 [-100, +100]"
