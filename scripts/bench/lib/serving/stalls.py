"""How long `/health` and one key's small run take at worst, while the server or its store does heavy work."""

import base64
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from lib.serving import storage
from lib.serving.hosted import STORE, served

HEALTH_MS, RUN_MS = 100, 500
STORE_MB, BODY_MB = 195, 28
_PAUSE_SECONDS = 0.01
_SLOW_SECONDS, _SLOW_RUNS = 2, 16
_TABLE = {"t": [{"n": n} for n in range(10)]}
_ENDLESS_QUERY = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT max(n) FROM r"


def _body(*instructions: dict[str, Any], **fields: Any) -> bytes:
    return json.dumps({"program": {"instructions": instructions}, **fields}).encode()


def _return(expr: str) -> dict[str, Any]:
    return {"op": "return", "expr": expr}


def _query(sql: str, **fields: Any) -> bytes:
    return _body({"op": "read", "sql": sql, "into": "found"}, _return("len(found) + 1"), inputs=_TABLE, **fields)


_SMALL, _SMALL_QUERY = json.dumps({"task": "Work it out."}).encode(), _query("SELECT sum(n) FROM t")


def _client(url: str, key: str) -> httpx.Client:
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, verify=False, timeout=600)


def _expect(status: str, response: httpx.Response) -> None:
    """Looks only at the reply's start, since parsing a large one would hold up the threads that keep the time."""
    if f'"status":"{status}"'.encode() not in response.content[:100]:
        raise SystemExit(f"a run did not end as {status}: {response.text[:300]}")


def _post(client: httpx.Client, body: bytes, status: str = "done") -> None:
    _expect(status, client.post("/v1/runs", content=body))


def _worst_ms(request: Callable[[], object], load: Future[Any]) -> float:
    """Repeats a request for as long as the load lasts."""
    worst = 0.0
    while not (worst and load.done()):
        began = time.perf_counter()
        request()
        worst = max(worst, time.perf_counter() - began)
        time.sleep(_PAUSE_SECONDS)
    return 1000 * worst


def _large(client: httpx.Client, name: str, body: bytes) -> None:
    """Sends a large run, reads its result back and deletes it."""
    _post(client, body)
    _expect("done", client.get(f"/v1/runs/{name}"))
    client.delete(f"/v1/runs/{name}").raise_for_status()


def _slow(client: httpx.Client, body: bytes, count: int) -> None:
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(partial(_post, client, status="limit"), [body] * count))


def _loads(client: httpx.Client, store: Path, scale: float) -> Iterator[tuple[str, Callable[[], object], bytes]]:
    """Each load's name, the function that causes it, and the small run that is timed beside it."""
    yield "nothing", partial(time.sleep, _SLOW_SECONDS), _SMALL
    delete = [Path(sys.executable).with_name("treadle"), "delete", "--older-than", "1s", "--store", store]
    yield f"delete --older-than, {STORE_MB * scale:g} MB", partial(subprocess.run, delete, check=True), _SMALL
    size, named = int(BODY_MB * scale * 1e6), f"a body of {BODY_MB * scale:g} MB"
    text = storage.text(0, size)
    body = _body(_return("text"), inputs={"text": text}, id="text")
    yield f"{named}, one text", partial(_large, client, "text", body), _SMALL
    notes = [text[at : at + 60] for at in range(0, size, 100)]
    rows = ({"id": n, "price": n % 997 / 4, "note": note} for n, note in enumerate(notes))
    body = _body(_return("rows[1:]"), inputs={"rows": list(rows)}, id="rows")
    yield f"{named}, {len(notes):,} rows", partial(_large, client, "rows", body), _SMALL
    file = {"name": "notes.txt", "data": base64.b64encode(text[: size * 3 // 4].encode()).decode()}
    body = _body(_return("len(notes)"), uploads={"notes": file}, id="file")
    yield f"{named}, a file", partial(_large, client, "file", body), _SMALL
    limits = {"expr_seconds": _SLOW_SECONDS}
    body = _body(_return("sum(1 for a in range(10**6) for b in range(10**6) if a < 0)"), limits=limits)
    yield f"{_SLOW_RUNS} slow expressions", partial(_slow, client, body, _SLOW_RUNS), _SMALL
    body = _query(_ENDLESS_QUERY, limits=limits)
    yield f"{_SLOW_RUNS // 2} slow queries", partial(_slow, client, body, _SLOW_RUNS // 2), _SMALL_QUERY


def measure(folder: Path, scale: float) -> dict[str, str]:
    """The load comes from another key than the small runs. Beside slow queries, the small run is a query too."""
    storage.fill(folder / STORE, STORE_MB * scale)
    found = {}
    with (
        served(folder, keys=("heavy", "light")) as (url, _),
        _client(url, "heavy") as heavy,
        _client(url, "light") as light,
        ThreadPoolExecutor(2) as threads,
    ):
        for body in (_SMALL, _SMALL_QUERY):  # a key's first expression and first query each start a process
            _post(light, body)
        for name, cause, small in _loads(heavy, folder / STORE, scale):
            began, load = time.perf_counter(), threads.submit(cause)
            checks = threads.submit(_worst_ms, lambda: light.get("/health").raise_for_status(), load)
            run, health = _worst_ms(partial(_post, light, small), load), checks.result()
            load.result()
            verdict = "" if health < HEALTH_MS and run < RUN_MS else ": too slow"
            found[name] = (
                f"/health {health:.0f} ms, run {run:.0f} ms, over {time.perf_counter() - began:.1f} s{verdict}"
            )
    return found
