"""The server on loopback: HTTP's cost, stalls, disk use and a soak test with no model, and latency with one."""

import asyncio
import json
import statistics
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import httpx
import psutil

from lib.serving import stalls, storage
from lib.serving.hosted import runtime_for, served
from lib.shared import common, instant_engine, small_tasks

RUN = {"task": "Work it out."}
RUNS, ROWS = 300, 2000
LEAVING = 0.1
Figures = dict[str, Any]


def overhead(folder: Path) -> Figures:
    """The same three-step run through Python and through HTTP, in turns. The client's own time is included."""
    times: dict[str, list[float]] = {"python": [], "http": []}
    with (
        served(folder) as (url, _),
        runtime_for(folder / "own.db") as runtime,
        httpx.Client(trust_env=False) as client,
    ):
        ways = {
            "python": lambda: runtime.run(**RUN).status,
            "http": lambda: client.post(f"{url}/v1/runs", json=RUN).json()["status"],
        }
        for _ in range(RUNS):
            for name, way in ways.items():
                began = time.perf_counter()
                if way() != "done":
                    raise SystemExit(f"a run through {name} went wrong")
                times[name].append(1000 * (time.perf_counter() - began))
    python, http = map(statistics.median, times.values())
    return {"python_ms": python, "http_ms": http, "added_ms": http - python}


def _client(url: str) -> httpx.AsyncClient:
    return httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=600)


async def soak(url: str, server: psutil.Process, clients: int, seconds: float) -> Figures:
    """A run is lost if the server answered for it, and afterwards does not list it as done."""
    codes: Counter[Any] = Counter()
    answered: set[str] = set()
    memory, end = [], time.monotonic() + seconds

    async def use(number: int) -> None:
        random = Random(number)
        async with _client(url) as client:
            while time.monotonic() < end:
                body = {**RUN, "background": random.random() < 0.1}
                try:
                    async with asyncio.timeout(random.random() if random.random() < LEAVING else None):
                        response = await client.post("/v1/runs", json=body)
                except TimeoutError:
                    codes["left"] += 1
                except httpx.HTTPError as error:
                    codes[type(error).__name__] += 1
                else:
                    codes[response.status_code] += 1
                    if response.is_success:
                        answered.add(response.json()["id"])

    users = asyncio.gather(*map(use, range(clients)))
    while not users.done():
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(users), seconds / 10)
        memory.append(round(server.memory_info().rss / 2**20))
    await asyncio.sleep(5)
    listed: dict[str, str] = {}
    async with _client(url) as client:
        while found := (await client.get("/v1/runs", params={"limit": 1000, "offset": len(listed)})).json()["data"]:
            listed |= {run["id"]: run["status"] for run in found}
    lost = sum(listed.get(name) != "done" for name in answered)
    return {"responses": dict(codes), "stored": dict(Counter(listed.values())), "lost": lost, "memory_mb": memory}


async def latency(url: str, clients: int, count: int) -> Figures:
    """Each run looks a different order up, so that only the rules, examples and tools are cached."""
    numbers, times, statuses = iter(range(count)), [], Counter[str]()

    async def use() -> None:
        async with _client(url) as client:
            for number in numbers:
                began, task = time.perf_counter(), f"Which products are in order {100 * clients + number}?"
                statuses[(await client.post("/v1/runs", json={"task": task})).json()["status"]] += 1
                times.append(time.perf_counter() - began)

    began = time.perf_counter()
    await asyncio.gather(*(use() for _ in range(clients)))
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return {
        "runs": dict(statuses),
        "runs_per_second": count / (time.perf_counter() - began),
        **{f"p{n}": cuts[n - 1] for n in (50, 90, 99)},
    }


def main() -> None:
    parser = common.parser(__doc__)
    parts = ["overhead", "stalls", "full-disk", "row-bytes", "soak", "latency"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=float, default=300, help="of the soak test")
    parser.add_argument("--scale", type=float, default=1, help="of the stores, bodies and batches")
    options = parser.parse_args()
    settings = common.settings_of(options)
    sources = [*common.PRODUCT, *common.ROOT.glob("serving/http/*.py"), *Path(__file__).parent.glob("*.py")]
    sources += [Path(instant_engine.__file__), Path(small_tasks.__file__)]
    saved = common.Saved(f"serve{options.seconds:g}x{options.scale:g}", sources, settings, options.fresh)
    loads = {key: clients for clients in (1, 8, 32) if (key := f"{clients} clients") not in saved.entries}
    (disk := saved.path.parent).mkdir(exist_ok=True)  # a real disk, which the temporary folder may not be on
    for part in (part for part in options.parts if (loads if part == "latency" else part not in saved.entries)):
        common.say(part)
        with tempfile.TemporaryDirectory(dir=disk) as name:
            if part == "overhead":
                saved.put(part, overhead(Path(name)))
            elif part == "stalls":
                saved.put(part, stalls.measure(Path(name), options.scale))
            elif part == "full-disk":
                saved.put(part, storage.full_disk(Path(name, "full.db"), stalls.STORE_MB * options.scale))
            elif part == "row-bytes":
                saved.put(part, storage.row_bytes(Path(name), int(ROWS * options.scale)))
            elif part == "soak":
                with served(Path(name)) as (url, server):
                    saved.put(part, asyncio.run(soak(url, server, 256, options.seconds)))
            else:
                with served(Path(name), settings.model_dump(exclude_unset=True)) as (url, _):
                    asyncio.run(latency(url, 2, 2))
                    for key, clients in loads.items():
                        common.say(key)
                        saved.put(key, asyncio.run(latency(url, clients, max(3 * clients, 20))))
    tables = (common.table([[name, ""], *figures.items()]) for name, figures in saved.entries.items())
    print(json.dumps(saved.entries) if options.json else "\n\n".join([*tables, common.hardware()]))


if __name__ == "__main__":
    main()
