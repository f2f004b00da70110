"""A store that is busy, large or on a full disk, and keys that share a server. Timings are in scripts/bench/serve."""

import asyncio
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest
from helpers import ROOT, call, ret
from lib.serving import storage
from test_server import program, serving, status, until
from test_store import on_disk

from treadle import Store, StoreError, UsageError
from treadle.engine import events
from treadle.engine.journal.database import Database
from treadle.engine.journal.deletion import Deletion
from treadle.engine.journal.recorder import Recorder
from treadle.engine.journal.writer import Writer
from treadle.serving.http.guard import scope_of


@contextmanager
def locked(store):
    with closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def rows_in(store):
    with closing(sqlite3.connect(store)) as connection:
        tables = ("runs", "events", "segments", "blobs", "uses")
        return sum(connection.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables)


class Payments:
    """A tool with an effect, and a step before it that waits until it is let go."""

    def __init__(self):
        self.made, self.reached, self.go = [], threading.Event(), threading.Event()
        self.program = [call("pay", n=1), {"op": "write", "expr": "2", "into": "two"}, call("pay", n=2), ret("two")]

    def pay(self, n: int) -> int:
        self.made.append(n)
        if n == 1:
            self.reached.set()
            assert self.go.wait(20)
        return n


def test_a_locked_store_holds_up_no_request_that_only_reads_and_no_call_runs_unrecorded(store):
    payments = Payments()
    with serving(tools=[payments.pay]) as client:
        client.post("/v1/runs", json=program(*payments.program, id="job", background=True))
        assert payments.reached.wait(20)
        with locked(store):
            payments.go.set()
            for _ in range(20):
                assert client.get("/health").is_success and status(client, "job") == "running"
            assert payments.made == [1]
        until(lambda: status(client, "job") == "done")
    assert payments.made == [1, 2]


async def test_a_result_that_waits_for_the_store_survives_any_cancelling(scripted, store, monkeypatch):
    def hold(recorder, event, at, hold=Recorder.hold):
        hold(recorder, event, at)
        if isinstance(event, events.ToolFinished):
            has_result.set()

    monkeypatch.setattr(Recorder, "hold", hold)
    payments, has_result = Payments(), threading.Event()
    runtime = scripted(tools=[payments.pay])
    running = asyncio.create_task(runtime.arun(program=payments.program, id="job"))
    assert await asyncio.to_thread(payments.reached.wait, 20)
    with locked(store):
        payments.go.set()
        assert await asyncio.to_thread(has_result.wait, 20)
        for _ in range(3):
            await asyncio.sleep(0.1)
            running.cancel()
    await asyncio.wait([running])
    await asyncio.to_thread(until, lambda: runtime.store.status("job") == "cancelled")
    assert (await runtime.aresume("job")).answer == 2 and payments.made == [1, 2]


async def test_a_write_that_fails_takes_no_other_with_it(store):
    def insert(name):
        return lambda connection: connection.execute("INSERT INTO blobs VALUES (?, '')", (name,)).rowcount

    with closing(Database(store)) as database, closing(Writer(database)) as writer:
        await writer.commit(insert("first"))
        with locked(store):
            commits = [writer.commit(insert(name)) for name in ("a", "first", "b")]
        a, failure, b = await asyncio.gather(*commits, return_exceptions=True)
    assert (a, b, rows_in(store)) == (1, 1, 3) and isinstance(failure, StoreError)


@pytest.mark.parametrize(
    ("pool", "step"), [("sandbox", ret("len(t) + 1")), ("sql", {"op": "read", "sql": "SELECT * FROM t"})]
)
def test_a_key_whose_workers_are_all_busy_holds_up_no_other(pool, step):
    one, two = ({"authorization": f"Bearer {key}"} for key in ("one", "two"))
    body, free = program(step, ret("t"), inputs={"t": [{"n": 1}]}, id="job"), threading.Event()
    with serving(settings={"api_key": ["one", "two"]}) as client:
        resources = client.server._runtime.resources
        threads = getattr(resources, pool)(scope_of("one"))._threads
        for _ in range(threads._max_workers):
            threads.submit(free.wait, 60)
        client.post("/v1/runs", json=body | {"background": True}, headers=one)
        assert client.post("/v1/runs", json=body, headers=two).json()["status"] == "done"
        assert client.get("/v1/runs/job", headers=one).json()["status"] == "running"
        free.set()
        until(lambda: client.get("/v1/runs/job", headers=one).json()["status"] == "done")
        assert resources.store.history(f"{scope_of('one')}/job").get(events.StepFinished, "0").waited


def test_large_and_deep_values_come_back_whole():
    deep = []
    for _ in range(90):
        deep = [deep]
    rows = [{"n": n, "note": storage.text(n, 999)} for n in range(3000)]
    with serving() as client:
        for name, data in (("rows", rows), ("deep", deep)):
            sent = client.post("/v1/runs", json=program(ret("x"), inputs={"x": data}, id=name)).json()
            assert sent["answer"] == data and sent == client.get(f"/v1/runs/{name}").json()


def test_a_large_run_whose_id_is_taken_leaves_the_other_whole(scripted, store):
    runtime = scripted()
    runtime.run(program=[ret("1")], id="job")
    with pytest.raises(UsageError, match="already stored"):
        runtime.run(program=[ret("2")], inputs={"text": storage.text(0, 3_000_000)}, id="job")
    assert [run.id for run in runtime.store.runs()] == ["job"] and runtime.store.result("job").answer == 1
    assert runtime.store.delete("job") == 1 and not rows_in(store)


def test_deleting_on_a_nearly_full_disk_overwrites_and_spares_the_rest(scripted, store):
    texts = {f"run{n}": storage.text(n, size) for n, size in enumerate([1_200_000, *[30_000] * 6, 300_000])}
    with scripted() as runtime:
        for name, text in texts.items():
            runtime.run(program=[ret("text")], inputs={"text": text}, id=name)
    kept = {name: texts.pop(name) for name in ("run3", "run7")}
    with storage.nearly_full(store, 300_000) as disk, Store(store) as runs:
        assert runs.delete(*texts) == 6 and disk.peak
        left = on_disk(store)
        assert {run.id: runs.result(run.id).answer for run in runs.runs()} == kept
        runs.check()
    assert len(left) < 450_000
    assert not any(
        text[at : at + 40].encode() in left for text in texts.values() for at in range(0, len(text) - 40, 2000)
    )


def test_deleting_again_removes_what_an_interrupted_deletion_left(scripted, store, monkeypatch):
    with scripted() as runtime:
        runtime.run(program=[ret("1")], inputs={"text": "secret " * 999}, id="job")

    def interrupt(*_):
        raise KeyboardInterrupt

    with Store(store) as runs:
        with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
            patches.setattr(Deletion, "carry_out", interrupt)
            runs.delete("job")
        assert not runs.runs() and b"secret" in on_disk(store)
        with pytest.raises(UsageError, match="no run job"):
            runs.delete("job")
        assert b"secret" not in on_disk(store) and not rows_in(store)


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_a_store_of_any_format_can_be_emptied(store, name):
    shutil.copy(ROOT / f"tests/fixtures/{name}.db", store)
    with storage.nearly_full(store, 300_000), Store(store) as runs:
        first, *others = runs.runs()
        results = [runs.result(run.id).model_dump() for run in others]
        runs.delete(first.id)
        assert [runs.result(run.id).model_dump() for run in others] == results
        assert runs.delete(older_than=timedelta(0)) == len(others) and not rows_in(store)


def test_a_hundred_byte_row_costs_under_a_kilobyte_and_outlives_the_others(scripted, store):
    rows = [storage.text(n, 100) for n in range(800)]
    with scripted(answers=["good"] * len(rows)) as runtime:
        results = runtime.batch(rows, task="Is the review good or bad?", returns=["good", "bad"])
    assert storage.used(store) < 1000 * len(rows)
    with Store(store) as runs:
        runs.delete(*(result.run for result in results[:-1]))
        assert runs.history(results[-1].run).request.inputs == {"item": rows[-1]}
