"""Batch jobs on an engine that takes no time, which leaves only Treadle's own. Each runs in a process of its own."""

import json
import resource
import sys
import tempfile
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from lib import common
from treadle import Runtime, tool
from treadle.engine.llm.backends import models
from treadle.engine.llm.backends.protocol import Chunk, Request
from treadle.engine.llm.chat import Chat
from treadle.testing import ScriptedEngine

STEPS = [
    {"op": "call", "name": "stock", "args": {"product": "desk"}},
    {"op": "write", "expr": "stock * 2"},
    {"op": "return", "expr": "value + 1"},
]
_TAIL = 8


@tool(repeatable=True)
def stock(product: str) -> int:
    """How many of a product are left."""
    return len(product)


class InstantEngine(ScriptedEngine):
    """Asks the script once for each way that a prompt ends, and from then on answers from memory."""

    def __init__(self, chat: Chat) -> None:
        super().__init__(
            lambda prompt: STEPS[prompt.rpartition("assistant\n")[2].count("\n=> ")], lambda prompt: "good", chat=chat
        )
        self._known: dict[tuple[int, ...], list[Chunk]] = {}

    async def generate(self, request: Request) -> AsyncGenerator[Chunk, None]:
        if (key := tuple(request.prompt[-request.written - _TAIL :])) not in self._known:
            self._known[key] = [chunk async for chunk in super().generate(request)]
        for chunk in self._known[key]:
            yield chunk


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
