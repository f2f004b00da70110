"""`treadle tune` against the untuned leaf: accuracy and speed on rows that tuning never saw."""

import argparse
import json
import os
import time
from statistics import fmean
from typing import Any

from lib.batch import sets
from lib.batch.sets import TASKS, LabelledSet, Row
from lib.shared import common, scores
from treadle import Runtime
from treadle.serving.summaries import trial_line


def scored(runtime: Runtime, rows: list[Row], **job: Any) -> tuple[list[bool], float]:
    """Which rows were right, and the rows a second. The first row only fills the cache."""
    runtime.batch(rows[:1], columns=["text"], **job)
    began = time.perf_counter()
    results = runtime.batch(rows[1:], columns=["text"], **job)
    rate = len(results) / (time.perf_counter() - began)
    return [result.answer == row["gold"] for result, row in zip(results, rows[1:], strict=True)], rate


def compare(runtime: Runtime, data: LabelledSet, options: argparse.Namespace, saved: common.Saved) -> Row:
    task, labelled = TASKS[data.name], data.rows[: options.labelled]
    unseen = data.rows[-options.rows - 1 :]
    if (key := f"{data.name} program") not in saved.entries:
        runtime.start()
        began, given = time.perf_counter(), {"task": task, "expected": "gold", "labels": data.labels}
        tuned = runtime.tune(labelled, **given, on_trial=lambda trial: common.say(trial_line(trial)))
        kept = "; ".join(trial.change for trial in tuned.trials[1:] if trial.kept)
        figures = {"kept": kept, "held_out_accuracy": tuned.best.accuracy, "seconds": time.perf_counter() - began}
        saved.put(key, [tuned.program, figures])
    program, figures = saved.entries[key]
    before, plain_rate = scored(runtime, unseen, task=task, returns=data.labels)
    after, rate = scored(runtime, unseen, program=program)
    return {
        "untuned_accuracy": fmean(before),
        "accuracy": fmean(after),
        "points_gained": scores.paired(after, before, 100),
        "share_of_untuned_speed": rate / plain_rate,
        **figures,
    }


def options_from(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = sets.parser(__doc__)
    parser.add_argument("--labelled", type=int, default=150, help="rows to tune on")
    parser.add_argument("--rows", type=int, default=300, help="other rows to score")
    return parser.parse_args(arguments)


def main() -> None:
    options = options_from()
    saved, settings = sets.saved_for(f"tuning-{options.labelled}-{options.rows}", options), common.settings_of(options)
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "4")
    with Runtime(options.model, engine=options.engine, engine_args=settings.engine_args, store=False) as runtime:
        for name in options.sets:
            if name not in saved.entries:
                common.say(name)
                saved.put(name, compare(runtime, LabelledSet.of(options.data, name), options, saved))
    entries = {name: saved.entries[name] for name in options.sets}
    print(json.dumps(entries) if options.json else sets.table(entries))


if __name__ == "__main__":
    main()
