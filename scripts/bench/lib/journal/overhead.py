"""What the journal adds to a step, and how long a large run takes to resume and to show. It needs no model."""

import argparse
import json
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from lib.shared import common
from treadle import Runtime, Store, tool
from treadle.engine.core import events
from treadle.serving.viewer import page
from treadle.testing import ScriptedEngine

STEPS, RUNS, ITEMS = 20, 40, 10_000


@tool(repeatable=True)
def look(n: int) -> dict[str, Any]:
    """Looks a record up."""
    return {"n": n, "note": f"record {n} " * 20}


def send(n: int) -> int:
    """Sends a record."""
    return n


def step_times(store: Path | bool, name: str) -> list[float]:
    """Seconds from each model-written tool call's end to the next one's."""
    steps = [*({"op": "call", "name": name, "args": {"n": n}} for n in range(STEPS)), {"op": "return", "expr": "1"}]
    ends: list[float] = []

    def listen(event: events.Event) -> None:
        if isinstance(event, events.StepFinished):
            ends.append(time.perf_counter())

    with Runtime(engine=ScriptedEngine(steps), tools=[look, send], store=store) as runtime:
        if (result := runtime.run("Go through the records.", on_event=listen)).status != "done":
            raise SystemExit(result.error)
    return [later - earlier for earlier, later in pairwise(ends[:STEPS])]


def added_ms(store: Path, name: str) -> float:
    """Runs with and without the journal take turns, so that both meet the same noise."""
    times: dict[Path | bool, list[float]] = {store: [], False: []}
    for _ in range(RUNS):
        for choice, found in times.items():
            found += step_times(choice, name)
    return 1000 * (statistics.median(times[store]) - statistics.median(times[False]))


def large_run(store: Path) -> dict[str, float]:
    """A loop of leaves whose engine fails at the leaf after it, so that resuming has all the items to restore."""
    label = {"op": "call", "task": "Is the row odd or even?", "returns": ["odd", "even"]}
    program = [{"op": "loop", "over": "rows", "do": label, "into": "labels"}, label, {"op": "return", "expr": "labels"}]
    with Runtime(engine=ScriptedEngine(answers=["odd"] * ITEMS), store=store) as runtime:
        runtime.run(program=program, inputs={"rows": [f"row number {n}" for n in range(ITEMS)]}, id="large")
    began = time.perf_counter()
    with Runtime(engine=ScriptedEngine(answers=["even"]), store=store) as runtime:
        if (result := runtime.resume("large")).answer != ["odd"] * ITEMS:
            raise SystemExit(f"the resumed run went wrong: {result.error}")
    resumed = time.perf_counter()
    with Store(store) as runs:
        size = len(page.render(runs.history("large")))
    times = {"resume_seconds": resumed - began, "page_seconds": time.perf_counter() - resumed}
    return {**times, "page_mb": size / 1e6, "store_mb": store.stat().st_size / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args()
    (parent := common.ROOT / ".bench").mkdir(exist_ok=True)  # on a real disk, which the temporary folder may not be
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        figures = {
            "added_ms": added_ms(Path(folder, "steps.db"), "look"),
            "added_ms_with_synced_intent": added_ms(Path(folder, "steps.db"), "send"),
            **large_run(Path(folder, "large.db")),
        }
    print(json.dumps(figures) if options.json else common.table([["", common.hardware()], *figures.items()]))


if __name__ == "__main__":
    main()
