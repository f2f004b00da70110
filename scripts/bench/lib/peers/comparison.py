"""rlms, dspy.ReAct and smolagents, beside Treadle and the careful baselines, on one server and the same tasks."""

import asyncio
import csv
import io
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from lib.shared import common
from lib.shared.vllm_server import vllm_server
from lib.tasks import scoring
from lib.tasks.families.code import CODE_TOOL, SANDBOX
from lib.tasks.suite import Suite
from lib.tasks.task import MAX_STEPS, Record, Task, Trial
from lib.tasks.trials import METHODS, Engine, run_all, solver
from treadle.engine.tools.functions import Tool

PEERS = ("dspy", "smolagents", "rlms")
FAMILIES, TASKS = ("hotpotqa", "words", "rows", "calls", "mbpp", "generated"), 24
# Peers run what the model writes, so they get a scratch folder, and every other mount is read-only.
CONFINED = """
for mount in $(findmnt -rno TARGET); do mount -o remount,bind,ro "$mount" 2>/dev/null; done
mount -t tmpfs scratch "$HOME" && ! [ -w "$2" ] && exec "$@"
"""


def _code_tools(task: Task) -> list[Tool]:
    return [CODE_TOOL] * (task.aid == "test_code")


def _rows(task: Task) -> dict[str, Any]:
    return {name: list(csv.DictReader(io.StringIO(text))) for name, text in task.tables.items()}


class Harness(ThreadingHTTPServer):
    """Runs the tools for a peer's processes, and takes their answers."""

    request_queue_size = 128

    def __init__(self, chosen: list[Task]) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.trials = [Trial(task) for task in chosen]
        self.tools = [{t.signature.name: t for t in [*one.tools, *_code_tools(one.task)]} for one in self.trials]
        self.begun, self.outcomes = threading.Event(), dict[int, Record]()

    def take(self, number: int, body: dict[str, Any]) -> dict[str, Any]:
        self.begun.set()
        if "answer" in body:
            self.outcomes[number] = body
        elif tool := self.tools[number].get(body.get("tool", "")):
            try:
                return {"value": tool.function(**tool.arguments(body["arguments"]))}
            except Exception as error:
                return {"error": str(error)}
        return {}

    def specs(self, url: str) -> list[dict[str, Any]]:
        return [
            {
                "text": f"{trial.task.text}\nReturn: {trial.task.returns or 'text'}",
                "inputs": trial.task.inputs | _rows(trial.task),
                "returns": trial.task.returns or "text",
                "steps": MAX_STEPS,
                "server": f"{url}/v1",
                "harness": f"http://127.0.0.1:{self.server_port}/{number}",
                "tools": [
                    {"name": s.name, "description": s.description, "summary": s.summary}
                    | {"parameters": s.arguments.schema["properties"]}
                    for s in (tool.signature for tool in self.tools[number].values())
                ],
            }
            for number, trial in enumerate(self.trials)
        ]


class Exchange(BaseHTTPRequestHandler):
    server: Harness

    def do_POST(self) -> None:
        reply = self.server.take(int(self.path[1:]), json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def _judged(method: str, trial: Trial, record: Record) -> Record:
    return {**record, "id": trial.task.id, "solved": scoring.score(trial.task, method, "main", "", record).solved}


def with_peer(peer: str, chosen: list[Task], url: str, options: Any) -> tuple[list[Record], float]:
    with Harness(chosen) as harness, tempfile.TemporaryDirectory() as name:
        threading.Thread(target=harness.serve_forever, daemon=True).start()
        (home := Path(name, "home")).mkdir()
        (specs := Path(name, "tasks.json")).write_text(json.dumps(harness.specs(url)))
        command = [options.python, Path(__file__).with_name("peer_agents.py"), peer, specs]
        environment = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home}
        with (common.ROOT / ".bench" / f"{peer}.log").open("w") as log:
            confined = ["unshare", "--mount", "sh", "-c", CONFINED, "sh", *command]
            process = subprocess.Popen(confined, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            if not harness.begun.wait(120):
                raise SystemExit(f"{peer} did not start: see {log.name}")
            began = time.perf_counter()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60 * options.minutes)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            harness.shutdown()
    seconds, records = time.perf_counter() - began, []
    for number, outcome in harness.outcomes.items():
        trial = harness.trials[number]
        said = {"reply": outcome["answer"]} if isinstance(outcome["answer"], str) else {}
        status = "failed" if outcome.get("error") else "done"
        records.append(_judged(peer, trial, {**outcome, **said, "status": status, "calls": trial.calls}))
    return records, seconds


async def with_own(method: str, chosen: list[Task], engine: Engine) -> tuple[list[Record], float]:
    trials, ended = list(map(Trial, chosen)), dict[Trial, Record]()
    async with solver(method, engine, trials) as solve:
        await run_all(solve, trials, len(trials), ended.__setitem__)
    return [_judged(method, *entry) for entry in ended.items()], sum(record["share"] for record in ended.values())


def decoded_tokens(url: str) -> int:
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    return int(sum(s.value for f in families for s in f.samples if s.name == "vllm:generation_tokens_total"))


def main() -> None:
    parser, methods = common.parser(__doc__), (*METHODS, *PEERS)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--minutes", type=float, default=10, help="the most that a peer gets")
    parser.add_argument("--python", required=True, help="that of the peers' environment")
    options, here = parser.parse_args(), Path(__file__).parent
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "12")
    own = (path for kind in ("py", "toml") for path in (here.parent / "tasks").rglob(f"*.{kind}"))
    sources = [*here.glob("*.py"), *own, *options.data.glob("*.jsonl")]
    saved = {
        method: common.Saved(
            f"peers{options.minutes:g}-{method}",
            sources + common.PRODUCT * (method == "treadle"),
            common.settings_of(options),
            options.fresh,
        )
        for method in options.methods
    }
    chosen = Suite(options.data, "test").first(TASKS // len(FAMILIES), FAMILIES)
    (common.ROOT / ".bench").mkdir(exist_ok=True)
    if waiting := [method for method, store in saved.items() if not store.entries]:
        with vllm_server(options.model) as url:
            for method in waiting:
                common.say(method)
                before = decoded_tokens(url)
                records, seconds = (
                    with_peer(method, chosen, url, options)
                    if method in PEERS
                    else asyncio.run(with_own(method, chosen, Engine(url, options.model)))
                )
                saved[method].put(
                    "run", {"records": records, "seconds": seconds, "decoded": decoded_tokens(url) - before}
                )
    SANDBOX.close()
    figures = {
        method: {
            "solved": sum(record["solved"] for record in run["records"]),
            "ended in an error": sum(bool(record.get("error")) for record in run["records"]),
            "unfinished": TASKS - len(run["records"]),
            "seconds": round(run["seconds"]),
            "decoded tokens": run["decoded"],
        }
        for method, store in saved.items()
        for run in [store.entries["run"]]
    }
    rows = [["", *next(iter(figures.values()))], *([method, *found.values()] for method, found in figures.items())]
    print(json.dumps(figures) if options.json else f"{common.table(rows)}\n\n{common.hardware()}")


if __name__ == "__main__":
    main()
