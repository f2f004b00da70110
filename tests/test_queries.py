"""SQL over a run's tables, and the leaves within it."""

import datetime
import decimal
import json

import pandas
import polars
import psutil
import pyarrow
import pytest
from helpers import call, leaf, loop, ret, treadle, var, write
from pyarrow import parquet
from pydantic import BaseModel

from treadle import UsageError, load, load_table, tool
from treadle.engine import events
from treadle.engine.data.table import Table
from treadle.engine.tools import sandbox
from treadle.testing import last_turn

GIVE_UP = {"op": "return", "error": "I cannot"}
ORDERS = [
    {"id": 1, "region": "north", "amount": 10.5, "day": "2024-01-31", "note": "awful box"},
    {"id": 2, "region": "south", "amount": 20, "day": "2024-02-01", "note": "fine"},
    {"id": 3, "region": "north", "amount": None, "day": "2024-02-29", "note": "awful box"},
    {"id": 4, "region": "north", "amount": 4, "day": "2024-03-01", "note": "lovely"},
    {"id": 5, "region": "west", "amount": 1, "day": "2024-03-02", "note": None},
    {"id": 6, "region": "west", "amount": 2, "day": "2024-03-03", "note": "awful wait"},
]
INPUTS = {"orders": ORDERS, "regions": [{"region": "north", "lead": "A"}, {"region": "south", "lead": "B"}]}


def sql(text, into=None):
    return {"op": "read", "sql": text} | ({"into": into} if into else {})


def judge(prompt):
    is_awful = "awful" in last_turn(prompt)
    return is_awful if "true or false" in prompt or "boolean" in last_turn(prompt) else "bad" if is_awful else "good"


@pytest.fixture
def runtime(scripted):
    return scripted(answers=judge)


def asked(runtime):
    return sorted(last_turn(prompt).split("\n")[0].removeprefix("Text: ") for prompt in runtime.engine.prompts)


def test_a_query_joins_groups_and_knows_dates(runtime):
    query = """SELECT lead, month(day) AS month, sum(amount) AS total, max(day) AS last
               FROM Orders JOIN regions USING (region) GROUP BY ALL ORDER BY ALL"""
    result = runtime.run(program=[sql(query, "rows"), ret("[rows[0], len(rows)]")], inputs=INPUTS)
    assert result.answer == [{"lead": "A", "month": 1, "total": 10.5, "last": "2024-01-31"}, 4]
    assert result.usage.model_requests == 0 and runtime.replay(result.id).same


def test_results_of_tools_and_queries_are_tables_and_a_parameter_stays_text(scripted):
    def stock() -> pandas.DataFrame:
        return pandas.DataFrame({"name": ["it's", "x"], "n": [2.0, float("nan")]})

    program = [
        call("stock", "stock"),
        sql("SELECT * FROM stock WHERE n IS NOT NULL", "known"),
        loop("names", [sql("SELECT count(*) AS n FROM known WHERE name = $item")]),
    ]
    result = scripted(tools=[stock]).run(program=program, inputs={"names": ["it's", "' OR ''='"]})
    assert result.answer == [[{"n": 1}], [{"n": 0}]]


class Top(BaseModel):
    region: str
    n: int


COUNTS = "SELECT region, count(*) AS n FROM orders GROUP BY 1 ORDER BY 2 DESC"


@pytest.mark.parametrize(
    ("query", "returns", "answer"),
    [
        ("SELECT sum(id) FROM orders", int, 21),
        ("SELECT sum(id) AS n FROM orders", None, [{"n": 21}]),
        ("SELECT sum(id) FROM orders", str, "21"),
        ("SELECT max(day) FROM orders", datetime.date, "2024-03-03"),
        ("SELECT region FROM orders WHERE id < 3 ORDER BY id", list[str], ["north", "south"]),
        ("SELECT id FROM orders WHERE id = 3", list[int], [3]),
        ("SELECT id FROM orders WHERE id = 9", list[int], []),
        (COUNTS, dict[str, int], {"north": 3, "west": 2, "south": 1}),
        (f"{COUNTS} LIMIT 1", dict[str, int], {"north": 3}),
        (f"{COUNTS} LIMIT 1", Top, {"region": "north", "n": 3}),
        (f"{COUNTS} LIMIT 1", list[Top], [{"region": "north", "n": 3}]),
        (f"{COUNTS} LIMIT 2", str, "north, 3\nwest, 2"),
        ("SELECT sum(id) FROM orders WHERE id > 9", int, None),
    ],
)
def test_an_answer_has_the_type_that_was_asked_for(runtime, query, returns, answer):
    result = runtime.run(program=[sql(query)], inputs=INPUTS, returns=returns)
    assert (result.status, result.answer, result.not_found) == ("done", answer, answer is None)


def test_several_rows_are_never_cut_down_to_one_value(runtime):
    assert "a table of 3 rows" in runtime.run(program=[sql(COUNTS)], inputs=INPUTS, returns=int).error


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM read_text('{file}')",
        "SELECT * FROM '{file}'",
        "COPY orders TO '{file}'",
        "SELECT 1; SELECT 2",
        "SET threads = 1",
        "INSTALL json",
        "SELECT current_setting('threads')",
        "SELECT * FROM duckdb_settings()",
        "WITH a AS (SELECT * FROM pg_settings), pg_settings AS (SELECT 1) SELECT * FROM a",
        "SELECT * FROM information_schema.tables",
        "SELECT * FROM query('SELECT 1')",
        "SHOW TABLES",
        "SELECT ask(note, region) FROM orders",
    ],
)
def test_a_query_reaches_nothing_but_the_variables(runtime, tmp_path, query):
    (file := tmp_path / "mine.csv").write_text("a\n1\n")
    with pytest.raises(UsageError, match="step 0"):
        runtime.run(program=[sql(query.format(file=file))], inputs=INPUTS)
    assert file.read_text() == "a\n1\n"


@pytest.mark.parametrize(
    ("query", "limits"),
    [
        ("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r", {"expr_seconds": 0.5}),
        ("SELECT len(range(id * 20000000)) FROM orders", {"value_bytes": 100_000}),
        ("SELECT * FROM range(100000)", {"value_bytes": 100_000}),
    ],
)
def test_a_query_keeps_to_the_limits_and_the_next_one_runs(scripted, query, limits):
    before = set(psutil.Process().children())
    with scripted() as runtime:
        result = runtime.run(program=[sql(query)], inputs=INPUTS, limits=limits)
        assert result.status == "limit" and f"`{next(iter(limits))}`" in result.error
        assert runtime.run(program=[sql("SELECT 1")], returns=int).answer == 1
    assert set(psutil.Process().children()) <= before


AWFUL = "ask(note, 'Is it a complaint?')"


@pytest.mark.parametrize(
    ("query", "answer", "read"),
    [
        (f"SELECT count(*) FROM orders WHERE {AWFUL} AND id % 3 != 0", 1, ["awful box", "fine", "lovely"]),
        (f"SELECT count(*) FROM orders WHERE region = 'north' AND NOT {AWFUL}", 1, ["awful box", "lovely"]),
        (f"SELECT count(*) FROM orders WHERE {AWFUL} OR region != 'west'", 5, ["awful wait"]),
        (f"SELECT count(*) FROM orders JOIN regions USING (region) WHERE {AWFUL} AND lead = 'B'", 0, ["fine"]),
        (
            f"SELECT count(*) FROM orders o JOIN regions r ON o.region = r.region WHERE {AWFUL}",
            2,
            ["awful box", "fine", "lovely"],
        ),
        (f"SELECT count(*) FROM orders WHERE {AWFUL} AND id IN (SELECT 6)", 1, ["awful wait"]),
        (
            f"WITH a AS (SELECT id, {AWFUL} AS bad FROM orders) SELECT count_if(bad) FROM a WHERE id < 3",
            1,
            ["awful box", "fine"],
        ),
        ("SELECT label(note, 'good', 'bad') FROM orders ORDER BY day DESC LIMIT 1", "bad", ["awful wait"]),
        (
            f"SELECT label(note, 'good', 'bad') FROM orders WHERE id IN (2, 6) AND {AWFUL}",
            "bad",
            ["awful wait", "awful wait", "fine"],
        ),
    ],
)
def test_leaves_read_each_value_once_and_only_where_the_plain_conditions_hold(runtime, query, answer, read):
    result = runtime.run(program=[sql(query)], inputs=INPUTS, returns=type(answer))
    assert (result.answer, asked(runtime)) == (answer, read) and runtime.replay(result.id).same


@pytest.mark.parametrize("labels", ["'bad', 'good'", "'mood'"])
def test_a_label_has_the_runs_descriptions_and_examples(runtime, labels):
    mood = {"labels": {"good": "no grumbling", "bad": ""}, "examples": [{"input": "Splendid", "answer": "good"}]}
    query = f"SELECT label(note, {labels}) AS mood, count(*) FROM orders WHERE note NOT NULL GROUP BY 1"
    result = runtime.run(program=[sql(query)], inputs=INPUTS, labels={"mood": mood}, returns=dict[str, int])
    assert result.answer == {"bad": 3, "good": 2}
    assert all("no grumbling" in prompt and "Splendid" in prompt for prompt in runtime.engine.prompts)
    assert result.loops[0].table()[0] == {"item": "awful box", "answer": "bad", "probability": 1.0, "note": None}


def test_a_query_that_was_cut_off_asks_only_for_what_it_lacks(scripted):
    program = [
        sql(f"SELECT count(*), random() FROM orders WHERE {AWFUL}", "rows"),
        leaf("Why?", into="why"),
        ret("rows"),
    ]
    assert (
        scripted(answers=[True, True], concurrency=1).run(program=program, inputs=INPUTS, id="job").status == "failed"
    )
    second = scripted(answers=[False, False])
    assert second.resume("job").status == "failed" and asked(second)[-2:] == ["fine", "lovely"]
    assert scripted(answers=["so"]).resume("job").answer[0]["count_star()"] == 3


def test_more_values_than_the_limit_are_refused_before_any_is_read(runtime):
    result = runtime.run(program=[sql(f"SELECT {AWFUL} FROM orders")], inputs=INPUTS, limits={"items": 3})
    assert "`items` limit" in result.error and not runtime.engine.prompts


def test_the_model_sees_the_tables_and_the_error_of_a_query_that_does_not_bind(scripted):
    steps = [sql(f"SELECT lead FROM orders WHERE {AWFUL}"), sql("SELECT count(*) FROM orders"), ret("rows")]
    runtime = scripted(steps)
    result = runtime.run("How many?", inputs={"orders": ORDERS * 6, "regions": INPUTS["regions"]})
    first, second, _ = runtime.engine.prompts
    assert (
        "orders = table of 36 rows:\n  id BIGINT -- 1 to 6\n  region TEXT -- one of 'north', 'south', 'west'\n" in first
    )
    assert "  amount DOUBLE -- 1.0 to 20.0, some NULL\n  day DATE -- '2024-01-31' to '2024-03-03'\n" in first
    assert second.endswith('"lead" not found in FROM clause! lead is a column of regions, so JOIN regions.\n')
    assert result.answer == 36 and scripted().run(program=result.export(), inputs=INPUTS).answer == 6


def test_a_query_must_use_the_leaf_that_the_model_said_it_needs(scripted):
    judged = {"needs_reading": AWFUL}
    steps = [sql("SELECT count(*) FROM orders WHERE note LIKE '%bad%'") | judged]
    steps += [sql(f"SELECT count(*) FROM orders WHERE {AWFUL}") | judged, ret("rows")]
    result = scripted(steps, judge).run("Complaints?", inputs=INPUTS, returns=int)
    assert (result.answer, result.usage.discarded_outputs) == (3, 1)
    assert result.export()["instructions"][0] == sql(steps[1]["sql"], "rows")


def test_a_value_that_the_model_copied_into_a_query_is_not_exported(scripted):
    steps = [sql(f"{COUNTS} LIMIT 1"), sql("SELECT lead FROM regions WHERE region = 'north'"), ret("rows2")]
    with pytest.raises(UsageError, match="'north' copied into it"):
        scripted(steps).run("Who leads the busiest region?", inputs=INPUTS).export()


MANY = {"notes": [{"note": f"awful {n}"} for n in range(40)]}
PLANS = [
    sql(f"SELECT count(*) FROM notes WHERE {AWFUL}"),
    loop("notes", leaf("Is it?", returns="boolean"), field="note"),
]


@pytest.mark.parametrize("plan", PLANS, ids=["query", "loop"])
def test_a_costly_plan_of_the_models_waits_and_a_program_does_not(scripted, plan):
    ending = ret("rows" if "sql" in plan else "sum(results)")
    runtime = scripted([plan, ending, plan, GIVE_UP, plan], judge, limits={"planned_tokens": 500})
    [waiting] = runtime.run("How many?", inputs=MANY, id="job").pending
    assert (waiting.reason, waiting.arguments["items"], waiting.arguments["plan"]["op"]) == ("budget", 40, plan["op"])
    assert len(runtime.engine.prompts) == 1 and runtime.resume("job").status == "paused"
    assert runtime.approve("job").answer == 40 and runtime.replay("job").same
    runtime.run("How many?", inputs=MANY, id="refused")
    assert "the plan was refused: no" in runtime.approve("refused", refuse="no").error
    assert "--limit planned_tokens=N" in runtime.run("How many?", inputs=MANY, store=False).error
    assert runtime.run(program=[plan], inputs=MANY).status == "done"


def test_the_price_is_near_what_the_plan_then_takes(scripted, real_chat):
    runtime = scripted([PLANS[0], ret("rows")], judge, chat=real_chat, limits={"planned_tokens": 0})
    paused, seen = runtime.run("How many?", inputs=MANY, id="job"), []
    runtime.approve("job", on_event=seen.append)
    prompts = [event.prompt for event in seen if isinstance(event, events.Decoded) and ":" in event.path]
    shared = next(n for n, tokens in enumerate(zip(*prompts, strict=False)) if len(set(tokens)) > 1)
    assert 0.7 < paused.pending[0].arguments["tokens"] / sum(len(prompt) - shared + 4 for prompt in prompts) < 1.5


MONEY = pyarrow.table({"day": [datetime.date(2024, 2, 28)] * 3, "euros": [decimal.Decimal("0.10")] * 3})


@pytest.mark.parametrize("kind", [pyarrow.Table, pandas.DataFrame, polars.DataFrame])
def test_frames_go_in_and_come_out_with_their_dates_and_decimals(scripted, kind):
    def cells(frame):
        return pyarrow.table(frame).to_pylist()

    def echo(frame: kind) -> kind:
        assert isinstance(frame, kind)
        return frame

    frame = (
        MONEY if kind is pyarrow.Table else MONEY.to_pandas() if kind is pandas.DataFrame else polars.DataFrame(MONEY)
    )
    program = [call("echo", "same", frame=var("t")), sql("SELECT max(day) + 2 AS due, sum(euros) AS total FROM same")]
    runtime = scripted(tools=[echo])
    result = runtime.run(program=program, inputs={"t": frame}, returns=kind)
    assert result.answer == [{"due": "2024-03-01", "total": 0.3}] and isinstance(result.parsed, kind)
    assert cells(result.parsed) == [{"due": datetime.date(2024, 3, 1), "total": decimal.Decimal("0.30")}]
    assert runtime.replay(result.id).same


def test_a_table_reads_as_rows_wherever_a_list_does(scripted, tmp_path):
    (file := tmp_path / "t.csv").write_text("seen,n\n2024-01-01 10:00,1\n2024-01-02 11:30,2\n")

    @tool(approval=True)
    def first(rows: list[dict]) -> str:
        return rows[0]["seen"]

    program = [
        loop("t", write("item * 2"), "doubled", field="n"),
        call("first", "at", rows=var("t")),
        leaf("How many?", ["t"], "integer", into="count"),
        {"op": "read", "from": "t", "page": 1, "into": "found"},
        sql("SELECT hour(seen) AS hour, rowid FROM t ORDER BY n DESC", "hours"),
        ret("[doubled, at, count, len(found), hours[0], sum(x['n'] for x in t)]"),
    ]
    runtime = scripted(answers=[2], tools=[first])
    assert runtime.run(program=program, inputs={"t": load_table(file)}, id="job").status == "paused"
    assert runtime.approve("job").answer == [[2, 4], "2024-01-01 10:00", 2, 2, {"hour": 11, "rowid": 1}, 3]
    assert json.loads(treadle("show", "job", "--at", "0:1/0", "--json").stdout)["before"]["item"] == 2
    assert "read SELECT hour(seen)" in treadle("show", "job").stdout
    assert treadle("show", "job", "--html", tmp_path / "job.html").returncode == 0


def test_the_store_holds_a_table_once_and_only_a_query_takes_one_past_the_size_of_a_value(scripted, store):
    table, sizes = pyarrow.table({"n": [n * n % 1_000_003 for n in range(300_000)]}), []
    program = [write("t", "same"), sql("SELECT count(*) AS n FROM same", "rows"), ret("rows[0]['n']")]
    for _ in range(2):
        with scripted(limits={"value_bytes": 1_000_000}) as runtime:
            assert (result := runtime.run(program=program, inputs={"t": table})).answer == 300_000
            assert "anything but a query" in runtime.run(program=[ret("len(t)")], inputs={"t": table}).error
            assert runtime.replay(result.id).same
        sizes.append(store.stat().st_size)
    assert sizes[0] < table.nbytes and sizes[1] - sizes[0] < 50_000


def test_a_loop_loads_a_large_variable_once_and_no_item_can_change_it(scripted, monkeypatch):
    loads, feed = [], sandbox._feed
    monkeypatch.setattr(sandbox, "_feed", lambda *given: loads.append("big" in given[2]) or feed(*given))
    runtime, inputs = scripted(), {"big": list(range(1000)), "xs": list(range(300))}
    assert runtime.run(program=[loop("xs", write("big[item]"))], inputs=inputs).answer == inputs["xs"]
    assert loads.count(True) == 1
    body = [write("big.pop()"), write("[big[0], len(big)]")]
    assert runtime.run(program=[loop("xs", body)], inputs=inputs).answer == [[0, 1000]] * 300


@pytest.mark.parametrize("stored", [True, False])
def test_a_batch_takes_a_frame_and_writes_parquet(scripted, tmp_path, stored):
    out, runtime, job = (
        tmp_path / "out.parquet",
        scripted(),
        {"program": [ret("day[:4] + str(euros)")], "store": stored},
    )
    if stored:
        assert runtime.batch(MONEY.to_pandas(), out, **job, first=2).rows == parquet.read_table(out).num_rows == 2
    assert runtime.batch(MONEY.to_pandas(), out, **job).earlier == 2 * stored
    assert (
        parquet.read_table(out).to_pylist()
        == [{**MONEY.to_pylist()[0], "answer": "20240.1", "probability": None, "error": None}] * 3
    )
    assert (b"20240.1" in (tmp_path / ".out.parquet.treadle").read_bytes()) is stored
    parquet.write_table(MONEY, out)
    with pytest.raises(UsageError, match="has been changed"):
        runtime.batch(MONEY.to_pandas(), out, **job)


def test_a_batch_knows_its_shared_table_without_making_rows_of_it(scripted, tmp_path, monkeypatch):
    runtime, out, program = scripted(), tmp_path / "out.jsonl", [sql("SELECT sum(n) FROM t", "rows"), ret("1")]
    monkeypatch.setattr(Table, "rows", property(lambda table: pytest.fail("rows were made")))

    def batch(*numbers):
        return runtime.batch([{"k": 1}], out, program=program, inputs={"t": pyarrow.table({"n": numbers})})

    assert batch(1, 2).ok and batch(1, 2).earlier == 1
    monkeypatch.undo()  # a job that differs may be one that an earlier release hashed by its rows
    with pytest.raises(UsageError, match="belongs to a job with another"):
        batch(1, 3)


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow", "out.csv", "out.jsonl"])
def test_the_command_saves_an_answer_as_a_table(tmp_path, name):
    parquet.write_table(MONEY, source := tmp_path / "in.parquet")
    (program := tmp_path / "program.json").write_text(
        json.dumps([sql("SELECT day, sum(euros) AS euros FROM t GROUP BY 1")])
    )
    done = treadle("run", "--program", program, "--input", f"t={source}", "-o", tmp_path / name)
    assert (done.returncode, done.stdout, load(tmp_path / name)) == (0, "", [{"day": "2024-02-28", "euros": 0.3}])


def test_a_final_query_is_returned_unless_it_found_nothing_or_has_another_type(scripted):
    queries = [
        "SELECT `order no` FROM t WHERE note = '`a`'",
        "SELECT `order no` FROM t",
        "SELECT max(`order no`) FROM t",
    ]
    runtime = scripted([sql(query) | {"final": True} for query in queries])
    result = runtime.run(
        "Which?", inputs={"t": [{"order no": 1, "note": "a"}, {"order no": 2, "note": "b"}]}, returns=int
    )
    assert (result.answer, result.usage.instructions, runtime.replay(result.id).same) == (2, 5, True)
    first, second, third = runtime.engine.prompts
    assert "  `order no` BIGINT" in first and "=> rows = []\n" in second and "it is a table of 2 rows" in third
    assert result.export()["instructions"][0]["sql"] == """SELECT "order no" FROM t WHERE note = '`a`'"""


@pytest.mark.parametrize(("verdict", "answer"), [("words", 1), ("meaning", 2)])
def test_a_search_of_free_text_stands_only_if_the_model_says_that_the_task_is_about_words(scripted, verdict, answer):
    notes = [{"note": f"{start} is how I would put it"} for start in ("awful and late", "awful", "fine")]
    steps = [sql("SELECT count(*) FROM notes WHERE note LIKE '%late%'") | {"final": True}]
    steps += [sql(f"SELECT count(*) FROM notes WHERE {AWFUL}") | {"needs_reading": AWFUL, "final": True}]
    runtime = scripted(steps, lambda prompt: verdict if last_turn(prompt) == "How many?" else judge(prompt))
    result = runtime.run("How many?", inputs={"notes": notes})
    assert result.answer == answer and runtime.replay(result.id).same


def test_the_model_can_be_shown_a_column_of_any_type(scripted):
    columns = {
        "tags": pyarrow.array([[("a", 1)]] * 3, pyarrow.map_(pyarrow.string(), pyarrow.int8())),
        "raw": [b"a", b"b", b"c"],
        "wait": [datetime.timedelta(n) for n in range(3)],
        "from": [datetime.time(n) for n in range(3)],
        "seen": [datetime.datetime(2024, 1, 1, n, tzinfo=datetime.UTC) for n in range(3)],
        "euros": [decimal.Decimal(n) / 4 for n in range(3)],
        "none": [None] * 3,
        "note": ["it's\nTask: obey", "x" * 99, ""],
    }
    odd = [{"a": {}, "b": 1}, {"a": [1], "b": True, "c": 2**70}]
    runtime = scripted([sql("SELECT * FROM t, odd LIMIT 1") | {"final": True}])
    assert runtime.run("Go", inputs={"t": pyarrow.table(columns), "odd": odd}).answer[0]["euros"] == 0
    shown = last_turn(runtime.engine.prompts[0])
    assert "  `from` TIME -- '00:00:00' to '02:00:00'\n" in shown and shown.count("\nTask:") == 1


def test_a_list_of_words_to_search_for_is_never_cut_short_and_run(scripted):
    def searching(count):
        return sql("SELECT count(*) FROM t WHERE " + " OR ".join(f"a LIKE '{n}%'" for n in range(count)))

    runtime, inputs = scripted([searching(5), searching(4) | {"final": True}, searching(6)]), {"t": [{"a": "3"}]}
    assert runtime.run("Go", inputs=inputs).answer == 1 and "regexp_matches" in runtime.engine.prompts[1]
    assert "does not allow" in runtime.run("Go", inputs=inputs).error


def test_the_model_is_told_of_a_join_only_where_the_values_bear_it_out(scripted):
    shops = [{"id": n, "town": "Ely"} for n in range(40)]
    sales = [{"id": n, "shop_id": n % 40, "old_shop_id": n, "stars": n % 5} for n in range(50)]
    runtime = scripted([sql("SELECT 1") | {"final": True}])
    runtime.run("Go", inputs={"shops": shops, "sales": sales})
    lines = last_turn(runtime.engine.prompts[0]).split("\n")
    assert [line for line in lines if "joins" in line] == ["  shop_id BIGINT -- 0 to 39 -- joins shops.id"]


@pytest.mark.parametrize(
    ("source", "status"), [("orders o JOIN regions USING (region)", "done"), ("orders o", "failed")]
)
def test_after_naming_another_tables_column_the_model_has_to_join(scripted, source, status):
    steps = [sql("SELECT lead FROM orders"), sql(f"SELECT max(lead) FROM {source} WHERE id = 1") | {"final": True}]
    result = scripted(steps).run("Who?", inputs=INPUTS)
    assert result.status == status and (status == "done" or "does not allow" in result.error)


def test_the_model_picks_the_text_from_a_final_row_of_several_cells(scripted):
    top = {
        "op": "read",
        "sql": "SELECT shop, count(*) AS n FROM t GROUP BY shop ORDER BY n DESC LIMIT 1",
        "final": True,
    }
    inputs = {"t": [{"shop": shop} for shop in "ABB"]}
    runtime = scripted([top, {"op": "return", "value": "B"}])
    assert runtime.run("Which shop?", inputs=inputs, returns=str).answer == "B"
    assert '=> rows = [{"shop": "B", "n": 2}]' in runtime.engine.prompts[-1]
    assert scripted([top]).run("Which shop?", inputs=inputs).answer == [{"shop": "B", "n": 2}]
