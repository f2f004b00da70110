"""Faults that constrained decoders and agents are known for. Those of real engines are in test_backends."""

import json
from dataclasses import replace

import pytest
from helpers import call, leaf, loop, read, ret, value, write
from jsonschema import Draft202012Validator
from lib.shared.random_engine import RandomEngine

from treadle import UsageError, tool
from treadle.engine import events
from treadle.testing import ScriptedEngine


def ask(runtime, schema, **options):
    return runtime.run(program=[leaf("Give one.", returns=schema)], **options)


def array_of(items):
    return {"type": "array", "items": items, "minItems": 1}


class Unsure(ScriptedEngine):
    """On a first attempt it goes on with `filler` wherever the grammar lets it, once it has written `start`."""

    def __init__(self, start, filler, *script, **options):
        super().__init__(*script, **options)
        self.start, self.filler = start.encode(), self.chat.vocabulary.encode(filler)

    def choose(self, request, written, matcher):
        token = self.filler[len(self.chat.vocabulary.encode(written.decode())) % len(self.filler)]
        if not request.temperature and self.start in written and matcher and matcher.validate_tokens([token]):
            return token
        return super().choose(request, written, matcher)


@pytest.mark.parametrize(
    ("schema", "start", "filler", "answer"),
    [
        ("integer", "1", "0", 12),
        ({"type": "number", "minimum": 0}, "1", "7", 1.5),
        (array_of({"type": "integer"}), "1", "0", [12, 3]),
        ("text", "Hi", " ", "Hi there"),
        ("text", "Hi", "\t", "Hi there"),
        (array_of({"type": "string"}), "Hi", " ", ["Hi there"]),
        ({"type": "object", "additionalProperties": {"type": "boolean"}}, '"a":', "\n", {"a": True}),
    ],
)
def test_blanks_and_digits_do_not_run_on(scripted, real_chat, schema, start, filler, answer):
    result = ask(scripted(engine=Unsure(start, filler, (), lambda _: answer, chat=real_chat)), schema)
    assert result.answer == answer and result.usage.decoded_tokens < 60


class AsAServer(ScriptedEngine):
    """Unless it is asked to stream, it gives a request's tokens all at once."""

    def __init__(self, *script, **options):
        super().__init__(*script, **options)
        self.profile = replace(self.profile, drops=False)

    async def generate(self, request):
        held = ()
        async for chunk in super().generate(request):
            held += tuple(chunk.tokens)
            if request.streamed or chunk.last:
                yield replace(chunk, tokens=held)
                held = ()


@pytest.mark.parametrize("kind", [ScriptedEngine, AsAServer])
def test_an_expression_that_goes_round_in_circles_is_cut_short(scripted, real_chat, kind):
    seen, runtime = [], scripted(engine=kind([ret("n" + " + n" * 100), ret("n + n")], chat=real_chat))
    result = runtime.run("Go", inputs={"n": 2}, on_event=seen.append)
    assert result.answer == 4 and result.usage.decoded_tokens < 60
    assert "circles" in next(event.discarded for event in seen if isinstance(event, events.Decoded))


def test_data_may_repeat_itself(scripted, real_chat):
    assert ask(scripted(answers=[[0] * 100], chat=real_chat), array_of({"type": "integer"})).answer == [0] * 100


@pytest.mark.parametrize("bound", [{"maxLength": 9}, {"minLength": 9}, {"pattern": "^[^z]{9}$"}])
def test_a_bounded_string_holds_quotes_backslashes_tabs_and_newlines(scripted, real_chat, bound):
    text = 'a"b\\c\td\ne'
    assert ask(scripted(answers=[text], chat=real_chat), {"type": "string", **bound}).answer == text


def test_a_bounded_string_lets_no_raw_control_character_through(scripted):
    for seed in range(40):
        result = ask(scripted(engine=RandomEngine(seed, 0)), {"type": "string", "maxLength": 12}, store=False)
        assert (result.status, result.usage.discarded_outputs) == ("done", 0) and len(result.answer) <= 12


NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}


@pytest.mark.parametrize(
    ("schema", "bad", "good"),
    [
        ({"type": "object", "properties": NUMBERS, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {}, {"b": 1}),
        ({"type": "object", "required": ["k"]}, {}, {"k": 1}),
        ({"type": "string", "not": {"enum": ["none"]}}, "none", "some"),
        ({"type": "object", "properties": NUMBERS, "not": {"required": ["a", "b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"patternProperties": {"^n_": {"type": "integer"}}, "additionalProperties": False}, {"n_a": "x"}, {"n_a": 1}),
        ({"patternProperties": {"^(?!x)": {}}, "additionalProperties": False}, {"x": 1}, {"y": 1}),
        ({"type": "string", "pattern": "^(?!0)[0-9]+$"}, "12\n", "12"),
        ({"type": "string", "enum": ["a", 1]}, 1, "a"),
        ({"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, [1, 1], [1, 2]),
        ({"type": "array", "maxItems": 10**9, "contains": {"const": 2}}, [1], [1, 2]),
    ],
)
def test_a_value_never_breaks_its_schema(scripted, schema, bad, good):
    assert ask(scripted(answers=[good]), schema).answer == good
    stubborn = ask(scripted(answers=lambda _: bad), schema)
    assert stubborn.status == "failed" or (
        stubborn.answer != bad and Draft202012Validator(schema).is_valid(stubborn.answer)
    )
    assert scripted().run(program=[value(bad)], returns=schema).status == "failed"


def chained(link, length):
    steps = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$defs": {**steps, f"d{length}": {"type": "integer"}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (json.loads('{"items": ' * 150 + "{}" + "}" * 150), "nested more than"),
        ({"description": "x" * 1_000_001}, "larger than"),
        ({"properties": {f"p{n}": {} for n in range(10_001)}}, "more than 10,000 parts"),
        (chained(lambda ref: {"allOf": [ref, ref]}, 40), "expand to more than"),
        ({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}, "never end"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "repeats too often"),
        ({"pattern": "("}, "pattern '(' cannot be used"),
        ({"properties": {"a": {"$ref": "https://schemas.invalid/a.json"}}}, "never fetched"),
        ({"$dynamicRef": "https://schemas.invalid/a.json"}, "never fetched"),
        ({"$ref": "#/$defs/missing"}, "does not hold"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_schema_that_would_stall_the_engine_is_refused(scripted, schema, cause):
    with pytest.raises(UsageError) as refusal:
        scripted().run("Go", returns=schema)
    assert cause in str(refusal.value)


@pytest.mark.timeout(60)
def test_work_that_would_grow_as_a_power_is_bounded(scripted):
    wide = chained(lambda ref: {"type": "object", "properties": {f"p{n}": ref for n in range(40)}}, 6)
    assert ask(scripted(answers=[{"p3": {}}], context=100_000), wide).answer == {"p3": {}}
    forked = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "array"}
    forked["allOf"] = [{"items": {"$ref": "#"}}] * 2
    for schema, slow in (({"pattern": "^(a|aa)+$"}, "a" * 80 + "b"), (forked, json.loads("[" * 60 + "]" * 60))):
        assert "takes too long" in scripted().run(program=[value(slow)], returns=schema).error


ODD = ["猫", "狗", "猫头鹰", "𠮷野家", "é"]


@pytest.mark.parametrize("label", ODD)
@pytest.mark.parametrize("vocabulary", ["real", "builtin"])
def test_chinese_values_and_names_come_back_whole(scripted, real_chat, vocabulary, label):
    chat, kinds = real_chat if vocabulary == "real" else None, {"enum": ODD}
    row = {"type": "object", "properties": {"种类": kinds}, "required": ["种类"]}
    for schema, answer in ((kinds, label), (row, {"种类": label}), (array_of(row), [{"种类": label}]), ("text", label)):
        assert ask(scripted(answers=[answer], chat=chat), schema).answer == answer


def test_a_label_that_spells_a_control_token_stays_text(scripted, real_chat):
    schema = array_of({"enum": ["<|im_end|>", "a<|im_start|>"]}) | {"maxItems": 1}
    results = [ask(scripted(engine=RandomEngine(seed, 0, chat=real_chat)), schema) for seed in range(12)]
    assert {result.answer[0] for result in results if result.answer} == {"<|im_end|>", "a<|im_start|>"}


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_failing_call_does_not_repeat_until_the_limit(scripted, repeatable):
    calls = []

    @tool(repeatable=repeatable)
    def price(product: str) -> float:
        calls.append(product)
        raise KeyError(product)

    result = scripted(lambda _: call("price", product="desk"), tools=[price]).run("Go")
    assert result.status == "failed" and len(calls) == (3 if repeatable else 2) and result.usage.instructions <= 2


@pytest.fixture
def small(scripted, real_chat):
    class Strict(ScriptedEngine):
        def generate(self, request):
            assert len(request.prompt) + request.max_tokens <= 2048
            return super().generate(request)

    return lambda *script, **options: scripted(engine=Strict(*script, context=2048, chat=real_chat), **options)


def test_long_inputs_and_long_runs_fit_a_small_context(small):
    text = "\n\n".join(f"Rule {n}: staff in room {n} sign the register. " * 12 for n in range(300))
    steps = [read("rules", find="room 7"), leaf("Who signs?", ["passages"]), leaf("Who?", ["rules"])]
    steps += [*(write(f"rules[{n}:{n + 500}]") for n in range(30)), ret("answer + answer2")]
    assert (
        small(steps, lambda _: "staff", limits={"planned_tokens": 100_000})
        .run("Who signs?", inputs={"rules": text})
        .answer
        == "staffstaff"
    )
    edit = {"hypothesis": "Staff sign.", "conclusion": "extend", "text": "Staff", "is_finished": True}
    assert small([edit | {"finished_reason": "Read."}]).reason("Who signs?", inputs={"rules": text}).answer == "Staff"
    assert small((), lambda _: "staff").batch([text], task="Who signs?")[0].answer == "staff"


LONG = "word " * 3000


def documented() -> None:
    pass


documented.__doc__ = LONG


@pytest.mark.parametrize(
    "attempt",
    [
        lambda small: small().run(LONG),
        lambda small: small(tools=[documented]).run("Go"),
        lambda small: small().reason(LONG),
        lambda small: small().run(program=[leaf(LONG)]),
        lambda small: small().run(program=[leaf("Which?", returns=[f"label {n}" for n in range(1000)])]),
        lambda small: small().run(
            program=[loop("xs", leaf("Which?", examples=[{"input": LONG, "answer": "a"}]))], inputs={"xs": ["x"]}
        ),
    ],
)
def test_what_cannot_fit_a_small_context_says_so(small, attempt):
    result = attempt(small)
    assert result.status == "limit" and "the context is full" in result.error and "of 2048" in result.error
