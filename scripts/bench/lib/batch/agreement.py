"""Batch jobs with --agreement: replays over saved answers, and the speed beside a tight stock vLLM script.

With --answers model, each set is labelled once, by a job that goes on where it stopped. `gold` and `noisy` need no
model: the set's own labels stand in for its answers, and in `noisy` a seeded share of them is replaced at random.
"""

import argparse
import asyncio
import hashlib
import json
import os
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from lib.batch import sets, tight
from lib.batch.replays import SavedRows, replay
from lib.batch.sets import LabelledSet, Row
from lib.batch.throughput import Bench
from lib.shared import common
from treadle import load
from treadle.engine.batch import api
from treadle.engine.batch.cascade.job import hints_of
from treadle.engine.batch.items import BatchConfig
from treadle.engine.llm.backends.start import start_backend
from treadle.engine.runtime.spec import Caller


class Agreement:
    def __init__(self, options: argparse.Namespace, bench: Bench) -> None:
        self.options, self.bench = options, bench

    async def engine(self) -> Any:
        self.bench.engine = self.bench.engine or await start_backend(self.bench.settings)
        return self.bench.engine

    async def label(self, data: LabelledSet, output: Path, **options: Any) -> Any:
        resources = self.bench.resources(await self.engine())
        try:
            return await api.to_file(resources, data.rows, output, data.job | options, Caller())
        finally:
            await resources.close()

    async def answers(self, data: LabelledSet, source: str) -> list[str]:
        if source != "model":
            random, share = np.random.default_rng(0), self.options.noise * (source == "noisy")
            return [str(random.choice(data.labels)) if random.random() < share else row["gold"] for row in data.rows]
        made_by = hashlib.sha256(repr((self.options.model, data.job)).encode()).hexdigest()[:12]
        (path := common.ROOT / ".bench" / f"answers-{data.name}-{made_by}.jsonl").parent.mkdir(exist_ok=True)
        if not path.exists() or path.read_bytes().count(b"\n") < len(data.rows):
            await self.label(data, path)
        return [result["answer"] for result in load(path)[: len(data.rows)]]

    async def replays(self, data: LabelledSet, source: str, target: float, order: str) -> Row:
        answers = np.array([data.labels.index(answer) for answer in await self.answers(data, source)])
        places = np.argsort(answers, kind="stable") if order == "sorted" else np.arange(len(answers))
        rows = SavedRows([data.rows[place]["text"] for place in places], answers[places])
        hints = hints_of(BatchConfig(data.job["task"], labels=data.job["labels"]))
        return await replay(rows, hints, target, self.options.trainings, self.options.samples, self.options.peers)

    async def speed(self, data: LabelledSet, target: float) -> Row:
        """A whole job, with its training and its sample. The script's rate is steady, so it gets only some rows."""
        answers, engine, some = await self.answers(data, "model"), await self.engine(), data.rows[: self.options.timed]
        pick = tight.script(engine, data.job["task"], data.labels, data.shown)
        tight_rate, picked = await self.bench.timed(lambda part: self.bench.gather(map(pick, part)), some)
        await engine.engine.reset_prefix_cache()
        output, began = self.bench.folder / f"{data.name}-{target}.jsonl", time.perf_counter()
        summary = await self.label(data, output, agreement=target, expected="gold")
        rate = len(data.rows) / (time.perf_counter() - began)
        return {
            "rows_per_second": rate,
            "tight_rows_per_second": tight_rate,
            "speedup": rate / tight_rate,
            "rows_to_model": summary.agreement.model_rows,
            "agreement_percent": 100 * fmean(r["answer"] == a for r, a in zip(load(output), answers, strict=True)),
            "accuracy": summary.accuracy,
            "model_accuracy": fmean(row["gold"] == a for row, a in zip(data.rows, answers, strict=True)),
            "tight_accuracy": fmean(row["gold"] == a for row, a in zip(some[2:], picked, strict=True)),
        }


async def measure(options: argparse.Namespace, saved: common.Saved, engine: Any = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(engine, common.settings_of(options), Path(folder))
        own, cases = Agreement(options, bench), {}
        for data, target in product([LabelledSet.of(options.data, n, options.rows) for n in options.sets], options.at):
            for source, order in product(options.answers, options.orders) if "replays" in options.parts else ():
                cases[f"{data.name} at {target}, {source}, {order}"] = partial(own.replays, data, source, target, order)
            if "speed" in options.parts:
                cases[f"{data.name} at {target}, speed"] = partial(own.speed, data, target)
        try:
            for name, case in cases.items():
                if name not in saved.entries:
                    common.say(name)
                    saved.put(name, await case())
        finally:
            if bench.engine and not engine:
                await bench.engine.close()


def options_from(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = sets.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=["replays", "speed"], default=["replays", "speed"])
    parser.add_argument("--rows", type=int, help="rows of each set; all by default")
    parser.add_argument("--at", nargs="+", type=float, default=[0.95, 0.9, 0.99], help="values of --agreement")
    parser.add_argument("--answers", nargs="+", choices=["model", "gold", "noisy"], default=["model"])
    parser.add_argument("--noise", type=float, default=0.1, help="the share of noisy answers that is drawn at random")
    parser.add_argument("--orders", nargs="+", choices=["shuffled", "sorted"], default=["shuffled", "sorted"])
    parser.add_argument("--trainings", type=int, default=5, help="classifiers for each case")
    parser.add_argument("--samples", type=int, default=200, help="replays for each classifier")
    parser.add_argument("--peers", type=int, default=4, help="replays of `bargain` for each classifier; 0 for none")
    parser.add_argument("--timed", type=int, default=500, help="rows on which the stock script is timed")
    options = parser.parse_args(arguments)
    if options.engine != "vllm" and "speed" in options.parts:
        parser.error("the speed is compared with vLLM in the same process")
    return options


def main() -> None:
    options = options_from()
    sizes = (options.rows or "all", options.noise, options.trainings, options.samples, options.peers, options.timed)
    saved = sets.saved_for("-".join(map(str, ("agreement", *sizes))), options)
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "4")
    asyncio.run(measure(options, saved))
    print(json.dumps(saved.entries) if options.json else sets.table(saved.entries))


if __name__ == "__main__":
    main()
