"""Runs Treadle and the baselines on the same tasks, model and server, and reports on them."""

import argparse
import asyncio
import json
import os
import secrets
from contextlib import ExitStack

import httpx

from lib.shared import common
from lib.shared.vllm_server import vllm_server
from lib.tables.progress import digest, product_digest
from lib.tasks import report, scoring
from lib.tasks.families.code import SANDBOX
from lib.tasks.options import options_from
from lib.tasks.plot import plot
from lib.tasks.saved import Saved
from lib.tasks.suite import Suite
from lib.tasks.task import Record, Task, Trial
from lib.tasks.trials import Engine, prompts_of, run_all, solver
from treadle import TreadleError

_WARM_UP = Task("warm-up", "", "What is the capital of France?", "text", "Paris", lambda outcome: True)


class Benchmark:
    """It turns to the server, or starts one, only for a trial that is not saved."""

    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options, self._stack = options, stack
        self._product = (options.product or product_digest()) + f"-thinking-{options.thinking}" * bool(options.thinking)
        self._url = "" if options.engine == "vllm" else options.engine.rstrip("/").removesuffix("/v1")

    def _trials(self, phase: str) -> list[Trial]:
        options = self.options
        count = options.lone if phase == "latency" else options.first
        tasks = Suite(options.data, options.split).first(count, dict.fromkeys(options.families))
        if phase == "faults":
            return [Trial(task, fault) for fault in ("once", "down") for task in tasks if task.fragile]
        return list(map(Trial, tasks))

    async def _run(self, method: str, phase: str, keys: dict[Trial, str], saved: Saved) -> None:
        """Lone runs get a prefix cache of their own, which holds only what one unrelated task has left in it."""
        is_lone, left = phase == "latency", set(keys)

        def done(trial: Trial, record: Record) -> None:
            if record["status"] == "refused":  # it cost nothing, so it is tried again next time
                saved.entries[keys[trial]] = record
            else:
                saved.put(keys[trial], record)
            left.remove(trial)
            common.say(f"  {trial.task.id}: {record['status']}, {len(left)} left")

        engine = Engine(self._url, self.options.model, secrets.token_hex(8) * is_lone, self.options.thinking)
        warm_up = Trial(_WARM_UP)
        async with solver(method, engine, [*keys, *[warm_up] * is_lone]) as solve:
            if is_lone:
                await solve(warm_up)
            await run_all(solve, list(keys), 1 if is_lone else self.options.concurrency, done)

    def scored(self, method: str, phase: str) -> list[scoring.Scored]:
        options, saved = self.options, Saved(f"{method}-{self._product}" if method == "treadle" else method)
        trials = self._trials(phase)
        keys = {
            trial: digest(options.model, phase, prompts_of(method), trial.given())
            for trial in trials
            if not (method == "direct" and trial.tools)
        }
        waiting = {trial: key for trial, key in keys.items() if options.fresh or key not in saved.entries}
        if waiting and options.saved:
            common.say(f"{phase}, {method}: {len(waiting)} of {len(keys)} runs are not in {saved.path}")
        elif waiting:
            common.say(f"{phase}, {method}: {len(waiting)} runs, saved in {saved.path}")
            flags = (f"--{argument}" for argument in options.engine_arg or ())
            self._url = self._url or self._stack.enter_context(vllm_server(options.model, *flags))
            asyncio.run(self._run(method, phase, waiting, saved))
        records = {t: saved.entries.get(keys[t]) if t in keys else {"status": scoring.NOT_RUN} for t in trials}
        return [scoring.score(t.task, method, phase, t.fault, record) for t, record in records.items() if record]


def evaluate(options: argparse.Namespace) -> list[scoring.Scored]:
    found = []
    with ExitStack() as stack:
        benchmark = Benchmark(options, stack)
        for phase in dict.fromkeys(options.phases):
            for method in dict.fromkeys(options.methods):
                found += (scored := benchmark.scored(method, phase))
                if options.show:
                    common.say("\n".join(scoring.show(trial) for trial in scored if trial.ran))
    return found


def main() -> None:
    options = options_from()
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "12")  # so that no method's history is evicted while it is in use
    try:
        scored = evaluate(options)
    except httpx.HTTPError as error:
        raise SystemExit(f"the server failed, and the finished trials are saved: {error!r}") from None
    except (TreadleError, OSError) as error:
        raise SystemExit(str(error)) from None
    finally:
        SANDBOX.close()
    if options.plot:
        plot(scored, options.plot)
    heading = f"{options.model}, {options.split} tasks, {common.hardware()}"
    print(json.dumps(report.figures(scored)) if options.json else f"{heading}\n\n{report.report(scored)}")


if __name__ == "__main__":
    main()
