"""Runs Treadle on one question as a user would, and notes what it did."""

import tempfile
from pathlib import Path
from typing import Any

import treadle
from lib.tables.question import Question, write_files
from treadle.engine.core import events

Record = dict[str, Any]
"""A trial's raw outcome, as JSON. It is scored only when it is reported."""


def limits_for(question: Question, read_rows: bool) -> dict[str, int]:
    """With one item to spend, a run that needs reading stops as soon as its routing is known.

    With none, the grammar would offer no loop, and the model would not have the choice that a user's run gives it.
    """
    items = 40 if question.family != "reading" else 100 if read_rows else 1
    return {"instructions": 6, "items": items}


def loaded(file: Path) -> Any:
    """A file's rows. Where Treadle asks for the decimal mark, it is told, as a user would tell it."""
    try:
        return treadle.load(file)
    except treadle.UsageError as error:
        if "decimal" not in str(error):
            raise
        return treadle.load(file, decimal=".")


def _steps(seen: list[events.Event]) -> list[dict[str, Any]]:
    """The top frame's steps and those of its sub-tasks, in order."""
    ends = {event.path: event for event in seen if isinstance(event, events.StepFinished)}
    return [
        {
            "instruction": event.instruction.as_json(),
            "sql": getattr(event.instruction, "sql", None),
            "error": ends[event.path].error if event.path in ends else None,
            "limit": event.path in ends and ends[event.path].limit,
        }
        for event in seen
        if isinstance(event, events.StepStarted)
    ]


async def run(runtime: treadle.Runtime, question: Question, limits: dict[str, int]) -> Record:
    seen: list[events.Event] = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            inputs = {name: loaded(file) for name, file in write_files(question.tables, folder).items()}
            result = await runtime.arun(
                question.text, inputs=inputs, returns=question.returns, limits=limits, store=False, on_event=seen.append
            )
        except treadle.UsageError as error:
            nothing = {"answer": None, "steps": [], "discarded": [], "loops": 0, "computed": 0, "decoded": 0}
            return {"status": "refused", "error": str(error).replace(f"{folder}/", ""), **nothing}
    return {
        **result.model_dump(mode="json", include={"status", "error", "answer"}),
        "steps": _steps(seen),
        "discarded": [event.discarded for event in seen if isinstance(event, events.Decoded) and event.discarded],
        "loops": sum(isinstance(event, events.LoopStarted) for event in seen),
        "computed": result.usage.prompt_tokens - result.usage.cached_tokens,
        "decoded": result.usage.decoded_tokens,
    }
