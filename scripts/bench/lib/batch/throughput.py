"""Batch jobs: against the bare engine, a stock vLLM script and planning each row, and without a model."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from lib.batch import tight
from lib.shared import common, instant_engine, scores, small_tasks, stock
from treadle import Store, load
from treadle.engine.batch import api
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.settings import Limits, Settings
from treadle.engine.llm.backends.protocol import Request
from treadle.engine.llm.backends.start import start_backend
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.runner import run_request
from treadle.engine.runtime.spec import Caller
from treadle.engine.tools.grants import Grants

Row = dict[str, Any]
LABELLING = {"sentiment": "Is this review positive or negative?", "clinc_domain": "What is this request about?"}
EXAMPLES, PLANNED = 10, 32


class Bench:
    def __init__(self, engine: Any, settings: Settings, folder: Path) -> None:
        self.engine, self.settings, self.folder = engine, settings, folder

    async def timed(self, work: Callable[[list[Any]], Awaitable[Any]], rows: list[Any]) -> tuple[float, Any]:
        """Rows per second, from a cache that holds only what two rows, which are not counted, left in it."""
        await self.engine.engine.reset_prefix_cache()
        await work(rows[:2])
        began = time.perf_counter()
        outcome = await work(rows[2:])
        return (len(rows) - 2) / (time.perf_counter() - began), outcome

    async def gather(self, calls: Iterable[Awaitable[Any]]) -> list[Any]:
        turns = asyncio.Semaphore(self.settings.concurrency)

        async def one(call: Awaitable[Any]) -> Any:
            async with turns:
                return await call

        return await asyncio.gather(*map(one, calls))

    def resources(self, backend: Any, tools: Iterable[Any] = ()) -> Resources:
        return Resources(
            self.settings, Limits(instructions=8), Grants(tools), False, backend, Store(self.folder / "runs.db")
        )

    async def job(self, resources: Resources, rows: list[Row], **options: Any) -> list[Row]:
        (output := self.folder / "out.jsonl").unlink(missing_ok=True)
        await api.to_file(resources, rows, output, options, Caller())
        results: list[Row] = load(output)
        return results

    async def labelling(self, task: str, shown: list[Row], rows: list[Row]) -> Row:
        labels, chat = sorted({row["gold"] for row in shown}), self.engine.chat
        declared = {"label": {"labels": labels, "examples": [{"input": r["text"], "answer": r["gold"]} for r in shown]}}
        resources = self.resources(metered := common.Metered(self.engine))
        rate, results = await self.timed(
            lambda part: self.job(resources, part, task=task, labels=declared, columns=["text"]), rows
        )
        await resources.close()

        async def send(request: Request) -> None:
            async for _ in self.engine.generate(request):
                pass

        requests = [sent.request for sent in metered.sent]
        per_request, _ = await self.timed(lambda part: self.gather(map(send, part)), requests)
        # The script's prompt is as short as one can be: the task and the examples, and then the bare row.
        pairs = tuple((row["text"], json.dumps({"label": row["gold"]}, separators=(",", ":"))) for row in shown)
        opening, schema = (
            chat.opening(f"{task} Answer with one of: {', '.join(labels)}.", pairs),
            stock.record(label={"enum": labels}),
        )

        async def ask(row: Row) -> Any:
            tokens, _ = await stock.generate(
                self.engine.engine, [*opening, *chat.vocabulary.encode(row["text"]), *chat.reply], schema, compact=True
            )
            return json.loads(chat.vocabulary.decode(tokens[:-1]))["label"]

        stock_rate, answers = await self.timed(lambda part: self.gather(map(ask, part)), rows)
        pick = tight.script(self.engine, task, labels, shown)
        tight_rate, picked = await self.timed(lambda part: self.gather(map(pick, part)), rows)
        ours, theirs, tightest = (
            [a == row["gold"] for a, row in zip(found, rows[2:], strict=True)]
            for found in ([r["answer"] for r in results], answers, picked)
        )
        return {
            "rows_per_second": rate,
            "share_of_engine": rate / (per_request * len(rows) / len(requests)),
            "stock_rows_per_second": stock_rate,
            "speedup": rate / stock_rate,
            "tight_rows_per_second": tight_rate,
            "speedup_over_tight": rate / tight_rate,
            "accuracy": fmean(ours),
            "tight_accuracy": fmean(tightest),
            "stock_accuracy": fmean(theirs),
            "accuracy_difference": scores.paired(ours, theirs, 100),
            "stock_tokens_past_a_block": len(opening) % self.engine.profile.block,
        }

    async def exporting(self, task: str, rows: list[Row], tools: Iterable[Any]) -> Row:
        """The program is the first row's run, exported."""
        resources = self.resources(self.engine, tools)
        program = (
            await run_request(resources, RunRequest(task=task, inputs=rows[0]["inputs"], returns="integer"), Caller())
        ).export()
        found: Row = {}
        for name, options in (("planned", {"task": task, "returns": "integer"}), ("program", {"program": program})):
            rate, results = await self.timed(
                lambda part, options=options: self.job(resources, part, **options, expected="gold"), rows
            )
            found |= {
                f"{name}_rows_per_second": rate,
                f"{name}_accuracy": fmean(r["answer"] == row["gold"] for r, row in zip(results, rows[2:], strict=True)),
            }
        await resources.close()
        return {**found, "speedup": found["program_rows_per_second"] / found["planned_rows_per_second"]}


def cases(bench: Bench, options: argparse.Namespace) -> dict[str, Callable[[], Awaitable[Row]]]:
    random, found = Random(0), {}
    pools = {
        name: [
            row
            for n, row in enumerate(load(options.data / f"{name}.jsonl"))
            if (n % 4 == 0) == (options.split == "tune")
        ]
        for name in LABELLING
    }
    for name, pool in pools.items():
        random.shuffle(pool)
        labels = sorted({row["gold"] for row in pool})
        shown = [
            row
            for label in labels
            for row in [r for r in pool if r["gold"] == label][: max(EXAMPLES // len(labels), 2)]
        ]
        random.shuffle(shown)
        rows = [row for row in pool if row not in shown][: options.rows + 2]
        found[f"labelling {name}"] = lambda name=name, shown=shown, rows=rows: bench.labelling(
            LABELLING[name], shown, rows
        )
    groups = [pools["sentiment"][4 * n : 4 * n + 4] for n in range(PLANNED + 2)]
    counts = [
        {"inputs": {"reviews": [r["text"] for r in g]}, "gold": sum(r["gold"] == "negative" for r in g)} for g in groups
    ]
    found["exporting with leaves"] = lambda: bench.exporting("How many of the reviews are negative?", counts, ())
    products = [
        f"{colour} {thing}"
        for colour in ("red", "blue", "green", "oak", "tall", "small", "round", "steel", "white")
        for thing in small_tasks.PRODUCTS
    ]
    chains = [
        {"inputs": {"product": p}, "gold": small_tasks.lead_time(small_tasks.supplier(p))}
        for p in products[: PLANNED + 2]
    ]
    task = "How many days does the supplier of the product need to deliver?"
    found["exporting with tools"] = lambda: bench.exporting(task, chains, [small_tasks.supplier, small_tasks.lead_time])
    return found


def saved_for(options: argparse.Namespace) -> common.Saved:
    sources = [*common.PRODUCT, *Path(__file__).parent.glob("*.py")]
    sources += [Path(instant_engine.__file__), Path(small_tasks.__file__), Path(stock.__file__)]
    return common.Saved(f"batch-{options.split}{options.rows}", sources, common.settings_of(options), options.fresh)


async def with_a_model(options: argparse.Namespace, saved: common.Saved, engine: Any = None) -> None:
    settings, own = common.settings_of(options), engine is None
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(engine, settings, Path(folder))
        try:
            for name, case in cases(bench, options).items():
                if name not in saved.entries and name.split()[0] in options.parts:
                    bench.engine = bench.engine or await start_backend(settings)
                    common.say(name)
                    saved.put(name, await case())
        finally:
            if own and bench.engine:
                await bench.engine.close()


def without_a_model(options: argparse.Namespace, saved: common.Saved) -> None:
    for kind, count in (("leaves", 10_000), ("leaves", 100_000), ("steps", 2_000)):
        if (name := f"instant {kind}, {count} rows") not in saved.entries and "instant" in options.parts:
            common.say(name)
            command = [sys.executable, "-m", "lib.batch.instant", kind, str(count), options.model]
            saved.put(name, json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def options_from(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = common.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    parser.add_argument("--split", choices=("test", "tune"), default="test", help="every fourth row is for tuning")
    parser.add_argument("--rows", type=int, default=200, help="rows to label in each set")
    parts = ["instant", "labelling", "exporting"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args(arguments)
    if options.engine != "vllm":
        parser.error("this benchmark compares with vLLM in the same process")
    return options


def main() -> None:
    saved = saved_for(options := options_from())
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "12")
    without_a_model(options, saved)
    asyncio.run(with_a_model(options, saved))
    tables = (common.table([[name, ""], *figures.items()]) for name, figures in saved.entries.items())
    print(json.dumps(saved.entries) if options.json else "\n\n".join([*tables, common.hardware()]))


if __name__ == "__main__":
    main()
