"""The grammar, the validator and a user's Python type agree, and a type's descriptions reach the model."""

import datetime as dt
import enum
import ipaddress
import json
import random
import re
import uuid
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import pydantic as p
import pytest
from llguidance import LLMatcher
from pydantic import BaseModel, Field

from treadle.engine.llm.backends.scripted import builtin_chat
from treadle.engine.tools.functions import from_function
from treadle.grammars import jsontext
from treadle.grammars.cursor import Cursor
from treadle.grammars.lark import to_lark
from treadle.grammars.signatures import Signature
from treadle.grammars.types import ValueType


def value(data):
    return {"op": "return", "why": "It is stated.", "value": data}


def matcher(kind):
    made = LLMatcher(builtin_chat().vocabulary.guidance, to_lark(Cursor.start(kind.template).paths), log_level=0)
    assert not made.is_error(), made.get_error()
    return made


def can_write(kind, data):
    tokens, fresh = builtin_chat().vocabulary.encode(f" {json.dumps(data, ensure_ascii=False)}"), matcher(kind)
    return fresh.try_consume_tokens(tokens) == len(tokens) and fresh.is_accepting()


def passes(check, data):
    try:
        check(data)
    except ValueError:
        return False
    return True


def random_values(kind, count):
    """Values from random walks under the grammar, which lean towards ending what is open."""
    vocabulary, start, draw = builtin_chat().vocabulary, matcher(kind), random.Random(0)
    single = [token for token, piece in enumerate(vocabulary.pieces) if len(piece) == 1]
    for _ in range(count):
        walk, text = start.deep_copy(), b""
        while len(text) < 300 and not (walk.is_accepting() and (walk.is_stopped() or draw.random() < 0.3)):
            mask = walk.compute_logit_bias()
            assert not walk.is_error(), walk.get_error()
            allowed = [token for token in single if mask[token]] or [token for token, on in enumerate(mask) if on]
            pieces = [vocabulary.pieces[token] for token in allowed]
            [token] = draw.choices(allowed, [12 if c in b'"]}@:' else 1 if c.isascii() else 0.02 for c in pieces])
            walk.consume_token(token)
            text += vocabulary.pieces[token]
        with suppress(ValueError):  # as the runtime refuses repeated keys, and 1e999
            yield from [jsontext.parse(text.decode())] if walk.is_accepting() else []


FORMATS = [
    ("date", ["2024-02-29", "2000-02-29"], ["2025-02-30", "2025-02-29", "1900-02-29", "20250101", "0000-01-01"]),
    ("date-time", ["2025-01-31T09:00:00.5+01:00"], ["yesterday", "2025-02-29T09:00:00Z", "2025-01-31T09:00:00"]),
    ("time", ["09:00:00Z"], ["09:00:00", "25:00:00Z"]),
    ("duration", ["P1DT2H", "P2W"], ["2 days", "P", "PT"]),
    ("email", ["a.b+c@example.org"], ["a b@example.org", "@", "nobody"]),
    ("idn-email", ["jörg@köln.example"], ["jörg"]),
    ("hostname", ["a-b.example"], ["a b", "-a.example"]),
    ("idn-hostname", ["köln.example"], ["a b"]),
    ("ipv4", ["192.0.2.1"], ["192.0.2.256", "192.0.2.01"]),
    ("ipv6", ["::", "2001:db8::1", "::ffff:192.0.2.1", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3", "1:2:3:4::5:6:7:8"]),
    ("uri", ["https://example.org/a?b#c", "urn:x:y"], ["not a uri", "/a", "https://example.org/ö"]),
    ("uri-reference", ["../a?b", ""], ["a b", "%zz"]),
    ("iri", ["https://example.org/北京"], ["not an iri"]),
    ("iri-reference", ["/北京"], ["a b"]),
    ("uri-template", ["/a/{id}"], ["/a/{id"]),
    ("uuid", [str(uuid.UUID(int=7))], ["7", uuid.UUID(int=7).hex]),
    ("json-pointer", ["", "/a/~0"], ["a", "/~2"]),
    ("relative-json-pointer", ["0#", "1/a"], ["/a"]),
    ("made-up", ["anything"], []),
]


@pytest.mark.parametrize("draft", [{}, *({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 7))])
@pytest.mark.parametrize(("name", "good", "bad"), FORMATS, ids=[row[0] for row in FORMATS])
def test_formats_are_enforced_and_checked(draft, name, good, bad):
    kind = ValueType.of({**draft, "type": "array", "items": {"type": "string", "format": name}})
    assert [text for text in good + bad if can_write(kind, [text])] == good
    assert [text for text in good + bad if passes(kind.check, [text])] == good


def test_what_the_grammar_cannot_hold_is_checked(scripted):
    schema = {"type": "string", "format": "regex"}
    assert scripted([value("a("), value("a+")]).run("Go", returns=schema).answer == "a+"


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 2


class Team(enum.Enum):
    """Who takes the ticket."""

    BILLING = "billing"
    TECH = "tech (2nd line)"


class Cat(BaseModel):
    """It purrs."""

    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    friend: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None


class Aliased(BaseModel):
    size: int = Field(alias="Size")
    city: str = Field(validation_alias=p.AliasPath("places", 0, "city"))


class Strict(BaseModel, strict=True, extra="forbid"):
    at: dt.datetime
    pair: tuple[int, Team]


class Point(NamedTuple):
    x: int
    y: int = 0


def pattern(text):
    return Annotated[str, Field(pattern=text)]


def bounded(kind, **bounds):
    return Annotated[kind, Field(**bounds)]


LOCAL, ZONED = "2026-03-04T14:30:00", "2026-03-04T14:30:00+01:00"
# A type, values that it takes, values that cannot be written, and values that only validation refuses (None: some).
TYPES = [
    (dt.datetime, [LOCAL, ZONED, "2026-03-04 14:30", "2026-03-04"], ["2026-02-29T14:30:00", "now"], []),
    (p.NaiveDatetime, [LOCAL], [ZONED], []),
    (p.AwareDatetime, [ZONED, "2026-03-04T14:30Z"], [LOCAL, "2016-12-31T23:59:60Z"], []),
    (dt.time, ["14:30", "14:30:00.25", "14:30:00Z"], ["24:00"], []),
    (dt.timedelta, ["PT1.5S", "-P1D", "PT1H5S", "P1Y2D", "01:30:00"], ["P", "soon"], ["P999999999Y"]),
    (bounded(dt.date, gt=dt.date(2020, 1, 1)), ["2020-01-02"], [], ["2020-01-01"]),
    (bounded(dt.datetime, le=dt.datetime(2026, 3, 5)), [LOCAL, ZONED], [], ["2026-03-06T00:00:00Z"]),
    (bounded(dt.timedelta, le=dt.timedelta(hours=1)), ["PT60M"], [], ["PT61M"]),
    (Decimal, ["12.50", "-3", "1E+3", 1.5], ["abc", "1,5", "NaN", ""], []),
    (bounded(Decimal, max_digits=4, decimal_places=2), ["-12.50", "1.500", 19.99, -0.07], ["123.4", "1.234", 100], []),
    (bounded(Decimal, max_digits=3), ["123", "1.23", "0.123"], ["12.34", 1000], None),
    (bounded(Decimal, gt=0, le=10, multiple_of=Decimal("0.05")), ["0.15", 0.15], ["-1", 0], ["0", "11", "0.16"]),
    (Fraction, ["1/3", 0.5], ["1/0", "half"], []),
    (complex, ["1+2j"], ["i"], []),
    (uuid.UUID, [str(uuid.UUID(int=7))], ["7"], []),
    (p.UUID4, [str(uuid.UUID(int=7, version=4))], [str(uuid.UUID(int=7, version=1))], []),
    (p.HttpUrl, ["https://example.org/Köln?a[]=1|2"], ["ftp://example.org", "example.org"], ["http://a:b"]),
    (p.AnyUrl, ["mailto:a@example.org", "file:///a"], ["not a url"], ["http://["]),
    (p.PostgresDsn, ["postgresql+asyncpg://u@a.example,b.example/db"], ["mysql://a.example"], None),
    (p.EmailStr, ["jörg@köln.de"], ["a@b", "a"], None),
    (p.IPvAnyAddress, ["192.0.2.1", "::1"], ["home"], []),
    (ipaddress.IPv4Network, ["192.0.2.0/24"], ["192.0.2.0/33"], ["192.0.2.1/24"]),
    (Path, ["a/b c.txt"], [1], []),
    (bytes, ["Köln"], [1], []),
    (set[int], [[2, 1]], [["a"]], None),
    (tuple[int, str], [[1, "a"]], [[1], [1, "a", 2], ["a", 1]], []),
    (Point, [[1], [1, 2]], [[]], []),
    (dict[int, str], [{"-1": "a", "20": "b"}], [{"a": "b"}], []),
    (dict[p.PositiveInt, bool], [{"1": True}], [{"0": True}, {"1": "a"}], []),
    (dict[Size, int], [{"2": 1, "1": 2}], [{"3": 1}], []),
    (dict[Team, int], [{"tech (2nd line)": 1, "billing": 2}], [{"sales": 1}], []),
    (dict[dt.date, int], [{"2024-02-29": 1}], [{"2025-02-29": 1}], []),
    (dict[pattern(r"^\w+$"), int], [{"北京": 1}], [{"a b": 1}], []),
    (Aliased, [{"Size": 1, "places": [{"city": "Oslo"}]}], [{"size": 1}, {"Size": 1, "city": "Oslo"}], []),
    (Annotated[Cat | Dog, Field(discriminator="kind")], [{"kind": "cat", "lives": 1}], [{"kind": "cow"}, {}], []),
    (Dog, [{"kind": "dog", "friend": {"kind": "dog", "friend": {"kind": "cat"}}}], [{"friend": 1}], [{"friend": {}}]),
    (Strict, [{"at": LOCAL, "pair": [1, "billing"]}], [{"at": "2026-03-04", "pair": [1, "billing"]}], []),
    (pattern(r"^\w+$"), ["Köhler", "北京", "हिन्दी"], ["a b", "a\n"], []),
    (bounded(str, pattern=r"^[\w-]+\s\d{2}$", max_length=12), ["Köln-Süd\u00a0٣٣"], ["a 1"], []),
    (pattern(r"^\W\D$"), ["!a"], ["öa", "!٣"], []),
    (pattern(r"\bKöln\b"), ["in Köln."], ["Bonn"], ["Kölner"]),
    (pattern(r"(?i)^köln$"), ["KÖLN"], ["Koln"], []),
    (pattern(r"^[\x{4e00}-\x{9fff}]+\z"), ["北京"], ["a"], []),
    (pattern(re.compile(r"^(?!k)\w+$", re.IGNORECASE)), ["Öl"], ["a b"], ["Köln"]),
    (pattern(re.compile(r"^\w+$", re.ASCII)), ["Koln"], ["Köln"], []),
    (tuple[pattern(re.compile(r"^(.)\1$")), Size], [["aa", 1]], [["aa", 3]], [["ab", 1]]),
    (bounded(float, gt=0, lt=1), [0.5], [0, 0.0, 1, 1.0], []),
    (bounded(int | float, gt=3), [3.5, 4], [3], []),
    (bounded(int, multiple_of=5), [10, 0, -10], [7], [-7]),
    (bounded(float, multiple_of=0.01), [19.99, 0.07, -0.07], [0.001], [-0.001]),
    (tuple[bounded(float, multiple_of=1e-18), Size], [[0, 1]], [[0, 3]], None),
    (bounded(int, ge=0, le=10**30), [10**25], [-1], [10**31]),
    (bounded(Decimal | int, gt=Decimal("1.5")), ["2"], ["two"], None),
    (enum.Flag("Access", "READ WRITE"), [1, 3], [4], []),
]


@pytest.mark.parametrize(("spec", "good", "unwritable", "invalid"), TYPES)
def test_pydantic_is_the_judge_with_or_without_the_python_type(spec, good, unwritable, invalid):
    kind, values = ValueType.of(spec), [*good, *unwritable, *(invalid or ())]
    stored = ValueType.of(kind.schema)
    assert [data for data in values if passes(lambda x: p.TypeAdapter(spec).validate_json(json.dumps(x)), data)] == good
    assert [data for data in values if passes(kind.check, data)] == good
    assert [data for data in values if passes(stored.check, data)] == good
    assert [data for data in good + unwritable if can_write(stored, data)] == good


@pytest.mark.parametrize("spec", [spec for spec, _, _, invalid in TYPES if invalid == []])
def test_what_can_be_written_is_valid(spec):
    kind = ValueType.of(spec)
    written = list(random_values(kind, 25))
    assert written and [data for data in written if not passes(kind.check, data)] == []


def test_a_time_without_a_zone_is_asked_for_and_returned(scripted):
    runtime = scripted([value(LOCAL)])
    assert runtime.run("When?", returns=p.NaiveDatetime).answer == LOCAL
    assert "YYYY-MM-DDThh:mm:ss with no zone" in runtime.engine.prompts[0]
    assert "in the past" in ValueType.of(p.PastDate).description


@pytest.mark.parametrize("error", [TypeError("odd"), KeyError("odd"), type("Mine", (Exception,), {})("odd")])
def test_any_exception_of_a_validator_leads_to_a_retry(scripted, error):
    def even(number):
        if number % 2:
            raise error
        return number

    spec = Annotated[int, p.AfterValidator(even)]
    with pytest.raises(ValueError, match=f"{type(error).__name__}: .*odd") as raised:
        ValueType.of(spec).check(1)
    assert raised.value.__cause__ is error
    assert scripted([value(1), value(2)]).run("Go", returns=spec).answer == 2
    assert scripted(lambda _: value(1)).run("Go", returns=spec).status == "failed"


def described(text, **schema):
    return {**schema, "description": text}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (int | None, "integer or null"),
        (list[str], "list of text"),
        (Annotated[int, Field(description="In cents.")], "integer (In cents.)"),
        (Team, '"billing" or "tech (2nd line)" (Who takes the ticket.)'),
        (Team | None, '"billing" or "tech (2nd line)" (Who takes the ticket.) or null'),
        ({"type": "string", "oneOf": [described("Money.", const="a"), {"const": "b", "title": "Bugs"}]},
         '"a" (Money.) or "b" (Bugs)'),
        (described("Beside.", **{"$ref": "#/$defs/n", "$defs": {"n": described("Behind.", type="integer")}}),
         "integer (Beside. Behind.)"),
    ],
)  # fmt: skip
def test_descriptions(spec, expected):
    assert ValueType.of(spec).description == expected


@pytest.mark.parametrize("spec", [Cat, list[Cat], Cat | int, dict[str, Cat], Dog])
def test_a_docstring_reaches_the_model(spec):
    assert "It purrs." in ValueType.of(spec).description


def test_a_union_shows_each_definition_once():
    assert ValueType.of(Annotated[Cat | Dog, Field(discriminator="kind")]).description.count("It purrs.") == 1


def test_a_long_schema_keeps_its_descriptions():
    fields = {f"field{n}": described(f"Box {n}.", type="string", maxLength=9) for n in range(300)}
    assert "field299: Box 299." in ValueType.of({"type": "object", "properties": fields}).description


def test_a_summary_has_descriptions_and_defaults():
    def route(team: Team, pets: list[Cat], at: dt.time | None = None): ...

    summary = from_function(route).signature.summary
    assert all(text in summary for text in ("team: Who takes the ticket.", "It purrs.", "hh:mm:ss"))
    properties = {"n": described("How many.", type="integer", default=5), "q": {"type": "string", "default": None}}
    parameters = described("One page.", type="object", properties=properties)
    assert (
        Signature("find", "Finds.", parameters).summary
        == "find(n?: integer = 5, q?: text). Finds. One page. n: How many."
    )
    assert "A tag." in Signature("tag", "", {"additionalProperties": described("A tag.", type="string")}).summary
