"""Runs Treadle, one direct call, ReAct and Plan-then-Execute on the same tasks, model and engine."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

from lib.shared import common
from lib.tasks import scores, toolkits
from lib.tasks.public_tasks import SANDBOX
from lib.tasks.suite import SIZES, suite
from lib.tasks.task import Task
from lib.tasks.trials import Record, run_all
from treadle import TreadleError
from treadle.engine.core.settings import Settings
from treadle.engine.llm.backends.start import start_backend

METHODS = ("treadle", "direct", "react", "plan")
LATENCY_TASKS = 18
HERE = Path(__file__).parent


def phases_of(tasks: list[Task], load: int) -> dict[str, tuple[list[tuple[Task, str]], int]]:
    return {
        "main": ([(task, "") for task in tasks], load),
        "faults": ([(task, fault) for fault in ("once", "down") for task in tasks if task.fragile], load),
        "latency": ([(task, "") for task in tasks[:LATENCY_TASKS]], 1),
    }


def sources_of(method: str, data: Path) -> list[Path]:
    """A baseline's results outlive changes to Treadle itself."""
    sources = [HERE / f"{name}.py" for name in ("task", "public_tasks", "generated_tasks", "suite", "trials")]
    sources += common.PRODUCT if method == "treadle" else [HERE / "baselines.py", HERE / "baselines.toml"]
    return [*sources, *data.glob("*.jsonl")]


def saved_for(method: str, settings: Settings, options: Any) -> common.Saved:
    name, sources = f"{options.split}{options.seed}", sources_of(method, options.data)
    if options.toolkits:
        name, sources = f"toolkits-{options.split}", [*sources, Path(toolkits.__file__), toolkits.DATA]
    return common.Saved(f"{name}-{options.load}-{method}", sources, settings, options.fresh)


async def evaluate(options: Any, backend: Any = None) -> scores.Results:
    settings, own = common.settings_of(options), backend is None
    tasks = toolkits.tasks(options.split) if options.toolkits else suite(options.data, options.split, options.seed)
    phases = phases_of(tasks, options.load)
    saved = {method: saved_for(method, settings, options) for method in options.methods}
    results: scores.Results = {method: {phase: [] for phase in phases} for method in saved}
    try:
        for phase in options.phases:
            trials, load = phases[phase]
            for method, store in saved.items():

                def done(record: Record, store: common.Saved = store, phase: str = phase) -> None:
                    store.put(f"{phase} {record['id']} {record['fault']}", record)

                if waiting := [
                    (task, fault) for task, fault in trials if f"{phase} {task.id} {fault}" not in store.entries
                ]:
                    backend = backend or await start_backend(settings)
                    common.say(f"{phase}: {method}, {len(waiting)} runs, saved in {store.path}")
                    await run_all(method, backend, waiting, load, done)
                results[method][phase] = [store.entries[f"{phase} {task.id} {fault}"] for task, fault in trials]
    finally:
        if own and backend:
            await backend.close()
    return results


def options_from(arguments: list[str] | None = None) -> Any:
    parser = common.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    parser.add_argument("--split", choices=SIZES, default="test", help="120 test tasks, or 30 others for tuning")
    parser.add_argument("--toolkits", action="store_true", help="run 42 differently worded tool tasks instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--load", type=int, default=32, help="tasks at once")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    phases = ["main", "faults", "latency"]
    parser.add_argument("--phases", nargs="+", choices=phases, default=phases)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the shares solved")
    return parser.parse_args(arguments)


def main() -> None:
    options = options_from()
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "12")  # so that no method's history is evicted while it is in use
    try:
        results = asyncio.run(evaluate(options))
    except TreadleError as error:
        raise SystemExit(str(error)) from None
    finally:
        SANDBOX.close()
    if options.plot:
        scores.plot(results, options.plot)
    figures = {method: scores.figures(phases) for method, phases in results.items()}
    print(json.dumps(figures) if options.json else scores.report(results))


if __name__ == "__main__":
    main()
