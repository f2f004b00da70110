"""Replays the steps of real runs through Treadle's decoder and through stock vLLM, on one engine."""

import argparse
import asyncio
import json
import statistics
import time
from dataclasses import asdict
from os.path import commonprefix
from pathlib import Path
from typing import Any

from lib.shared import common, small_tasks
from lib.step import workloads
from treadle.engine.core import events
from treadle.engine.core.settings import Limits
from treadle.engine.llm.backends.start import start_backend
from treadle.engine.llm.vocabulary import Vocabulary
from treadle.engine.runtime.resources import Resources
from treadle.engine.tools.grants import Grants
from treadle.grammars.cursor import Cursor
from treadle.serving import step_bench
from treadle.serving.step_bench import Metered, Replay, Step, Work

METHODS = ("stock", "treadle")
HEADER = ["at once", "stock /s", "Treadle /s", "speed-up", "passes", "tokens computed", "computed twice"]
HEADER += ["real choices", "share of the limit: passes, tokens", "same text"]


class OwnTime:
    """A listener that takes the time of each step of a lone run, less its waits for the engine."""

    def __init__(self, decoder: Metered) -> None:
        self.decoder, self.steps, self._began = decoder, list[float](), 0.0

    def __call__(self, event: events.Event) -> None:
        now = time.perf_counter() - self.decoder.engine_seconds
        if isinstance(event, events.FrameOpened):
            self._began = now
        elif isinstance(event, events.StepFinished) and event.path.isdigit():
            # A loop's requests overlap, so they cannot be subtracted.
            self.steps += [now - self._began] * (event.instruction.op != "loop")
            self._began = now


def real_choices(vocabulary: Vocabulary, step: Step, text: str) -> int:
    """How many of an output's tokens its template leaves open."""
    cursor, count = Cursor.start(step.template), 0
    for token in step.tokens if vocabulary.decode(step.tokens) == text else vocabulary.encode(text):
        count += not commonprefix([vocabulary.fixed(spelling) for spelling in cursor.spellings])
        cursor = cursor.after(vocabulary.pieces[token])
    return count


async def recorded(options: argparse.Namespace, decoder: Metered, saved: common.Saved) -> list[list[Step]]:
    """Runs the tasks for real. The first ones run alone, which times the runtime around their steps."""

    async def started() -> Metered:
        return decoder

    resources = Resources(common.settings_of(options), Limits(instructions=6), Grants(), False, decoder.backend)
    view, own, tasks = resources.with_engine(started, 0), OwnTime(decoder), workloads.tasks(options.data, options.runs)
    try:
        runs = [await step_bench.record(view, *task, own) for task in tasks[: options.lone]]
        runs += await asyncio.gather(*(step_bench.record(view, *task) for task in tasks[options.lone :]))
    finally:
        await resources.close()
    saved.put("own", {"own_ms_a_step": 1000 * statistics.median(own.steps), "block": decoder.profile.block})
    return [run for run in runs if run]


async def measure(options: argparse.Namespace, saved: common.Saved) -> None:
    settings = common.settings_of(options)
    decoder = Metered(await start_backend(settings), settings.concurrency)
    try:
        for name in options.workloads:
            common.say(f"{name}: preparing")
            runs = (
                await recorded(options, decoder, saved)
                if name == "steps"
                else workloads.answers(decoder.chat, options.runs)
            )
            for load in (load for load in options.loads if f"{name} {load}" not in saved.entries):
                common.say(f"{name}: {load} at once")
                chosen = runs[: max(options.lone, 2 * load)]
                found = {
                    method: await step_bench.replay(decoder, chosen, load, method == "stock") for method in METHODS
                }
                pairs = zip((step for run in chosen for step in run), found["treadle"].steps, strict=True)
                choices = statistics.fmean(real_choices(decoder.vocabulary, step, work.text) for step, work in pairs)
                saved.put(f"{name} {load}", {"choices": choices} | {key: asdict(value) for key, value in found.items()})
    finally:
        await decoder.backend.close()


def row(load: int, entry: dict[str, Any]) -> list[Any]:
    stock, ours = (Replay(entry[key]["seconds"], [Work(**work) for work in entry[key]["steps"]]) for key in METHODS)
    count, same = len(ours.steps), sum(a.text == b.text for a, b in zip(stock.steps, ours.steps, strict=True))
    means = [f"{stock.mean(name):.1f} / {ours.mean(name):.1f}" for name in ("passes", "computed", "twice")]
    shares = f"{entry['choices'] / ours.mean('passes'):.0%}, {1 - ours.mean('twice') / ours.mean('computed'):.0%}"
    rates = [count / stock.seconds, count / ours.seconds, stock.seconds / ours.seconds]
    return [load, *rates, *means, entry["choices"], shares, f"{same} of {count}"]


def main() -> None:
    parser = common.parser(__doc__)
    parser.epilog = "Pairs are stock / Treadle, for one output. Try --engine URL, and --engine-arg block_size=512."
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="the folder of public data sets; without it, 32 small tasks")
    add("--workloads", nargs="+", choices=("steps", "json"), default=["steps", "json"])
    add("--loads", type=int, nargs="+", default=[1, 4, 8, 32], help="runs at once")
    add("--runs", type=int, default=32, help="the runs of each workload (32)")
    add("--lone", type=int, default=8, help="the fewest runs that a load replays (8)")
    options = parser.parse_args()
    common.check_server(parser, options)
    sources = [
        *common.PRODUCT,
        *Path(__file__).parent.glob("*.py"),
        Path(small_tasks.__file__),
        Path(step_bench.__file__),
    ]
    name = f"step-{'public' if options.data else 'small'}-{options.runs}-{options.lone}"
    saved = common.Saved(name, sources, common.settings_of(options), options.fresh)
    if not saved.entries.keys() >= {f"{name} {load}" for name in options.workloads for load in options.loads}:
        asyncio.run(measure(options, saved))
    single = {"hardware": common.hardware(), **saved.entries.get("own", {})}
    tables = {
        name: [row(load, saved.entries[f"{name} {load}"]) for load in options.loads] for name in options.workloads
    }
    if options.json:
        print(json.dumps(single | {name: [dict(zip(HEADER, r, strict=True)) for r in tables[name]] for name in tables}))
    else:
        print(*(f"{name}\n\n{common.table([HEADER, *rows])}\n" for name, rows in tables.items()), sep="\n")
        print(common.table([single.keys(), single.values()]))


if __name__ == "__main__":
    main()
