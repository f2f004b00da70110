"""The tables benchmark's questions, scoring and harness, without a model or the public data."""

import json
import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import httpx
import pytest
from helpers import leaf, loop, ret
from lib.shared import common
from lib.tables import accuracy, analyst, baselines, reading, report, routing
from lib.tables.database import Database
from lib.tables.matching import is_right
from lib.tables.question import Question, as_csv, draw

import treadle
from treadle.testing import ScriptedEngine

SMALL = Question("small", "analyst", "small", "How many?", {"t": "a b,order\n1,x\n2,\n"}, [[2]])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Made-up stand-ins for the public sets."""
    folder, sets = tmp_path_factory.mktemp("data"), {}
    for spec in [*reading.entries("test").values(), *reading.entries("tune").values()]:
        rows = sets.setdefault(spec["data"], [])
        for label in [*spec["labels"]] * 24:
            rows.append({"text": f"A made-up text, number {len(rows):04}", "source": spec.get("source"), "gold": label})
        rows.sort(key=lambda row: (row["source"], row["gold"]))
    wiki = {"question": "how many rows?", "csv": "a,b\n1,x\n2,y\n", "gold": "2"}
    sets["wikitables"] = [{**wiki, "id": "good"}, {**wiki, "id": "bad", "csv": "a,b\n1,x\n2,refuse\n"}]
    for name, rows in sets.items():
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return folder


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A mock of vLLM's chat API. Progress is saved in a folder of the test's own."""
    monkeypatch.setattr(common, "ROOT", tmp_path)

    class Handler(BaseHTTPRequestHandler):
        def reply(self, body, status=200):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            self.reply({"data": [{"id": "served"}]})

        def do_POST(self):
            mock.seen.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            text = "SELECT count(*) FROM data;\n" if body["stop"] == ["```"] else " 3"
            usage = {"prompt_tokens": 50, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 32}}
            status = 500 if len(mock.seen) == mock.fails_at else 200
            self.reply({"choices": [{"message": {"content": text}}], "usage": usage}, status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.seen, mock.fails_at = [], None
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        yield mock
        mock.shutdown()


def evaluate(server, data, arguments, engine=None):
    given = ["--engine", f"http://127.0.0.1:{server.server_port}", "--model", "m", "--data", str(data)]
    options = accuracy.options_from([*given, "--split", "tune", "--concurrency", "1", "--show", *arguments.split()])
    return accuracy.evaluate(options, engine)


def check_ties(database, sql):
    if ending := re.fullmatch(r"(.* ORDER BY .*?)( LIMIT \d+)?", sql):
        up, down = (database.rows(f"{ending[1]}, 1 {way}{ending[2] or ''}") for way in ("ASC", "DESC"))
        assert up == down, sql


@pytest.mark.parametrize(("split", "sizes"), [("test", (60, 30)), ("tune", (20, 12))])
def test_every_gold_answer_is_clear_and_only_it_is_accepted(split, sizes, data):
    plain, read = list(analyst.questions(split)), list(reading.questions(split, data))
    assert (len(plain), len(read)) == sizes
    for question in plain + read:
        gold = question.gold
        assert gold and all(cell is not None and (cell or cell is False) for row in gold for cell in row), question.id
        assert is_right(question, gold) and is_right(question, [dict(enumerate(row)) for row in gold])
        last = gold[-1][-1]
        changed = not last if isinstance(last, bool) else f"{last}x" if isinstance(last, str) else last * 1.1
        for wrong in (None, [], gold[:-1], [*gold, gold[0]], [*gold[:-1], [*gold[-1][:-1], changed]]):
            assert not is_right(question, wrong), question.id
        assert is_right(question, gold[::-1]) != question.ordered
        assert not any("gold" in text.partition("\n")[0] for text in question.tables.values())
    for schema, entries in analyst.entries(split).items():
        with Database(analyst.SCHEMAS[split][schema]()) as database:
            for entry in entries:
                check_ties(database, entry["sql"])
    for name, spec in reading.entries(split).items():
        with Database({name: as_csv(reading.labelled_rows(name, spec, split, data))}) as database:
            for entry in spec["questions"]:
                check_ties(database, entry["sql"])


@pytest.mark.parametrize(
    ("gold", "options", "right", "wrong"),
    [
        ([[1200]], {}, [1200.0, "1,200", [1200], {"n": 1200}, [{"a": "x", "n": 1200}]], [1200.4, [1200, 7], True]),
        ([[12.345]], {}, [12.3, 12.35, "12.345"], [12, 12.4, 1234.5, float("nan")]),
        ([[0.1234]], {"share": True}, [0.12, 12.3, "12.34%"], [0.1, 0, 1.234]),
        ([["Oslo"]], {}, ["oslo", ["Oslo", 4], {"Oslo": 4}], [["Oslo", "Rome"], {"Oslo": 4, "Rome": 3}, "Oslo, Rome"]),
        ([["2024-03"]], {}, ["2024-03-01T00:00:00"], ["2024-03-02"]),
        ([[True]], {}, ["Yes", [[True]]], [False, 1.5]),
        ([["a", "b"]], {}, [["a", "b"], {"from": "a", "to": "b"}], ["a", ["a", "a"]]),
        (
            [["a", 1], ["b", 2]],
            {},
            [{"b": 2, "a": 1}, [[2, "b", 0], [1, "a", 0]], {"k": ["a", "b"], "n": [1, 2]}, {"x": {"a": 1, "b": 2}}],
            [{"a": 2, "b": 1}, ["a", "b"], [["a", 1], ["a", 1]]],
        ),
        ([["a"], ["b"]], {"ordered": True}, [["a", "b"], {"a": 9, "b": 8}], [["b", "a"]]),
        ([["14 weeks"]], {"family": "wikitables"}, [14, "14 Weeks.", [[14], [14]]], [15, [14, 15], None]),
        ([['"Café" (live)[2]']], {"family": "wikitables"}, ["cafe", [{"t": "“Café”"}]], ["cafes", []]),
        ([["11 Dec 1994"]], {"family": "wikitables"}, ["1994-12-11"], [11, "1994"]),
    ],
)
def test_scoring_is_fair_to_form(gold, options, right, wrong):
    question = replace(SMALL, gold=gold, **options)
    assert [answer for answer in right + wrong if is_right(question, answer)] == right


@pytest.mark.parametrize(
    ("sql", "error", "route"),
    [
        (
            "SELECT count(*) FROM t WHERE site LIKE 'a%' AND ASK(t.\"My Text\", 'Does it LIKE it?')",
            None,
            "ask or label",
        ),
        ("SELECT label(lower(\"my text\"), 'a', 'b') LIKE 'a' FROM t", "the `items` limit of 0", "ask or label"),
        ("FROM t WHERE ask(\"My Text\", 'Bad?') OR lower(\"My Text\") NOT ILIKE '%good%'", None, "pattern"),
        ("FROM t WHERE \"My Text\" SIMILAR TO '.*bad.*'", None, "pattern"),
        ("FROM t WHERE \"My Text\" LIKE '%bad%'", None, "pattern"),
        ("FROM t WHERE contains(\"My Text\", 'bad')", None, "pattern"),
        ("FROM t WHERE ask(site, 'Is My Text bad?')", None, "neither"),
        ("FROM u WHERE ask(\"My Text\", 'Bad?')", "there is no table u", "neither"),
    ],
)
def test_routing_looks_at_the_executed_query(sql, error, route):
    step = {"instruction": {"op": "read"}, "sql": sql, "error": error, "limit": False}
    assert routing.route({"steps": [step]}, "My Text") == route


def test_draws_are_nested_spread_and_in_order():
    questions = [replace(SMALL, id=f"{schema}{n}", schema=schema) for schema in "abc" for n in range(5)]
    three, seven = ([question.id for question in draw(questions, count)] for count in (3, 7))
    assert [name[0] for name in three] == ["a", "b", "c"] and set(three) < set(seven) and seven == sorted(seven)
    assert draw(questions, None) == questions


def test_the_baseline_sees_the_schema_and_its_queries_are_confined(tmp_path):
    assert '2 rows\n"a b" BIGINT, -- e.g. 1, 2\n"order" VARCHAR, -- \'x\', NULL' in Database(SMALL.tables).describe()
    (file := tmp_path / "other.csv").write_text("a\n1\n")
    for reply in (f"FROM '{file}'", "SELECT nothing FROM t", "SET threads = 2"):
        assert baselines.answered("sql", SMALL, {"reply": reply})["status"] == "failed"
    assert not is_right(SMALL, baselines.answered("sql", SMALL, {"reply": ""})["answer"])
    with Database({}) as database, pytest.raises(duckdb.InterruptException):
        database.rows("SELECT sum(hash(range)) FROM range(1000000000000)", seconds=0.05)


def test_a_stopped_run_resumes_and_only_treadle_depends_on_the_product(server, data, monkeypatch):
    def load(file, load=treadle.load):
        if "refuse" in file.read_text():
            raise treadle.UsageError(f"cannot read {file}")
        return load(file)

    monkeypatch.setattr(treadle, "load", load)
    engine, server.fails_at = ScriptedEngine(lambda prompt: ret("len(data)")), 2
    with pytest.raises(httpx.HTTPStatusError):
        evaluate(server, data, "--families wikitables", engine)
    scored = evaluate(server, data, "--families wikitables", engine)
    assert (len(server.seen), len(engine.prompts), server.seen[0]["model"]) == (5, 1, "served")
    ours, sql, direct = report.figures(scored)
    assert (ours["solved"], ours["refused"], ours["a call for each row"], sql["solved"]) == ("1/2", 1, 0, "2/2")
    assert (direct["wrong but done"], direct["computed tokens"], direct["decoded tokens"]) == (2, 18, 7)
    assert sql["treadle minus this"] == "-50 [-100, +0]" and "Refused, bad: " in report.report(scored)
    monkeypatch.setattr(common, "PRODUCT", common.PRODUCT[1:])
    evaluate(server, data, "--families wikitables", engine := ScriptedEngine([ret("len(data)")]))
    assert (len(server.seen), len(engine.prompts)) == (5, 1)


def test_a_loop_of_leaves_is_counted_and_stopped(server, data):
    looping = ScriptedEngine([loop("trips", leaf("Is it so?", returns="boolean"))])
    [trial] = evaluate(server, data, "--families analyst --methods treadle --first 1", looping)
    assert (trial.solved, trial.each_row, trial.record["status"]) == (False, True, "limit")
    step = loop("survey", leaf("Is it so?", returns="boolean"))
    [trial] = evaluate(server, data, "--families reading --first 1", ScriptedEngine([step]))
    assert (trial.solved, trial.route, trial.record["loops"]) == (None, "loop", 0)
    engine = ScriptedEngine([step, ret("sum(results)")], lambda prompt: False)
    trial, _ = evaluate(server, data, "--families reading --first 1 --read-rows", engine)
    assert (trial.solved, trial.route, trial.record["status"]) == (False, "loop", "done")
