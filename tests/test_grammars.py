"""The real matcher on tables of accepted, rejected and unfinished strings."""

import datetime
import enum
import json
import re
from typing import Annotated, Literal

import pytest
from llguidance import LLMatcher, LLParserLimits
from outlines.types import Regex
from pydantic import BaseModel, Field

from treadle.engine.llm.backends.scripted import builtin_chat
from treadle.engine.prompts import wording
from treadle.engine.tools.functions import from_function
from treadle.grammars.cursor import Cursor
from treadle.grammars.expressions import check_name, expression_hole, free_names
from treadle.grammars.lark import to_lark
from treadle.grammars.shorthand import Setting, parse_step, spell
from treadle.grammars.steps import Scope, answer_template, step_template
from treadle.grammars.types import ValueType

ANY = ValueType.of(None)


def verdict(template, text):
    vocabulary = builtin_chat().vocabulary
    cursor = Cursor.start(template)
    matcher = LLMatcher(vocabulary.guidance, to_lark(cursor.paths), log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    tokens = vocabulary.encode(text)
    if matcher.try_consume_tokens(tokens) < len(tokens):
        return "rejected"
    for token in tokens:
        cursor = cursor.after(vocabulary.pieces[token])
    assert cursor.done == matcher.is_accepting(), "the cursor and the matcher disagree"
    return "accepted" if cursor.done else "unfinished"


EXPRESSIONS = {
    "accepted": [
        "price * 2 + (rows[0]['n'] - 1.5) / 3",
        "-price ** 2 % 7 // 2",
        "price*2-1",
        "0 < price <= 10 and not rows or price is not None",
        "'a' in rows and 'b' not in rows",
        "rows[1:] + rows[:-1] + rows[::2]",
        "[x['n'] for x in rows if x['n'] > price]",
        "sum(x * y for x, y in zip(rows, rows))",
        "[y for x in rows for y in x if y]",
        "[[y + x for y in rows] for x in rows]",
        "{x['k']: len(x) for x in rows}",
        "{x: y for x, y in rows.items() if y}",
        "{'a': 1, 'b': [price, None, True]}",
        "max(rows, key=lambda x: x['n'])['name']",
        "sorted(rows, key=len, reverse=True)",
        "max(rows, key=rows.count)",
        "', '.join(rows).upper().split('\\n')",
        "'yes' if price > 3 else 'no'",
        "sorted(rows, key=str.lower) + list(map(rows.get, filter(str.isdigit, rows)))",
        "next((x for x in rows if x), None)",
        "most_common(rows)",
        "价格 + length + len(rows)",
        "'猫 🧵'",
    ],
    "rejected": [
        *("cost", "x", "[y for x in rows]", "[x for x in x]", "007", "price +", "(price", "price  + 1", "1 + not 2"),
        *("open('f')", "__import__('os')", "rows.__class__", "rows.append(1)", "(a := 1)", "lambda: 1", "len", ""),
    ],
}


@pytest.mark.parametrize(("expected", "expr"), [(kind, e) for kind, table in EXPRESSIONS.items() for e in table])
def test_expressions(expected, expr):
    hole = expression_hole(("price", "rows", "价格", "length"))
    assert verdict((hole,), json.dumps(f" {expr}", ensure_ascii=False)[1:]) == expected


def test_free_names_follow_python_scoping():
    assert free_names("[a + b for a in c if a > d] + [a]") == ("c", "b", "d", "a")
    assert free_names("sorted(q, key=lambda r, s=t: r + u)") == ("sorted", "q", "t", "u")


@pytest.mark.parametrize("name", ["len", "for", "print", "mean", "2x", "a b", "_hidden", "ﬁ", ""])
def test_bad_variable_names(name):
    with pytest.raises(ValueError, match="cannot name a variable"):
        check_name(name)


def ship(city: str, count: int, fast: bool = False, extra: dict | None = None) -> str: ...


SCOPE = Scope(
    {"note": "hi", "n": 3, "rows": [{"text": "a"}], "config": {"a": 1}},
    ValueType.of(int),
    [from_function(ship).signature],
    has_tools=True,
)
SHIP = '{"op": "call", "name": "ship", "args": {%s}}'
LOOP_SHIP = '{"op": "loop", "over": "rows", "field": "text", "do": {"op": "call", "name": "ship", "args": {"city": '
LOOP_ROWS = '{"op": "loop", "over": "rows", %s"do": ' + SHIP % '"city": {"var": "%s"}, "count": 1' + "}"
STEPS = [
    ("accepted", SHIP % '"city": "Oslo \\"N\\"", "count": -2'),
    ("accepted", SHIP % '"city": {"var": "note"}, "count": {"var": "n"}, "fast": true'),
    ("accepted", SHIP % '"city": "", "count": 0, "extra": {"var": "config"}'),
    ("accepted", SHIP % '"city": "", "count": 0, "extra": {"a": [1, "}"]}'),
    ("rejected", SHIP % '"city": {"var": "n"}, "count": 1'),
    ("rejected", SHIP % '"city": {"var": "nope"}, "count": 1'),
    ("rejected", SHIP % '"city": "Oslo"'),
    ("rejected", SHIP % '"city": "Oslo", "count": 1.5'),
    ("rejected", SHIP % '"city": "Oslo", "count": 01'),
    ("rejected", SHIP % '"city": "\\ud800", "count": 1'),
    ("rejected", SHIP % '"city":  "Oslo", "count": 1'),
    ("rejected", '{"op": "call", "name": "sink"'),
    ("accepted", '{"op": "read", "from": "note", "find": "refunds"}'),
    ("rejected", '{"op": "read", "from": "n"'),
    ("rejected", '{"op": "write", "expr": " 1", "into": "note"}'),
    ("accepted", '{"op": "call", "task": "Why?", "with": ["note", "n"], "returns": ["a", "b"]}'),
    ("rejected", '{"op": "loop", "over": "n"'),
    ("rejected", '{"op": "loop", "over": "note"'),
    ("rejected", LOOP_SHIP + '"Oslo"'),
    ("unfinished", LOOP_SHIP + '{"var": "item"}, "count": 1'),
    ("rejected", '{"op": "loop", "over": "rows", "field": "body"'),
    ("unfinished", '{"op": "loop", "over": "rows", "field": "text", "do": {"op": "call", "task": "Is'),
    ("accepted", '{"op": "assert", "expr": " n > 1", "message": "too few"}'),
    ("accepted", '{"op": "return", "value": 12, "done": true}'),
    ("rejected", '{"op": "return", "value": "12"}'),
    ("rejected", '{"op": "return", "value": null}'),
    ("rejected", '{"op": "return", "error": "no"}'),
    ("rejected", '{"op": "jump"'),
    ("accepted", SHIP % '"city": "Oslo", "count": {"var": "config.a"}'),
    ("rejected", SHIP % '"city": {"var": "config.a"}, "count": 1'),
    ("accepted", LOOP_ROWS % ("", "item.text")),
    ("accepted", LOOP_ROWS % ('"where": " len(item[\'text\']) > n", ', "item.text")),
    ("rejected", LOOP_ROWS % ('"where": " len(text) > n", ', "item.text")),
    ("rejected", LOOP_ROWS % ("", "item.body")),
]


@pytest.mark.parametrize(("expected", "text"), STEPS)
def test_steps(expected, text):
    assert verdict(step_template(SCOPE), text + "\n" * text.endswith("}")) == expected
    if expected == "accepted":
        assert parse_step(text, Setting()).instructions[-1].op == json.loads(text)["op"]


def test_what_a_limit_forbids_is_absent():
    last = step_template(Scope({"a": [1]}, ANY, without={"read", "write", "call", "loop", "assert"}, may_give_up=True))
    assert verdict(last, '{"op": "w') == "rejected"
    assert verdict(last, '{"op": "return", "error": "out of steps"}\n') == "accepted"
    deepest = step_template(Scope({"a": [1]}, ANY, without={"leaf"}))
    assert verdict(deepest, '{"op": "call') == verdict(deepest, '{"op": "loop') == "rejected"


class Colour(enum.Enum):
    RED = "红"
    BLUE = "blue"


class Part(BaseModel):
    code: Regex(r"[A-Z]\d+")
    colour: Colour
    count: Annotated[int, Field(ge=1)] = 1


TYPES = [
    (int, ["-3", "12345678901234567890"], ["1.0", '"1"', "+1"]),
    (float, ["1", "-0.5", "2e10"], ["1e999", "NaN", ".5"]),
    (bool, ["true"], ["True", "1"]),
    (str, ['"a\\tb \\\\ \\"c\\" 🧵"'], ['"a\tb"', "null"]),
    (Literal["label_1", "label_10"], ['"label_1"', '"label_10"'], ['"label_"', '"label_100"']),
    (["猫", "狗"], ['"狗"'], ['"鱼"']),
    (list[int], ["[]", "[1, 2]"], ["[1,2]", '["1"]']),
    (list[float], ["[]", "[1, -2.5e3]"], ["[1e999]"]),
    (int | None, ["null", "4"], ['"4"']),
    (datetime.date, ['"2024-02-29"'], ['"tomorrow"']),
    (Regex(r"\d{3}-[a-z]+"), ['"123-ab"'], ['"x123-ab"', '"123-ab!"']),
    (Part, ['{"code": "A1", "colour": "红"}'], ['{"code": "xA1", "colour": "红"}', '{"code": "A1"}']),
    (Part, ['{"code": "A1", "colour": "blue", "count": 2}'], ['{"code": "A1", "colour": "blue", "count": 0}']),
    ({"type": "string", "maxLength": 3}, ['"a\\"\\n"'], ['"abcd"']),
    (None, ['{"a": [null]}', '"x"', "1.5", "null"], ["undefined", "[1e999]"]),
]


@pytest.mark.parametrize(("spec", "good", "bad"), TYPES)
def test_types(spec, good, bad):
    kind = ValueType.of(spec)
    template = answer_template(kind, nullable=False)
    for text in good:
        assert verdict(template, f'{{"answer": {text}}}') == "accepted"
        assert kind.check(json.loads(text)) == json.loads(text)
    assert [verdict(template, f'{{"answer": {text}}}') for text in bad] == ["rejected"] * len(bad)


def test_a_keyword_that_the_grammar_cannot_enforce_is_still_validated():
    kind = ValueType.of({"type": "integer", "not": {"const": 3}})
    assert verdict(answer_template(kind, False), '{"answer": 4}') == "accepted"
    with pytest.raises(ValueError, match="should not be valid"):
        kind.check(3)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("texts", "unknown type"),
        (["a", "a"], "all different"),
        ({"type": "wat"}, "not a JSON Schema"),
        ({"$ref": "https://schemas.invalid/a.json"}, "never fetched"),
        (json.loads('{"items":' * 150 + "{}" + "}" * 150), "nested"),
    ],
)
def test_bad_types_are_refused_with_the_cause(spec, cause):
    with pytest.raises(ValueError, match=cause):
        ValueType.of(spec)


def test_a_huge_choice_compiles():
    kind = ValueType.of([f"label {n}" for n in range(5000)])
    assert verdict(answer_template(kind, False), '{"answer": "label 4999"}') == "accepted"


@pytest.mark.parametrize("example", wording.load("steps")["examples"], ids=lambda example: example["task"][:30])
def test_the_prompts_examples_are_steps_that_the_grammar_allows(example):
    variables = dict.fromkeys(example.get("variables", ()))
    shown = re.findall(r"^=> (\w+) = ", example["steps"], re.MULTILINE)
    for step in (json.loads(line) for line in example["steps"].strip().split("\n") if not line.startswith("=>")):
        if "expr" in step:
            assert verdict((expression_hole(tuple(variables)),), json.dumps(f" {step['expr']}")[1:]) == "accepted"
        parsed = parse_step(spell(step), Setting(taken=variables))
        variables |= {made.into: None for made in parsed.instructions if made.op != "return" and not parsed.final}
        variables |= {"rows": None} if "name" in step.get("do", ()) and "where" not in step else {}
    assert set(shown) <= variables.keys()


@pytest.mark.parametrize("table", ["t", "visits", "每月销售记录明细表汇总数据", "a_table_with_a_very_long_name_indeed"])
@pytest.mark.parametrize("must_join", [True, False])
def test_every_mask_of_a_query_stays_well_within_the_matchers_limits(real_chat, table, must_join):
    vocabulary, likes = real_chat.vocabulary, " OR ".join(["a ILIKE '%猫%'"] * 5)
    template = step_template(Scope({table: [{"a": 1}]}, ANY, tables={table: []}, must_join=table * must_join))
    limits = LLParserLimits(step_lexer_fuel=100_000)
    matcher = LLMatcher(vocabulary.guidance, to_lark(Cursor.start(template).paths), log_level=0, limits=limits)
    for token in vocabulary.encode(
        spell({"op": "read", "sql": f"SELECT a FROM {table} v JOIN u ON {likes} LIMIT 1"})[:-1]
    ):
        matcher.compute_bitmask()
        assert matcher.consume_token(token), matcher.get_error()[:100]


def test_a_long_list_of_likes_ends_before_its_next_or(real_chat):
    template = step_template(Scope({"t": [{"a": 1}]}, ANY, tables={"t": []}))

    def allows(likes, more):
        matcher = LLMatcher(real_chat.vocabulary.guidance, to_lark(Cursor.start(template).paths), log_level=0)
        sql = "SELECT a FROM t WHERE " + " OR ".join(["a LIKE 'x'"] * likes) + more
        return matcher.consume_tokens(real_chat.vocabulary.encode(spell({"op": "read", "sql": sql})[:-2]))

    assert allows(4, " OR") and allows(5, " AND") and not allows(5, " OR")
