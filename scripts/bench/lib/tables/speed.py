"""Loading a table and summing a column by group, through each interface, against bare DuckDB. It needs no model."""

import argparse
import ast
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import httpx

import treadle
from lib.serving.hosted import served
from lib.shared import common

QUERY = "SELECT region, sum(amount) AS total FROM {} GROUP BY region ORDER BY region"
PROGRAM = [{"op": "read", "sql": QUERY.format("sales")}]
_WARM_UP = [{"op": "read", "sql": "SELECT 1"}]
_ONE_SALE = {"sales": [{"region": "north", "amount": 1}]}
_ROWS = """SELECT n AS id, 'region ' || hash(n) % 12 AS region, DATE '2020-01-01' + (hash(n, 1) % 1500)::INT AS day,
(hash(n, 2) % 100000 / 100)::DECIMAL(9, 2) AS amount, 'item ' || hash(n, 3) % 50000 AS note FROM range({}) AS t(n)"""
_BARE_COMMAND = "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())"
_TREADLE = Path(sys.executable).with_name("treadle")

type Figures = dict[str, float]


class Sales:
    """A generated table in one kind of file, and the sums that DuckDB finds in it."""

    def __init__(self, rows: int, file: Path) -> None:
        duckdb.sql(f"COPY ({_ROWS.format(rows)}) TO '{file}' {'(ARRAY)' * (file.suffix == '.json')}")
        self.file, self.query = file, QUERY.format(f"read_{file.suffix[1:]}('{file}')")
        self._expected = _in_cents(self.bare())

    def bare(self) -> list[Any]:
        return duckdb.sql(self.query).fetchall()

    def bare_command(self) -> Any:
        printed = _command(sys.executable, "-c", _BARE_COMMAND, self.query).decode()
        return ast.literal_eval(re.sub(r"Decimal\('(.*?)'\)", r"\1", printed))

    def timed(self, work: Callable[[], Any]) -> float:
        """The seconds that `work` takes. It must give the right sums."""
        began = time.perf_counter()
        answer = work()
        seconds = time.perf_counter() - began
        if _in_cents(answer or []) != self._expected:
            raise SystemExit(f"the sums differ from DuckDB's: {answer}")
        return seconds


def _in_cents(rows: list[Any]) -> dict[str, int]:
    """The last digits of a sum of floats depend on the order in which they were added."""
    pairs = ((row["region"], row["total"]) if isinstance(row, dict) else row for row in rows)
    return {region: round(total * 100) for region, total in pairs}


def _command(*arguments: Any) -> bytes:
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout


def _stored_megabytes(store: Path) -> float:
    return sum(file.stat().st_size for file in store.parent.glob(f"{store.name}*") if file.is_file()) / 1e6


def from_python(sales: Sales, folder: Path) -> Figures:
    store, figures = folder / "runs.db", {"DuckDB": sales.timed(sales.bare)}

    def run(runtime: treadle.Runtime) -> Any:
        return runtime.run(program=PROGRAM, inputs={"sales": treadle.load_table(sales.file)}).answer

    for case in ("", ", table already stored"):
        with treadle.Runtime(store=store) as runtime:
            runtime.run(program=_WARM_UP)
            figures[f"Python{case}"] = sales.timed(partial(run, runtime))
            answered = time.perf_counter()
        figures[f"closing the runtime{case}"] = time.perf_counter() - answered
        figures[f"store MB{case}"] = _stored_megabytes(store)
    return figures


def by_command(sales: Sales, folder: Path) -> Figures:
    """The batch has one row, and gets the table as an input that its rows share."""
    (program := folder / "program.json").write_text(json.dumps(PROGRAM))
    (jobs := folder / "jobs.jsonl").write_text('{"id": 1}\n')
    shared, output = ("--program", program, "--input", f"sales={sales.file}"), folder / "answers.jsonl"

    def run() -> Any:
        return json.loads(_command(_TREADLE, "run", *shared, "--json", "--store", folder / "run.db"))["answer"]

    def batch() -> Any:
        _command(_TREADLE, "batch", jobs, "-o", output, *shared, "--store", folder / "batch.db")
        return json.loads(output.read_text())["answer"]

    ways = {"DuckDB as a command": sales.bare_command, "treadle run": run, "treadle batch": batch}
    return {f"{name}, {sales.file.suffix[1:]}": sales.timed(way) for name, way in ways.items()}


def over_http(sales: Sales, folder: Path) -> Figures:
    """The rows are in the request, whose body is made beforehand. DuckDB reads the same JSON from a file."""
    program = json.dumps({"instructions": PROGRAM}).encode()
    body = b'{"program": %b, "inputs": {"sales": %b}}' % (program, sales.file.read_bytes())
    headers = {"Content-Type": "application/json"}
    with served(folder) as (url, _), httpx.Client(base_url=url, headers=headers, timeout=600) as client:
        client.post("/v1/runs", json={"program": {"instructions": PROGRAM}, "inputs": _ONE_SALE}).raise_for_status()
        return {
            "DuckDB": sales.timed(sales.bare),
            "HTTP": sales.timed(lambda: client.post("/v1/runs", content=body).raise_for_status().json()["answer"]),
        }


def measure(rows: int, ways: list[tuple[Callable[[Sales, Path], Figures], str]], repeats: int) -> Figures:
    """The medians of each way over its kind of file, taken in turns. Each turn has a new store."""
    taken: dict[str, list[float]] = {}
    with _folder() as files:
        tables = {kind: Sales(rows, files / f"sales.{kind}") for kind in dict.fromkeys(kind for _, kind in ways)}
        for way, kind in ways * repeats:
            with _folder() as own:
                for name, figure in way(tables[kind], own).items():
                    taken.setdefault(name, []).append(figure)
        sizes = {f"{kind} file MB": sales.file.stat().st_size / 1e6 for kind, sales in tables.items()}
    return sizes | {name: statistics.median(figures) for name, figures in taken.items()}


@contextmanager
def _folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1000, 1_000_000, 10_000_000], help="in a file")
    parser.add_argument("--http-rows", type=int, nargs="*", default=[1000, 300_000], help="in a body of 32 MB at most")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(common.hardware())
    from_files = [(from_python, "csv"), (by_command, "csv"), (by_command, "parquet")]
    for sizes, ways in ((options.rows, from_files), (options.http_rows, [(over_http, "json")])):
        if figures := {rows: measure(rows, ways, options.repeats) for rows in sizes}:
            lines = ([name, *(f"{own[name]:.3f}" for own in figures.values())] for name in figures[sizes[0]])
            print(f"\n{common.table([['rows', *(f'{rows:,}' for rows in figures)], *lines])}")


if __name__ == "__main__":
    main()
