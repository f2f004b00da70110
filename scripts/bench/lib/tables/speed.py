"""Loading a CSV file and summing a column by group: Treadle with its store, against bare DuckDB. It needs no model."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb

import treadle
from lib.shared import common

QUERY = "SELECT region, sum(amount) AS total FROM {} GROUP BY region ORDER BY region"
PROGRAM = [{"op": "read", "sql": QUERY.format("sales")}]
_ROWS = """SELECT n AS id, 'region ' || hash(n) % 12 AS region, DATE '2020-01-01' + (hash(n, 1) % 1500)::INT AS day,
(hash(n, 2) % 100000 / 100)::DECIMAL(9, 2) AS amount, 'item ' || hash(n, 3) % 50000 AS note FROM range({}) AS t(n)"""
_BARE_COMMAND = "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())"


def _timed(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _stored_bytes(store: Path) -> int:
    return sum(file.stat().st_size for file in store.parent.glob(f"{store.name}*") if file.is_file())


def _in_cents(rows: list[dict[str, Any]]) -> dict[str, int]:
    """The last digits of a sum of floats depend on the order in which they were added."""
    return {row["region"]: round(row["total"] * 100) for row in rows}


def measure(rows: int, repeats: int, folder: Path) -> dict[str, float]:
    """Median seconds of each way, taken in turns. Each run of Treadle has a new store, so it writes the whole table."""
    file, program = folder / f"{rows}.csv", folder / "program.json"
    duckdb.sql(f"COPY ({_ROWS.format(rows)}) TO '{file}'")
    program.write_text(json.dumps(PROGRAM))
    bare, times = QUERY.format(f"read_csv('{file}')"), dict[str, list[float]]()
    expected = [{"region": region, "total": total} for region, total in duckdb.sql(bare).fetchall()]

    def run(runtime: treadle.Runtime) -> None:
        result = runtime.run(program=PROGRAM, inputs={"sales": treadle.load_table(file)})
        if _in_cents(result.answer or []) != _in_cents(expected):
            raise SystemExit(f"the sums differ from DuckDB's: {result.error or result.answer}")

    def command(*arguments: Any) -> None:
        subprocess.run(arguments, check=True, capture_output=True)

    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            store, cli = Path(own, "runs.db"), Path(sys.executable).with_name("treadle")
            taken = {"DuckDB": _timed(lambda: duckdb.sql(bare).fetchall())}
            with treadle.Runtime(store=store) as runtime:
                runtime.run(program=[{"op": "read", "sql": "SELECT 1"}])
                taken["Python"] = _timed(lambda: run(runtime))
            taken["store MB"] = _stored_bytes(store) / 1e6
            with treadle.Runtime(store=store) as runtime:
                runtime.run(program=[{"op": "read", "sql": "SELECT 1"}])
                taken["Python, table already stored"] = _timed(lambda: run(runtime))
            taken["store MB after two runs"] = _stored_bytes(store) / 1e6
            taken["DuckDB as a command"] = _timed(lambda: command(sys.executable, "-c", _BARE_COMMAND, bare))
            arguments = ("run", "--program", program, "--input", f"sales={file}", "--store", Path(own, "other.db"))
            taken["treadle run"] = _timed(lambda: command(cli, *arguments))  # noqa: B023
        for name, figure in taken.items():
            times.setdefault(name, []).append(figure)
    return {"file MB": file.stat().st_size / 1e6} | {name: statistics.median(taken) for name, taken in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = {rows: measure(rows, options.repeats, Path(folder)) for rows in options.rows}
    lines = ([name, *(own[name] for own in figures.values())] for name in figures[options.rows[0]])
    print(f"{common.hardware()}\n\n{common.table([['rows', *(f'{rows:,}' for rows in figures)], *lines])}")


if __name__ == "__main__":
    main()
