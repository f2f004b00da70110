"""Batch jobs on an engine that takes no time, which leaves only Treadle's own. Each runs in a process of its own."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from lib.shared import common
from lib.shared.instant_engine import STEPS, InstantEngine, stock
from treadle import Runtime
from treadle.engine.llm.backends import models


def job(kind: str, count: int, model: str) -> dict[str, Any]:
    """From a CSV file to a JSON Lines file, with the journal on and the model's real tokenizer."""
    chat = models.make_chat(models.load_tokenizer(models.locate(model, weights=False)))
    (parent := common.ROOT / ".bench").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as name:
        with (rows := Path(name, "rows.csv")).open("w") as file:
            print("id,text", file=file)
            file.writelines(
                f"{n},Order {n} came on day {n % 28} and the box was in a fair state.\n" for n in range(count)
            )
        options: Any = (
            {"task": "Is this good or bad?", "returns": ["good", "bad"]}
            if kind == "leaves"
            else {"task": "Work it out."}
        )
        with Runtime(
            engine=InstantEngine(chat), tools=[stock] * (kind == "steps"), store=Path(name, "runs.db")
        ) as runtime:
            began = time.perf_counter()
            summary = runtime.batch(rows, Path(name, "out.jsonl"), **options)
            seconds = time.perf_counter() - began
    if summary.statuses != {"done": count}:
        raise SystemExit(f"the job went wrong: {summary.statuses}")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"per_second": count * (len(STEPS) if kind == "steps" else 1) / seconds, "peak_mb": megabytes}


if __name__ == "__main__":
    print(json.dumps(job(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
