"""The server, on a loopback port of its own."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest
from helpers import SMALL_MODEL, TREADLE, call, leaf, read, ret, treadle, write

from treadle import BackendError, Runtime, UsageError, tool
from treadle.engine.core.requests import RunRequest
from treadle.serving.http.server import Server
from treadle.serving.http.settings import ServerSettings, gather
from treadle.testing import ScriptedEngine, last_turn


def program(*instructions, **more):
    return {"program": {"instructions": instructions}, **more}


def until(condition):
    deadline = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Gate:
    """A tool that waits until it is opened."""

    def __init__(self):
        self.open, self.entered = False, []

        @tool(repeatable=True)
        async def wait(n: int = 0) -> int:
            self.entered.append(n)
            while not self.open:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            return n

        self.tool = wait


@contextmanager
def serving(steps=(), answers=(), engine=None, settings=None, **options):
    ready, engine = threading.Event(), engine or ScriptedEngine(steps, answers)
    with Runtime(engine=engine, **options) as runtime, ThreadPoolExecutor(1) as thread:
        server = Server(runtime, ServerSettings(**{"port": 0, "drain_seconds": 0, **(settings or {})}))
        ending = thread.submit(server.run, ready.set)
        until(lambda: ready.is_set() or (ending.done() and ending.result()))
        with httpx.Client(base_url=server.url, trust_env=False, timeout=20) as client:
            client.server, client.ending, client.engine = server, ending, engine
            try:
                yield client
            finally:
                server.stop.set()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(serving(*arguments, **options))


def status(client, name):
    return client.get(f"/v1/runs/{name}").json().get("status")


def test_a_runs_life(serve):
    client = serve([ret("n + 1")])
    body = {"id": "a b", "task": "Add", "inputs": {"n": 1, "m": 2}}
    first = client.post("/v1/runs", json=body).json()
    assert (first["status"], first["answer"]) == ("done", 2)
    assert (
        client.post("/v1/runs", json={**body, "inputs": {"m": 2, "n": 1}}).json()
        == first
        == client.get("/v1/runs/a b").json()
    )
    assert client.post("/v1/runs", json={**body, "task": "Other"}).status_code == 409
    assert [(run["id"], run["status"]) for run in client.get("/v1/runs").json()["data"]] == [("a b", "done")]
    assert "return n + 1" in client.get("/v1/runs/a b/html").text
    metrics = client.get("/metrics").text
    assert (
        'treadle_runs_total{status="done"} 1.0' in metrics and 'treadle_step_seconds_count{op="return"} 1.0' in metrics
    )
    assert float(re.search(r'treadle_tokens_total{kind="forced"} (\S+)', metrics)[1]) == first["usage"]["forced_tokens"]
    assert client.delete("/v1/runs/a b").status_code == 204
    assert client.get("/v1/runs/a b").json()["error"]["message"] == "there is no such run"


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("{", "bad body"),
        ('{"task": "a", "task": "b"}', "twice"),
        ('{"task": "a", "inputs": {"x": NaN}}', "finite"),
        ('{"task": "\\ud800"}', "surrogate"),
        ("[" * 5000 + "]" * 5000, "nested"),
        ("[" * 99_000, "bad body"),
        ("[" * 200_000, "nested"),
        (json.dumps({"task": "a" * 200_000 + "\ud800"}), "bad body"),
        ({"task": "a", "tools": ["x.py"]}, "tools"),
        ({"task": "a", "id": "a/b"}, "id"),
        ({"program": "program.json"}, "program"),
        ({"task": "a", "returns": "schema.json"}, "unknown type"),
        ({"task": "a", "returns": {"$ref": "other.json"}}, "never fetched"),
        ({"task": "a", "limits": {"items": 11}}, "not raise it above 10"),
        ({"task": "a", "limits": [1]}, "must be an object"),
        (program(call("rm"), background=True), "rm"),
        (program(read("notes")), "notes"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_bad_requests(serve, body, problem):
    client = serve(limits={"items": 10})
    text = body if isinstance(body, str) else json.dumps(body)
    response = client.post("/v1/runs", content=text, headers={"content-type": "application/json"})
    assert response.status_code == 400 and problem in response.json()["error"]["message"]
    assert client.get("/v1/runs").json() == {"data": []}


def test_background_cancel_resume_and_the_stream(serve):
    gate = Gate()
    client = serve(tools=[gate.tool])
    started = client.post("/v1/runs", json=program(write("1"), call("wait", n=4), id="job", background=True))
    assert (started.status_code, status(client, "job")) == (202, "running")
    with client.stream("GET", "/v1/runs/job/events") as response:
        lines = response.iter_lines()
        seen = list(iter(lambda: next(lines), "event: ToolStarted"))
    assert client.post("/v1/runs/job/resume").status_code == 409
    assert client.post("/v1/runs/job/cancel").json()["status"] == "cancelled"
    assert client.post("/v1/runs/job/resume", json={"background": True}).status_code == 202
    threading.Timer(0.3, setattr, (gate, "open", True)).start()
    last = int(seen[-1].removeprefix("id: "))
    rest = client.get("/v1/runs/job/events", headers={"Last-Event-ID": str(last)}).text
    numbers = list(map(int, re.findall(r"^id: (\d+)", rest, re.M)))
    assert numbers == list(range(last + 1, last + 1 + len(numbers))) and "setup" not in rest
    assert json.loads(rest.rpartition("data: ")[2])["result"]["answer"] == 4


def test_approval(serve):
    @tool(approval=True)
    def pay(amount: int) -> int:
        return amount

    client = serve(tools=[pay])
    for name, decision, ending in (("a", {}, "done"), ("b", {"refuse": "no"}, "failed")):
        assert (
            client.post("/v1/runs", json=program(call("pay", amount=5), id=name)).json()["pending"][0]["tool"] == "pay"
        )
        assert client.post(f"/v1/runs/{name}/approve", json=decision).json()["status"] == ending
    assert client.post("/v1/runs/a/approve").status_code == 409


def test_keys_see_only_their_own_runs_and_caches(serve):
    client = serve(answers=lambda prompt: True, settings={"api_key": "one,two"})
    one, two = ({"Authorization": f"Bearer {key}"} for key in ("one", "two"))
    assert client.get("/health").status_code == 200
    for route in ("/v1/runs", "/v1/models", "/metrics", "/nowhere"):
        assert {client.get(route, headers=h).status_code for h in ({}, {"Authorization": "Bearer on"})} == {401}
    body = program(leaf("Is it?", returns="boolean"))
    cached = [
        client.post("/v1/runs", json={**body, "id": name}, headers=key).json()["usage"]["cached_tokens"]
        for name, key in (("a", one), ("b", two), ("b", one))
    ]
    assert cached[:2] == [0, 0] and cached[2] > 0
    for method, route in (
        ("GET", ""),
        ("GET", "/events"),
        ("GET", "/html"),
        ("DELETE", ""),
        ("POST", "/cancel"),
        ("POST", "/resume"),
        ("POST", "/approve"),
    ):
        assert client.request(method, f"/v1/runs/a{route}", headers=two).status_code == 404
    assert [run["id"] for run in client.get("/v1/runs", headers=two).json()["data"]] == ["b"]


def test_without_a_key_no_web_page_can_drive_it(serve):
    client, body = serve(), program(ret("1"))
    for headers in ({"Origin": "https://site.invalid"}, {"Host": "site.invalid"}, {"Sec-Fetch-Site": "cross-site"}):
        assert client.post("/v1/runs", json=body, headers=headers).status_code == 403
    assert client.post("/v1/runs", content=json.dumps(body), headers={"content-type": "text/plain"}).status_code == 415
    page = client.get("/docs", headers={"Sec-Fetch-Site": "none"}).text
    assert "POST /v1/runs" in page and not re.search(r'(src|href)="(http|//)', page)
    specification = client.get("/openapi.json").text
    assert (
        set(re.findall(r'#/components/schemas/([\w-]+)"', specification))
        <= json.loads(specification)["components"]["schemas"].keys()
    )
    refused = treadle("serve", "--host", "0.0.0.0")
    assert refused.returncode == 2 and "TREADLE_API_KEY" in refused.stderr


def test_a_full_queue_a_large_body_and_a_client_that_leaves(serve):
    gate = Gate()
    client = serve(tools=[gate.tool], settings={"queue": 1, "max_body": 500})
    assert client.post("/v1/runs", json={"task": "x" * 500}).status_code == 413
    assert (
        client.post(
            "/v1/runs", content=iter([b" " * 300] * 2), headers={"content-type": "application/json"}
        ).status_code
        == 413
    )
    assert client.post("/v1/runs", json=program(call("wait"), background=True)).status_code == 202
    full = client.post("/v1/runs", json=program(ret("1"), background=True))
    assert (full.status_code, full.headers["Retry-After"]) == (429, "1")
    with pytest.raises(httpx.ReadTimeout):
        client.post("/v1/runs", json=program(call("wait"), id="gone"), timeout=0.3)
    until(lambda: status(client, "gone") == "cancelled")
    assert client.post("/v1/runs", json=program(ret("1"))).json()["answer"] == 1


def test_interactive_runs_go_ahead_of_background_ones(serve):
    gate = Gate()

    class Held(ScriptedEngine):
        async def generate(self, request):
            await gate.tool()
            async for chunk in super().generate(request):
                yield chunk

    client = serve(engine=Held(answers=lambda prompt: True), concurrency=1)
    for name in ("first", "second", "third"):
        client.post("/v1/runs", json=program(leaf(name, returns="boolean"), background=True))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(client.post, "/v1/runs", json=program(leaf("urgent", returns="boolean")))
        until(lambda: "treadle_queue_depth 3.0" in client.get("/metrics").text)
        gate.open = True
    until(lambda: len(client.engine.prompts) == 4)
    assert [last_turn(prompt).split()[0] for prompt in client.engine.prompts] == ["first", "urgent", "second", "third"]


def test_it_drains_and_takes_up_background_runs_after_a_restart():
    slow, quick = Gate(), Gate()
    quick.tool.treadle_options["name"] = "brief"
    with (
        serving(tools=[slow.tool, quick.tool], settings={"drain_seconds": 1}) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        for name in ("cut", "dropped"):
            client.post("/v1/runs", json=program(call("wait", n=7), id=name, background=True))
        client.post("/v1/runs/dropped/cancel")
        waiting = thread.submit(client.post, "/v1/runs", json=program(call("brief", n=1)))
        until(lambda: quick.entered)
        client.server.stop.set()
        until(lambda: client.get("/health").status_code == 503)
        assert client.post("/v1/runs", json=program(ret("1"))).status_code == 503
        quick.open = True
        assert waiting.result().json()["answer"] == 1 and client.ending.result() is None
    slow.open = True
    with serving(tools=[slow.tool, quick.tool]) as client:
        until(lambda: status(client, "cut") == "done")
        assert status(client, "dropped") == "cancelled"


def test_a_dead_engine_ends_the_server_and_its_run_goes_on_afterwards():
    class Dying(ScriptedEngine):
        async def check(self):
            if self.prompts:
                raise BackendError("the engine died")

    def die(prompt):
        raise BackendError("the engine died")

    with serving(engine=Dying(answers=die)) as client:
        client.post("/v1/runs", json=program(leaf("Why?"), id="job", background=True))
        assert isinstance(client.ending.exception(10), BackendError)
    with serving(answers=["so"]) as client:
        until(lambda: status(client, "job") == "done")


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (config := tmp_path / "t.toml").write_text(
        'port = 1\nqueue = 1\nmax_body = 1\ntools = ["t.py"]\n[limits]\nitems = 5\ndepth = 2'
    )
    monkeypatch.setenv("TREADLE_PORT", "2")
    monkeypatch.setenv("TREADLE_QUEUE", "2")
    settings, arguments = gather(config, {"port": 3, "host": None, "limits": {"depth": 3}})
    assert (settings.port, settings.queue, settings.max_body) == (3, 2, 1)
    assert arguments == {"tools": [tmp_path / "t.py"], "limits": {"items": 5, "depth": 3}}
    config.write_text("prot = 1")
    with pytest.raises(UsageError, match="no setting named prot"):
        gather(config, {})


def test_a_port_in_use_is_reported_before_the_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = treadle("serve", "--port", taken.getsockname()[1], "--model", "./missing")
    assert refused.returncode == 2 and "cannot listen" in refused.stderr


@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_the_command_ends_well_on_sigterm_and_badly_with_its_engine(engine, has_vllm):
    command = [TREADLE, "serve", "--port", "0", "--model", SMALL_MODEL, "--engine", engine]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line.split()[-1] for line in process.stderr if "serving on" in line)
            body = program(leaf("Is fire hot?", returns="boolean"))
            assert httpx.post(f"{url}/v1/runs", json=body, trust_env=False, timeout=60).json()["status"] == "done"
            if engine == "vllm":
                children = psutil.Process(process.pid).children(recursive=True)
                os.kill(max(children, key=lambda child: child.memory_info().rss).pid, signal.SIGKILL)
            else:
                process.terminate()
            assert process.wait(60) == (engine == "vllm")
        finally:
            process.kill()


def test_doctor(tmp_path):
    well = treadle("doctor", "--model", SMALL_MODEL, "--engine", "transformers", "--json")
    assert [(found["name"], found["ok"]) for found in json.loads(well.stdout)][2:] == [
        ("store", True),
        ("model files", True),
        ("chat template", True),
        ("constraints", True),
    ]
    (tmp_path / "tokenizer_config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_text("cut short")
    ill = treadle("doctor", "--model", tmp_path)
    assert ill.returncode == 1 and "FAILED  model files" in ill.stdout and "is damaged" in ill.stdout


def test_a_request_has_the_fingerprint_that_earlier_releases_stored():
    request = RunRequest.model_validate({"program": {"instructions": [leaf("Why?")]}}).model_dump(mode="json")
    assert "system" not in request and "prose" not in request["program"]["instructions"][0]
