"""Times each feature through Python, the command and HTTP, on each back end, at one size and at ten times that."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import httpx

from lib.shared import common
from lib.shared.vllm_server import vllm_server
from treadle import Runtime
from treadle.serving.http.server import Server
from treadle.serving.http.settings import ServerSettings
from treadle.serving.viewer import page
from treadle.testing import ScriptedEngine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TREADLE = Path(sys.executable).with_name("treadle")
WITH_MODEL, WITHOUT = ("run", "reason", "batch"), ("program", "resume", "show")
ENGINES = {"none": WITHOUT, "url": WITH_MODEL, "vllm": WITH_MODEL, "transformers": WITH_MODEL}
WORDS = ["crate", "pallet", "late", "early", "dock", "driver", "wet", "sealed", "north", "gate", "signed", "missing"]
LABELLING = {"task": "Did the delivery go well?", "returns": "boolean"}
PROGRAM = [
    {"op": "loop", "over": "data", "do": {"op": "write", "expr": "item['units'] * 2"}, "into": "twice"},
    {"op": "call", "task": "Add", "with": ["twice"], "do": [{"op": "return", "expr": "sum(twice)"}]},
]


@dataclass
class Case:
    feature: str
    id: str
    data: Any
    request: dict[str, Any]

    @classmethod
    def of(cls, feature: str, name: str, size: int) -> Case:
        """Each has data of its own, so that none finds another's in a cache."""
        random = Random(name)
        count = size * {"run": 100, "reason": 300, "batch": 20}.get(feature, 1000)
        rows = [{"units": random.randrange(50), "note": " ".join(random.choices(WORDS, k=12))} for _ in range(count)]
        notes = [row["note"] for row in rows]
        data, request = {
            "run": (rows, {"task": "How many rows are there?", "limits": {"instructions": 1}}),
            "reason": (".\n".join(notes), {"task": "Which gate was wet?", "limits": {"rounds": 1, "retries": 0}}),
            "batch": (notes, LABELLING),
        }.get(feature, (rows, {"program": {"instructions": PROGRAM}, "limits": {"depth": int(feature != "resume")}}))
        return cls(feature, name, data, request)

    @property
    def mode(self) -> str:
        return "reason" if self.feature == "reason" else "run"


def in_python(case: Case, runtime: Runtime) -> Iterator[None]:
    """Each way in does what must come first, yields, and then does what is timed."""
    request = dict(case.request)
    if case.feature == "batch":
        yield
        runtime.batch(case.data, **request)
        return
    if case.feature not in ("resume", "show"):
        yield
    getattr(runtime, case.mode)(request.pop("task", None), **request, inputs={"data": case.data}, id=case.id)
    if case.feature == "resume":
        yield
        assert runtime.resume(case.id, limits={"depth": 1}).status == "done"
    elif case.feature == "show":
        yield
        page.render(runtime.store.history(case.id))


def over_http(case: Case, client: httpx.Client) -> Iterator[None]:
    def post(route: str, body: Any) -> Any:
        return client.post(f"/v1/runs{route}", json=body).raise_for_status().json()

    if case.feature == "batch":
        leaf = {"program": {"instructions": [{"op": "call", "with": ["item"], **case.request}]}}
        yield
        with ThreadPoolExecutor(64) as threads:
            list(threads.map(lambda row: post("", leaf | {"inputs": {"item": row}}), case.data))
        return
    if case.feature not in ("resume", "show"):
        yield
    post("", {**case.request, "inputs": {"data": case.data}, "id": case.id, "mode": case.mode})
    if case.feature == "resume":
        yield
        assert post(f"/{case.id}/resume", {"limits": {"depth": 1}})["status"] == "done"
    elif case.feature == "show":
        yield
        client.get(f"/v1/runs/{case.id}/html").raise_for_status()


def command(*arguments: Any) -> float:
    """Its peak memory in MB. A run that a limit stops still counts."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([TREADLE, *arguments], stdout=subprocess.DEVNULL, stderr=log)
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak = int(status[0]) if status else peak
            time.sleep(0.005)
        log.seek(0)
        if process.returncode > 1 or b"Traceback" in (said := log.read()):
            raise SystemExit(f"treadle {arguments[0]} went wrong: {log.read() if process.returncode > 1 else said!r}")
    return peak / 1024


def by_command(case: Case, folder: Path, engine: list[str], peaks: list[float]) -> Iterator[None]:
    (data := folder / f"{case.id}.json").write_text(json.dumps(case.data))
    if case.feature == "batch":
        yield
        options = [part for name, value in case.request.items() for part in (f"--{name}", value)]
        peaks.append(command("batch", data, "-o", folder / f"{case.id}.jsonl", *options, *engine))
        return
    (program := folder / "program.json").write_text(json.dumps(PROGRAM))
    limits = [part for name, value in case.request["limits"].items() for part in ("--limit", f"{name}={value}")]
    work = [case.request["task"]] if "task" in case.request else ["--program", program]
    if case.feature not in ("resume", "show"):
        yield
    peaks.append(command(case.mode, *work, "--input", f"data={data}", "--id", case.id, *limits, *engine))
    if case.feature == "resume":
        yield
        peaks.append(command("resume", case.id, "--limit", "depth=1"))
    elif case.feature == "show":
        yield
        peaks.append(command("show", case.id, "--html", folder / "page.html"))


def timed(way: Iterator[None]) -> float:
    next(way)
    began = time.perf_counter()
    next(way, None)
    return time.perf_counter() - began


@contextmanager
def started(engine: Any, model: str) -> Iterator[tuple[Runtime, httpx.Client]]:
    with Runtime(model, engine=engine) as runtime, ThreadPoolExecutor(1) as thread:
        runtime.start()
        server, ready = Server(runtime, ServerSettings(host="127.0.0.1", port=0, api_key=[])), threading.Event()
        thread.submit(server.run, ready.set)
        ready.wait(60)
        try:
            with httpx.Client(base_url=server.url, trust_env=False, timeout=None) as client:
                yield runtime, client
        finally:
            server.stop.set()


def measure(name: str, model: str, folder: Path) -> list[dict[str, Any]]:
    rows = [{"feature": feature, "engine": name, "size": size} for feature in ENGINES[name] for size in (1, 10)]

    def case(row: dict[str, Any], interface: str) -> Case:
        return Case.of(row["feature"], "-".join([interface, row["feature"], name, str(row["size"])]), row["size"])

    with vllm_server(model) if name == "url" else nullcontext(name) as engine:
        with started(ScriptedEngine() if name == "none" else engine, model) as (runtime, client):
            for row in rows[::2]:
                timed(in_python(case(row, "warm-python"), runtime))
                timed(over_http(case(row, "warm-http"), client))
            for row in rows:
                row["Python s"] = timed(in_python(case(row, "python"), runtime))
                row["HTTP s"] = timed(over_http(case(row, "http"), client))
        for row in rows:
            options, peaks = ["--model", model, "--engine", engine] * (name != "none"), list[float]()
            row["command s"] = timed(by_command(case(row, "command"), folder, options, peaks))
            row["command MB"] = round(peaks[-1])
    return rows


def starting(*arguments: Any) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run([TREADLE, *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    return median(once() for _ in range(9))


def main() -> None:
    parser = common.parser(__doc__)
    parser.set_defaults(model=MODEL)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    options = parser.parse_args()
    sources = [*common.PRODUCT, *common.ROOT.glob("serving/**/*.py"), Path(__file__)]
    saved = common.Saved("interfaces", sources, common.settings_of(options), options.fresh)
    with tempfile.TemporaryDirectory() as name:
        os.environ["TREADLE_STORE"] = str(Path(name, "runs.db"))
        (program := Path(name, "one.json")).write_text('[{"op": "return", "expr": "6 * 7"}]')
        starts = {"--help": starting("--help"), "a program of one step": starting("run", "--program", program)}
        for engine in (engine for engine in options.engines if engine not in saved.entries):
            common.say(engine)
            saved.put(engine, measure(engine, options.model, Path(name)))
    rows = [row for engine in options.engines for row in saved.entries[engine]]
    tables = [common.table([rows[0], *(row.values() for row in rows)]), common.table([["", "s"], *starts.items()])]
    print(json.dumps({"starts": starts, "rows": rows}) if options.json else "\n\n".join([*tables, common.hardware()]))


if __name__ == "__main__":
    main()
