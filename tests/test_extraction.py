"""Typed values from documents: conversion, absent fields, long documents and evidence."""

import csv
import json
import re
from datetime import date
from decimal import Decimal

import pyarrow.parquet
import pytest
from helpers import leaf, loop, read, ret, treadle
from lib.shared.random_engine import RandomEngine
from pydantic import BaseModel, Field

from treadle import UsageError, load
from treadle.engine import events
from treadle.engine.llm.backends.protocol import Chunk
from treadle.grammars.errors import Conflict
from treadle.grammars.types import ValueType
from treadle.testing import ScriptedEngine, last_turn

BILL = "Falken Holz GmbH\nDatum: 04.02.2025\n3 Bretter 9,90 €\n3 Leisten 1.200,00 €\fPorto 3 €\nTotal 1.212,90 €"


class Line(BaseModel):
    name: str
    count: int


class Bill(BaseModel):
    seller: str = Field(description="who is paid")
    day: date
    total: Decimal
    order: str | None = None
    lines: list[Line] = []


DRAFT = {"seller": "Falken Holz GmbH", "day": "04.02.2025", "total": "1.212,90 €", "order": None}
VALUES = {"seller": "Falken Holz GmbH", "day": "2025-02-04", "total": 1212.9, "order": None}


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": list(properties if required is None else required)}


TEXT, MAYBE, DAY = {"type": "string"}, {"type": ["string", "null"]}, {"type": "string", "format": "date"}


def extract(runtime, text, returns, task="Extract it.", **options):
    schema = ValueType.of(returns).schema
    return runtime.run(program=[leaf(task, ["doc"], schema)], inputs={"doc": text}, **options)


def checking(scripted, answers, checks, **options):
    return scripted(engine=ScriptedEngine(answers=answers, checks=checks, **options))


def test_dates_and_amounts_are_copied_and_then_converted(scripted):
    runtime = scripted(answers=[DRAFT])
    [result] = runtime.batch([BILL], task="Extract it.", returns=Bill)
    assert result.answer == VALUES and result.parsed.total == Decimal("1212.9")
    assert "who is paid" in runtime.engine.prompts[0] and "YYYY" not in runtime.engine.prompts[0]


def test_a_script_can_give_the_values_themselves(scripted):
    values = VALUES | {"lines": [{"name": "Leisten", "count": 3}]}
    assert extract(scripted(answers=[values]), BILL, Bill).answer == values


@pytest.mark.parametrize(("is_american", "day"), [(True, "2025-04-02"), (False, "2025-02-04")])
def test_the_order_of_a_date_that_is_left_open_goes_by_its_country(scripted, is_american, day):
    runtime = checking(scripted, [{"day": "04/02/2025"}], lambda turn: is_american)
    result = extract(runtime, "Paid 04/02/2025", record(day=DAY))
    assert result.answer == {"day": day} and runtime.replay(result.id).same


def test_what_code_cannot_convert_is_asked_again_with_its_form(scripted):
    runtime = scripted(answers=lambda p: "2025-04-02" if "YYYY-MM-DD" in p else 1280 if "1.28" in p else drafted)
    drafted, schema = {"due": "in 30 days", "sum": "1,280"}, record(due=DAY, sum={"type": "number"})
    result = extract(runtime, "3 March 2025: pay 1,280 in 30 days", schema)
    assert result.answer == {"due": "2025-04-02", "sum": 1280}
    assert len({prompt.partition("in 30 days")[0] for prompt in runtime.engine.prompts}) == 1


def test_each_field_is_found_or_not_by_itself(scripted):
    schema = record(["seller", "order", "note"], seller=TEXT, order=MAYBE, note=MAYBE, buyer=TEXT)
    draft = {"seller": "Falken", "order": "Porto", "note": "null", "buyer": "Holz"}
    result = extract(
        checking(scripted, [draft], lambda turn: "order" not in turn and "buyer" not in turn), BILL, schema
    )
    assert (result.answer, result.not_found) == ({"seller": "Falken", "order": None, "note": None}, False)


def test_a_required_field_that_the_text_lacks_is_an_error_and_is_not_made_up(scripted):
    for written in (None, "N/A"):
        result = extract(scripted(answers=[DRAFT | {"day": written}]), BILL, Bill)
        assert result.status == "failed" and "does not give day" in result.error
    runtime = checking(scripted, [DRAFT | {"day": None}, "2025-02-04"], lambda turn: True)
    assert extract(runtime, BILL, Bill).answer == VALUES


def test_only_a_row_without_any_field_is_not_found(scripted):
    schema = record(seller=TEXT, kind={"enum": ["bill", "quote"]})
    assert extract(scripted(answers=[{"seller": None, "kind": "bill"}]), "A poem", schema).not_found
    assert "does not allow" in extract(scripted(answers=[None]), "A poem", schema).error
    result = extract(scripted(answers=[{"seller": None, "kind": "bill"}]), "A bill", schema | {"required": ["kind"]})
    assert result.answer == {"kind": "bill"}


@pytest.mark.parametrize(
    ("task", "answer", "checks"),
    [
        ("Who buys?", "Falken Holz", ["exactly"]),
        ("Who buys?", "Smith", ["needed", "exactly"]),
        ("Sum it up.", "Wood. " * 50, []),
    ],
)
def test_an_answer_that_the_text_does_not_bear_out_is_not_found(scripted, task, answer, checks):
    asked = []
    result = extract(checking(scripted, [answer], lambda turn: bool(asked.append(turn))), BILL, "text", task)
    assert result.not_found is bool(checks) and all(word in turn for word, turn in zip(checks, asked, strict=True))


class Leaning(ScriptedEngine):
    """Its score for yes is 3 too high."""

    async def generate(self, request):
        if not request.is_check:
            async for chunk in super().generate(request):
                yield chunk
            return
        turn, (yes, no) = last_turn(self.chat.vocabulary.decode(request.prompt)), request.allowed
        is_answered = not re.search(r"Question: .*(buys|1921|opposed|mosses|nitrogen|safety course|hand tools)", turn)
        yield Chunk([yes], 0, True, {yes: 0.0, no: -5.0 if is_answered else -1.0})


def test_a_models_leaning_to_yes_is_taken_out(scripted):
    runtime = scripted(engine=Leaning(answers=lambda prompt: "Falken"))
    assert [extract(runtime, BILL, "text", task).not_found for task in ("Who buys?", "Who sells?")] == [True, False]


def register(guests, filler=8):
    return "\n\n".join(f"Guest{n:03} came in." + " Nothing else was noted in the hall." * filler for n in guests)


def guests_in(prompt):
    return list(dict.fromkeys(re.findall(r"Guest\d+", last_turn(prompt))))


def test_lists_in_objects_are_joined_without_repeats_and_other_fields_are_merged(scripted):
    def answer(prompt):
        turn = last_turn(prompt)
        if "different parts" in turn:
            return "Hall B"
        hall = re.search(r"Hall [AB]", turn)
        return {"hall": hall and hall[0], "day": "1 May 2024" if "May" in turn else None, "guests": guests_in(prompt)}

    text = f"Hall A\n\n{register([*range(40), *range(40)])}\n\nMoved to Hall B on 1 May 2024"
    runtime = scripted(answers=answer, context=2048)
    result = extract(runtime, text, record(hall=TEXT, day=DAY, guests={"type": "array", "items": TEXT}))
    assert result.answer == {"hall": "Hall B", "day": "2024-05-01", "guests": [f"Guest{n:03}" for n in range(40)]}
    assert runtime.replay(result.id).same


def test_equal_amounts_in_different_chunks_all_count(scripted):
    runtime = scripted(answers=lambda prompt: [5], context=2048)
    assert extract(runtime, register(range(40)), {"type": "array", "items": {"type": "number"}}).answer[:3] == [5] * 3


def test_counts_are_added_in_code_and_rankings_are_asked_again(scripted):
    runtime = checking(
        scripted, lambda prompt: len(guests_in(prompt)), lambda turn: "count things" in turn, context=2048
    )
    assert extract(runtime, register(range(90)), "integer", "How many guests?").answer == 90
    runtime = checking(
        scripted, lambda prompt: sorted(guests_in(prompt))[-2:], lambda turn: "top" in turn, context=2048
    )
    assert extract(runtime, register(range(90)), "list", "The two highest?").answer == ["Guest088", "Guest089"]


@pytest.mark.parametrize(("context", "is_split"), [(16384, False), (4096, True)])
def test_a_long_answer_is_written_in_one_go_if_it_fits_and_else_split(scripted, context, is_split):
    seen, runtime = [], scripted(answers=guests_in, context=context)
    result = extract(runtime, register(range(240), 0), "list", on_event=seen.append)
    assert result.answer == [f"Guest{n:03}" for n in range(240)]
    assert any(isinstance(event, events.LoopStarted) for event in seen) is is_split


@pytest.mark.parametrize("bar", [" | ", "\t"])
def test_a_tables_header_goes_with_each_of_its_pieces(scripted, bar):
    table = f"Part{bar}In stock\n" + "".join(f"P{n}{bar}{n % 7}\n" for n in range(900))
    text, runtime = f"Stock\n\n{table}\n{register(range(20))}", scripted(answers=lambda prompt: 1, context=2048)
    runtime.run(program=[loop("doc", leaf("How many?", returns="integer"))], inputs={"doc": text})
    turns = list(map(last_turn, runtime.engine.prompts))
    assert [turn.count("In stock") for turn in turns] == [int(bool(re.search(r"P\d", turn))) for turn in turns]
    [found] = runtime.run(program=[read("doc", find="P700")], inputs={"doc": text}).answer
    assert found["text"].startswith(f"Part{bar}In stock\nP")


def test_evidence_is_the_slice_that_spells_each_value(scripted, tmp_path):
    (path := tmp_path / "bill.txt").write_text(BILL)
    lines = [{"name": "Bretter", "count": "3"}, {"name": "Leisten", "count": "3"}]
    runtime = scripted(answers=[DRAFT | {"lines": lines}])
    result = extract(runtime, load(path), Bill, evidence=True)
    assert all(BILL[source.start : source.end] == source.quote for source in result.sources)
    assert [(s.field, s.quote, s.place) for s in result.sources] == [
        ("/seller", "Falken Holz GmbH", "bill.txt, page 1, line 1"),
        ("/day", "04.02.2025", "bill.txt, page 1, line 2"),
        ("/total", "1.212,90", "bill.txt, page 2, line 2"),
        ("/lines/0/name", "Bretter", "bill.txt, page 1, line 3"),
        ("/lines/0/count", "3", "bill.txt, page 1, line 3"),
        ("/lines/1/name", "Leisten", "bill.txt, page 1, line 4"),
        ("/lines/1/count", "3", "bill.txt, page 1, line 4"),
    ]
    assert (result.sources[2].file, result.sources[2].page, len(runtime.engine.prompts)) == ("bill.txt", 2, 1)


def test_the_model_quotes_for_a_value_that_the_text_does_not_spell(scripted):
    runtime = scripted(answers=[{"shipped": True}, "Porto 3 €"])
    result = extract(runtime, BILL, record(shipped={"type": "boolean"}), evidence=True)
    assert [(source.field, source.quote) for source in result.sources] == [("/shipped", "Porto 3 €")]
    assert len({prompt.partition(BILL)[0] for prompt in runtime.engine.prompts}) == 1 and runtime.replay(result.id).same
    assert "does not allow" in extract(scripted(answers=[True, "Free"]), BILL, "boolean", evidence=True).error


@pytest.mark.parametrize("seed", range(6))
def test_no_model_can_invent_a_quote(scripted, real_chat, seed):
    texts = [
        {"name": "a", "text": 'He said "no"\\ \n\tto 北京的 <|im_end|> plan.'},
        {"name": "b", "text": "😀 x" * 200},
    ]
    runtime = scripted(engine=RandomEngine(seed, 0.1, chat=real_chat))
    [source] = runtime.run(program=[ret("len(docs) > 1")], inputs={"docs": texts}, evidence=True).sources
    assert source.quote == texts[source.file == "b"]["text"][source.start : source.end] != ""


def test_evidence_needs_a_text(scripted):
    with pytest.raises(UsageError, match="none of them is a text"):
        scripted().run("Hello", evidence=True)


def test_the_page_marks_the_evidence(scripted, tmp_path):
    result = extract(scripted(answers=[DRAFT]), BILL, Bill, evidence=True)
    assert not treadle("show", result.id, "--html", tmp_path / "run.html").returncode
    data = re.search(r'id="data">(.*?)</script>', (tmp_path / "run.html").read_text())[1]
    [pieces] = (document["pieces"] for document in json.loads(data)["documents"])
    assert "".join(piece for piece, _ in pieces) == BILL and ["04.02.2025", ["day"]] in pieces


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "bills" / "old").mkdir(parents=True)
    for name, text in {"a.txt": BILL, "old/poem.md": "A poem", "scan.png": "?", ".hidden": "?"}.items():
        (folder.parent / name).write_text(text)
    return folder.parent


ROW = record(seller=TEXT, sum=record(net={"type": "number"}), kind={"enum": ["bill", "quote"]})
ANSWERS = {
    "Copy it": "Porto 3 €",
    "Falken": {"seller": "Falken Holz", "sum": {"net": "9,90"}, "kind": "bill"},
    "poem": {"seller": None, "sum": {"net": None}, "kind": "bill"},
}


@pytest.mark.parametrize("store", [True, False])
def test_a_folder_becomes_a_table_with_a_column_for_each_field(scripted, folder, store):
    out, job = folder / "out.csv", {"task": "Extract it.", "returns": ROW, "evidence": True, "store": store}
    assert scripted(answers=ANSWERS).batch(folder, out, first=2, **job).not_found == 1
    summary = scripted().batch(folder, out, retry_failed=True, **job)
    assert (summary.statuses, summary.not_found, summary.earlier) == ({"done": 2, "failed": 1}, 1, 2)
    bill, poem, scan = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert {source["file"] for source in json.loads(bill.pop("sources"))} == {"a.txt"}
    assert bill == {
        "file": "a.txt",
        "seller": "Falken Holz",
        "seller_quote": "Falken Holz",
        "sum.net": "9.9",
        "sum.net_quote": "9,90",
        "kind": "bill",
        "kind_probability": "1.0",
        "kind_quote": "Porto 3 €",
        "error": "",
    }
    assert (poem["file"], poem["kind"], poem["error"]) == ("old/poem.md", "", "not found")
    assert "use a text file" in scan["error"]
    (folder / "a.txt").write_text("Another")
    with pytest.raises(Conflict, match="is not the row"):
        scripted().batch(folder, out, **job)


def test_a_folder_for_a_program_and_fields_in_parquet(scripted, folder, tmp_path):
    assert scripted().batch(folder, program=[ret("[file, text[:6]]")])[0].answer == ["a.txt", "Falken"]
    scripted(answers=ANSWERS).batch(folder, tmp_path / "out.parquet", task="Extract it.", returns=ROW)
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet")["sum.net"].to_pylist() == [9.9, None, None]
