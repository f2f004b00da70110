"""Replays the steps of real runs through Treadle's decoder and through stock vLLM, on one engine."""

import argparse
import asyncio
import json
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from typing import Any

from lib.shared import common, small_tasks, stock
from treadle.engine.core import events
from treadle.engine.core.paths import WRITING
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.settings import Limits, Settings
from treadle.engine.llm.backends.start import start_backend
from treadle.engine.llm.decoder import Decoder, Sampling
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.runner import run_request
from treadle.engine.runtime.spec import Caller
from treadle.engine.tools.grants import Grants
from treadle.grammars.signatures import Signature
from treadle.grammars.steps import Scope, step_template
from treadle.grammars.template import Template
from treadle.grammars.types import ValueType

ALONE = 16
"""How many of the runs are replayed at loads below 32."""
HELD = ("write", "assert")
"""Instructions that models seldom choose."""


@dataclass
class Step:
    kind: str
    prompt: list[int]
    template: Template
    variables: dict[str, Any]
    tools: list[Signature]


def kind_of(text: str) -> str:
    step = json.loads(text)
    return {"call": "call a tool" if "name" in step else "call a sub-task"}.get(step["op"], str(step["op"]))


class Bench:
    def __init__(self, settings: Settings, engine: Any) -> None:
        self.engine, self.metered = engine.engine, common.Metered(engine)
        self.resources = Resources(settings, Limits(instructions=8), Grants(), False, self.metered)
        self.decoder = Decoder(self.metered, settings.concurrency)
        self.overheads: list[float] = []
        self.missed: list[int] = []

    async def record(self, task: dict[str, Any], alone: bool) -> list[Step]:
        """Runs a task for real and keeps its top frame's steps. Alone, it also times the runtime around them."""
        grants, inputs = Grants(task.get("tools", ())), task.get("inputs", {})
        tools, sent = [target.signature for target in grants.callables.values()], self.metered.sent
        seen: list[tuple[events.Event, float, int]] = []
        began, first = time.perf_counter(), len(sent)
        await run_request(
            self.resources,
            RunRequest(task=task["task"], inputs=inputs),
            Caller(lambda event: seen.append((event, time.perf_counter(), len(sent))), tools=grants),
        )
        steps, variables = [], dict(inputs)
        history: list[list[int]] = []
        for event, now, count in (entry for entry in seen if entry[0].path.removesuffix(WRITING).isdigit()):
            if isinstance(event, events.Decoded) and not event.discarded and event.output.text.startswith('{"op"'):
                steps.append(Step(kind_of(event.output.text), [*event.prompt], event.template, dict(variables), tools))
                for entry in sent[first:count] if alone else ():
                    known = max((len(commonprefix([entry.request.prompt, old])) for old in history), default=0)
                    self.missed += [known - entry.cached] if history else []
                    history.append(entry.request.prompt)
            elif isinstance(event, events.StepFinished):
                variables.update(event.changed)
                if alone and event.instruction.op != "loop":  # its requests overlap, so they cannot be subtracted
                    self.overheads.append(now - began - sum(entry.seconds for entry in sent[first:count]))
                began, first = now, count
        return steps

    async def one(self, method: str, step: Step) -> dict[str, Any]:
        began = time.perf_counter()
        if method == "treadle":
            own = common.Metered(self.metered.backend)
            decoder = Decoder(own, 1)
            decoder.admission = self.decoder.admission
            text = (await decoder.decode(step.prompt, step.template, Sampling())).text.rstrip()
            passes, uncached = sum(s.passes for s in own.sent), sum(len(s.request.prompt) - s.cached for s in own.sent)
        else:
            schema = stock.step_schema(step.variables, step.tools, step.kind * (step.kind in HELD))
            tokens, cached = await stock.generate(self.engine, step.prompt, schema)
            text, passes, uncached = self.decoder.vocabulary.decode(tokens[:-1]), len(tokens), len(step.prompt) - cached
        return {
            "kind": step.kind,
            "seconds": time.perf_counter() - began,
            "passes": passes,
            "uncached": uncached,
            "text": text,
        }

    async def replay(self, method: str, runs: list[list[Step]], load: int) -> dict[str, Any]:
        """Starts from a cache that holds only what runs share: the rules, the examples and the tools."""
        await self.engine.reset_prefix_cache()
        firsts = [run[0].prompt for run in runs]
        shared = {max((tuple(commonprefix([a, b])) for b in firsts if b is not a), key=len) for a in firsts}
        for prefix in shared:
            await stock.generate(self.engine, prefix, {"const": 1})
        turns = asyncio.Semaphore(load)

        async def follow(run: list[Step]) -> list[dict[str, Any]]:
            async with turns:
                return [await self.one(method, step) for step in run]

        began = time.perf_counter()
        done = await asyncio.gather(*map(follow, runs))
        return {"seconds": time.perf_counter() - began, "steps": [step for run in done for step in run]}


def ending_in(op: str, run: list[Step]) -> list[Step]:
    """Here `op` stands in for the last step, with both methods held to it."""
    last = run[-1]
    without = {"read", "call", "loop", "reply", "return", *HELD} - {op}
    template = step_template(Scope(last.variables, ValueType.of(None), without=without))
    return [*run[:-1], Step(op, last.prompt, template, last.variables, last.tools)] if last.variables else run


async def measure(options: argparse.Namespace, saved: common.Saved) -> None:
    settings = common.settings_of(options)
    engine = await start_backend(settings)
    bench = Bench(settings, engine)
    try:
        common.say("recording real runs")
        runs = [await bench.record(task, alone=True) for task in small_tasks.TASKS[:ALONE]]
        runs += await asyncio.gather(*(bench.record(task, alone=False) for task in small_tasks.TASKS[ALONE:]))
        runs = [ending_in(HELD[n % ALONE], run) if n % ALONE < len(HELD) else run for n, run in enumerate(runs) if run]
        own = {"overhead_ms": 1000 * statistics.median(bench.overheads), "most_tokens_missed": max(bench.missed)}
        saved.put("own", {**own, "block": engine.profile.block})
        for load in options.loads:
            if str(load) not in saved.entries:
                common.say(f"{load} at once")
                chosen = runs if load >= 32 else runs[:ALONE]
                saved.put(
                    str(load), {method: await bench.replay(method, chosen, load) for method in ("stock", "treadle")}
                )
    finally:
        await bench.resources.close()
        await engine.close()


def summarise(entries: dict[str, Any], loads: list[int]) -> tuple[dict[str, Any], str]:
    figures: dict[str, Any] = {"hardware": common.hardware(), **entries["own"]}
    rows: list[list[Any]] = [
        ["runs at once", "stock steps/s", "Treadle steps/s", "speed-up", "passes", "uncached tokens", "same text"]
    ]
    for load in loads:
        stock, ours = (entries[str(load)][method] for method in ("stock", "treadle"))
        count = len(ours["steps"])
        figures[f"speedup_{load}"] = stock["seconds"] / ours["seconds"]
        cells = []
        for key in ("passes", "uncached"):
            means = {
                name: sum(s[key] for s in run["steps"]) / count for name, run in (("stock", stock), ("treadle", ours))
            }
            figures[f"{key}_{load}"] = means
            cells.append(f"{means['stock']:.1f} / {means['treadle']:.1f}")
        same = sum(a["text"] == b["text"] for a, b in zip(stock["steps"], ours["steps"], strict=True))
        rows.append(
            [
                load,
                count / stock["seconds"],
                count / ours["seconds"],
                figures[f"speedup_{load}"],
                *cells,
                f"{same} of {count}",
            ]
        )
    text = common.table(rows)
    if alone := entries.get("1"):
        pairs = defaultdict(list)
        for theirs, mine in zip(alone["stock"]["steps"], alone["treadle"]["steps"], strict=True):
            pairs[mine["kind"]].append((theirs["seconds"], mine["seconds"], theirs["passes"], mine["passes"]))
        rows = [["step, alone", "count", "stock s", "Treadle s", "speed-up", "passes"]]
        for kind, found in sorted(pairs.items()):
            theirs, mine, their_passes, my_passes = map(statistics.fmean, zip(*found, strict=True))
            rows.append([kind, len(found), theirs, mine, theirs / mine, f"{their_passes:.1f} / {my_passes:.1f}"])
        text += f"\n\n{common.table(rows)}"
    single = (
        f"{key}: {value:.2f}" if isinstance(value, float) else f"{key}: {value}" for key, value in figures.items()
    )
    return figures, text + "\n\n" + "\n".join(line for line in single if "{" not in line)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--loads", type=int, nargs="+", default=[1, 4, 8, 32], help="runs at once")
    options = parser.parse_args()
    if options.engine != "vllm":
        parser.error("this benchmark compares with vLLM in the same process")
    sources = [*common.PRODUCT, Path(__file__), Path(small_tasks.__file__), Path(stock.__file__)]
    saved = common.Saved("step", sources, common.settings_of(options), options.fresh)
    if not saved.entries.keys() >= {"own", *map(str, options.loads)}:
        asyncio.run(measure(options, saved))
    figures, text = summarise(saved.entries, options.loads)
    print(json.dumps(figures) if options.json else text)


if __name__ == "__main__":
    main()
