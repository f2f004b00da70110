"""The store's file, and the commands over it."""

import gc
import json
import random
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import timedelta

import nested_job
import pyarrow as pa
import pytest
from helpers import ROOT, call, leaf, loop, ret, small_disk, treadle, var, write

from treadle import Runtime, Store, StoreError, UsageError, tool
from treadle.engine.data.table import Table
from treadle.testing import ScriptedEngine


def on_disk(store):
    return b"".join(path.read_bytes() for path in store.parent.glob("runs.db*") if path.is_file())


def program_file(folder, *instructions):
    (path := folder / "program.json").write_text(json.dumps({"instructions": instructions}))
    return path


def test_it_is_private_and_holds_no_key(scripted, store):
    scripted(engine_key="sesame", engine_args={"hf_token": "sesame"}).run(program=[ret("1")])
    assert all(not stat.S_IMODE(path.stat().st_mode) & 0o077 for path in store.parent.iterdir())
    assert b"sesame" not in on_disk(store)


def test_a_large_value_is_stored_once(scripted, store):
    text = "".join(f"line {n}\n" for n in range(50_000))
    runtime = scripted(tools=[len_of := lambda text: len(text)])
    program = [write("text", "copy"), loop("xs", call(len_of.__name__, text=var("copy"))), ret("copy")]
    for _ in range(3):
        assert runtime.run(program=program, inputs={"text": text, "xs": list(range(20))}).answer == text
    runtime.close()
    assert len(on_disk(store)) < 1.6 * len(text)


def test_delete_overwrites_and_spares_what_others_share(scripted, store):
    runtime, shared = scripted(answers=lambda prompt: "so"), "common words " * 100
    for name in ("secret", "other"):
        runtime.run(program=[leaf("Why?", ["a", "b"])], inputs={"a": f"{name}-text " * 900, "b": shared}, id=name)
    assert b"secret" in on_disk(store)
    assert runtime.store.delete("secret") == 1 and b"secret" not in on_disk(store)
    assert runtime.store.history("other").request.inputs["b"] == shared
    assert runtime.store.delete(older_than=timedelta(hours=1)) == 0
    assert runtime.store.delete(older_than=timedelta(0)) == 1 and b"common words" not in on_disk(store)


def test_opting_out_and_bad_requests_leave_nothing(scripted, store):
    assert (
        scripted(store=False).run(program=[ret("1")]).answer == scripted().run(program=[ret("1")], store=False).answer
    )
    with pytest.raises(UsageError):
        scripted().run(program=[ret("missing")])
    assert treadle("runs", "--json").stdout == "[]\n" and not store.exists()


def test_an_id_is_never_reused(scripted):
    runtime = scripted()
    runtime.run(program=[ret("1")], id="job")
    with pytest.raises(UsageError, match="already stored"):
        runtime.run(program=[ret("2")], id="job")
    assert runtime.store.result("job").answer == 1


@pytest.mark.parametrize(
    ("harm", "problem"),
    [
        ("PRAGMA user_version = 99", "has format 99"),
        ("PRAGMA application_id = 5", "another program's database"),
        ("DELETE FROM segments", "events of the run job are missing"),
        ("UPDATE blobs SET data = CAST('\"x\"' AS BLOB)", "does not match its hash"),
        ("DELETE FROM segments WHERE common NOT NULL", "the run job cannot be read"),
        ("UPDATE segments SET data = substr(data, 1, 30)", "cut short"),
        ("DROP TABLE segments", "is damaged"),
        (None, "is damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_and_left_alone(scripted, store, harm, problem):
    with scripted() as runtime:
        runtime.run(program=[ret("text")], inputs={"text": "x" * 999}, id="job")
    if harm:
        with closing(sqlite3.connect(store, isolation_level=None)) as connection:
            connection.execute(harm)
    else:
        store.write_bytes(b"garbage" + store.read_bytes()[7:])
    before, shown = on_disk(store), treadle("show", "job")
    assert shown.returncode and problem in shown.stderr and shown.stderr.count("\n") == 1
    assert on_disk(store) == before


def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path):
    (tools := tmp_path / "tools.py").write_text(
        "import treadle\n@treadle.tool(repeatable=True)\ndef big(n: int) -> str:\n    return str(n) * 100_000"
    )
    program = program_file(tmp_path, *(call("big", f"v{n}", n=n) for n in range(9)), ret("len(v8)"))
    full = treadle("run", "--program", program, "--tools", tools, "--id", "job", preexec_fn=small_disk)
    assert full.returncode == 1 and "disk full" in full.stderr and "Traceback" not in full.stderr
    assert "v1 = text of 100000" in treadle("show", "job").stdout
    assert treadle("resume", "job").stdout == "100000\n"


def test_the_commands(tmp_path):
    (tools := tmp_path / "tools.py").write_text(
        "import treadle\n@treadle.tool(approval=True)\ndef pay(amount: int) -> int:\n    return amount + 1"
    )
    program = program_file(tmp_path, write("40", "n"), call("pay", "paid", amount=var("n")), ret("paid"))
    paused = treadle("run", "--program", program, "--tools", tools, "--id", "job")
    assert paused.returncode == 1 and 'pay({"amount": 40})' in paused.stderr and "treadle approve job" in paused.stderr
    tools.write_text(tools.read_text().replace("+ 1", "+ 2"))
    approved = treadle("approve", "job")
    assert (approved.stdout, approved.stderr) == ("42\n", "treadle: the tool pay has changed\n")
    assert "1  call pay(amount=n)  => paid = 42" in treadle("show", "job").stdout
    assert "variables before:\n  n = 40\nvariables after:\n  n = 40\n  paid = 42" in treadle("show", "job", "1").stdout
    assert treadle("fork", "job", "--at", "2", "--set", "paid=7", "--id", "other").stdout == "7\n"
    treadle("fork", "job", "--at", "1", "--id", "third")
    assert "was refused: no" in treadle("approve", "third", "--refuse", "--reason", "no").stderr
    tools.unlink()
    assert treadle("replay", "job").stdout == "no difference in 3 steps\n"
    assert json.loads(treadle("export", "job").stdout) == json.loads(program.read_text())
    assert [(run["id"], run["status"]) for run in json.loads(treadle("runs", "--json").stdout)] == [
        ("third", "failed"),
        ("other", "done"),
        ("job", "done"),
    ]
    assert treadle("delete", "job", "other").returncode == 0
    for command in (["show", "job"], ["delete"], ["delete", "--older-than", "soon"], ["show", "third", "8"]):
        refused = treadle(*command)
        assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)


def test_a_step_shows_its_exact_prompt(scripted):
    runtime = scripted([write("'猫' * 300"), write("value + '狗'"), ret("len(value2)")])
    runtime.run("数" * 500, id="job")
    [output] = json.loads(treadle("show", "job", "--at", "2", "--json").stdout)["outputs"]
    assert output["prompt"] == runtime.engine.prompts[2] and output["prompt"] in treadle("show", "job", "2").stdout


def test_a_stored_table_comes_back_the_same_however_often_its_texts_repeat():
    rows = range(140_000)
    columns = {
        "few": [f"é{n % 7}" if n % 5 else None for n in rows],
        "none": pa.nulls(len(rows), pa.string()),
        "few at first": [str(n * (n > 5000)) for n in rows],
        "distinct": list(map(str, rows)),
    }
    whole = pa.table(columns)
    table = Table(pa.Table.from_batches(whole.to_batches(50_001)))
    assert Table.of_parts([part for _, part in table.parts], False).arrow.equals(whole)
    assert table.fingerprint == Table(whole).fingerprint != Table(whole[1:]).fingerprint


def test_a_large_table_can_be_deleted_as_soon_as_its_run_ends(scripted, store):
    secret = random.Random(0).randbytes(6_000_000)
    runtime = scripted()
    result = runtime.run(program=[ret("1")], inputs={"t": pa.table({"data": [secret]})})
    with Store(store) as other:
        assert other.history(result.id).everything[0].event.request.inputs["t"].arrow["data"][0].as_py() == secret
    runtime.store.delete(result.id)
    assert len(on_disk(store)) < 1_000_000


def test_a_file_of_format_1_opens_whole(store):
    shutil.copy(ROOT / "tests/fixtures/format-1.db", store)
    with Store() as runs:
        assert {run.id: run.status for run in runs.runs()} == {"done": "done", "stopped": "limit", "waiting": "paused"}
        assert runs.result("done").answer == [2, 2, 3, 4] and runs.result("done").loops[1].counts == {
            "heavy": 2,
            "light": 1,
        }
        assert runs.result("waiting").pending[0].arguments == {"amount": 5}
        assert runs.export("done")["instructions"][0]["over"] == "shelves"
    assert "Count on this shelf." in treadle("show", "done", "0:1/0/1").stdout
    assert treadle("replay", "done").returncode == 0
    engine = ScriptedEngine(nested_job.steps, nested_job.answer)
    with Runtime(engine=engine, tools=nested_job.tools(lambda line: None)) as runtime:
        assert runtime.resume("stopped", limits={"items": 99}).answer == [2, 2, 3, 4]


def test_a_folder_that_cannot_hold_it(scripted, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cannot be used"):
        scripted(store=tmp_path / "file/runs.db").run(program=[ret("1")])
    with pytest.raises(StoreError):
        Store(tmp_path).runs()


@pytest.mark.parametrize("collecting", [True, False])
def test_reading_a_run_leaves_the_collector_as_it_was(tmp_path, collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(UsageError):
            Store(tmp_path / "runs.db").history("none")
        assert gc.isenabled() is collecting
    finally:
        gc.enable()


def echo(text: str) -> str:
    return text


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("name", "s3!"),
        ("answer", "s3"),
        ("words", None),
        ("titles", ["Kiln", "Hotworks"]),
        ("chunks", "3"),
        ("types", ["yesterday", [1, 1.0, True]]),
    ],
)
def test_steps_that_an_earlier_release_finished_stand_as_recorded(scripted, store, name, answer):
    """That release put variables in place of their names, favoured titles, and had other rules for types."""
    shutil.copy(ROOT / "tests/fixtures/format-1-repairs.db", store)
    runtime = scripted([ret("value")], ["so"], 2048 if name == "chunks" else 16384, tools=[echo])
    assert runtime.replay(name).same
    result = runtime.resume(name)
    assert (result.status, result.answer) == ("done", answer) and len(runtime.engine.prompts) <= 1
    assert runtime.replay(name).same and result.export()["instructions"]


def test_a_file_of_format_2_opens_whole(scripted, store):
    """It has a table, a query that the model wrote, and a run that waits for approval after one."""
    shutil.copy(ROOT / "tests/fixtures/format-2.db", store)
    runtime = scripted([ret("echo")], tools=[tool(approval=True)(echo)])
    assert runtime.replay("table").same and runtime.store.result("table").answer == 2500
    assert runtime.approve("waiting").answer == "north" and runtime.replay("waiting").same


def test_a_file_of_format_3_opens_whole(scripted, store):
    """It has a value in pieces, a table, a conversation, a batch's rows, and runs that stopped or were resumed."""
    shutil.copy(ROOT / "tests/fixtures/format-3.db", store)
    tools = [tool(approval=True)(echo), *nested_job.tools(lambda line: None)]
    runtime = scripted(nested_job.steps, nested_job.answer, tools=tools)
    runs = runtime.store
    assert runs.history("large").request.inputs == {"text": "ab" * 131_072}
    assert runs.result("table").answer == [{"total": 4950}] and runtime.replay("table").same
    [chat] = runs.named("http/")
    assert runs.result(chat).answer == "Hello." and runs.history(chat).request.conversation.messages[0].text == "Hi"
    rows = sorted(runs.named("batch-"))
    assert [runs.history(row).request.inputs["item"] for row in rows] == [f"review {n}" for n in range(4)]
    assert {runs.result(row).answer for row in rows} == {"good"}
    assert "review 3" in treadle("show", rows[3], "0").stdout
    assert runtime.approve("waiting").answer == "northsouth" and runtime.replay("waiting").same
    assert runtime.resume("stopped", limits={"items": 99}).answer == [2, 2, 3, 4]
