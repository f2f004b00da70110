"""Runs Treadle on one task as a user would, and notes what it did."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import treadle
from lib.tables.question import write_files
from lib.tables.trials import loaded
from lib.tasks.task import MAX_CALLS, MAX_STEPS, Record, Trial
from treadle.engine.core import events
from treadle.engine.runtime.spec import Caller

LIMITS = {"instructions": MAX_STEPS, "tool_calls": MAX_CALLS}
_SHOWN_CHARS = 400


class Runtime(treadle.Runtime):
    """The public runtime. A salt gives it a prefix cache of its own, as each key of Treadle's server has."""

    salt = ""

    def _caller(self, options: Mapping[str, Any]) -> Caller:
        return replace(super()._caller(options), salt=self.salt)


def _line(event: events.Event) -> str:
    if isinstance(event, events.Decoded):
        score = f" (p = {event.output.probability:.2f})" if event.output.probability is not None else ""
        return f"{event.path} {event.output.text.rstrip()}{score}" + f" DISCARDED: {event.discarded}" * bool(
            event.discarded
        )
    if isinstance(event, events.StepFinished) and (event.error or event.changed):
        result = f"ERROR: {event.error}" if event.error else str(dict(event.changed))
        return f"{event.path} => {result[:_SHOWN_CHARS]}"
    if isinstance(event, events.ToolFinished):
        return f"{event.path} {event.name} gave {str(event.error or event.value)[:_SHOWN_CHARS]}"
    return ""


async def run(runtime: treadle.Runtime, trial: Trial) -> Record:
    task, seen = trial.task, list[events.Event]()
    options: dict[str, Any] = {"tools": trial.tools, "returns": task.returns, "limits": LIMITS, "on_event": seen.append}
    options |= {"system": task.system} if task.system else {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            tables = {name: loaded(file) for name, file in write_files(task.tables, folder).items()}
            result = await runtime.arun(task.text, inputs=task.inputs | tables, **options)
        except treadle.UsageError as error:
            nothing = dict.fromkeys(("computed", "decoded", "outputs", "discarded"), 0)
            return {"status": "refused", "error": str(error).replace(f"{folder}/", ""), "trace": [], **nothing}
    return {
        **result.model_dump(mode="json", include={"status", "error", "answer", "not_found"}),
        "trace": list(filter(None, map(_line, seen))),
        "computed": result.usage.prompt_tokens - result.usage.cached_tokens,
        "decoded": result.usage.decoded_tokens,
        "outputs": sum(isinstance(event, events.Decoded) for event in seen),
        "discarded": result.usage.discarded_outputs,
    }
