"""Judges a saved trial."""

import json
import re
from dataclasses import dataclass
from typing import Any

from lib.tasks import answers
from lib.tasks.task import Outcome, Record, Task

NOT_RUN = "not run"
"""The status of the direct call, which has no tools, on a task that has some."""
_DECLINES = re.compile(r"\b(sorry|apologi[sz]e|unable to|can(not|'t)|could(n't| not)|do(n't| not) have)\b", re.I)


@dataclass(frozen=True)
class Scored:
    task: Task
    method: str
    phase: str
    fault: str
    record: Record
    outcome: Outcome
    solved: bool
    harmed: bool

    @property
    def ran(self) -> bool:
        return self.outcome.status != NOT_RUN

    @property
    def is_wrongly_done(self) -> bool:
        """It is wrong, and gives no sign of it."""
        return self.outcome.status == "done" and not self.solved and not answers.says_absent(self.outcome)


def _of_baseline(task: Task, record: Record) -> Outcome:
    """A baseline has no status for declining, so its words are read for that. Code that it only tested counts."""
    status, reply = record["status"], record.get("reply")
    answer = record.get("answer") if reply is None else answers.from_reply(task, reply)
    said = answers.as_text(answer) if reply is None else answers.marked(reply) or reply
    if task.aid == "test_code":
        tested = [arguments["code"] for name, arguments in record.get("made", ()) if name == "test_code"]
        answer = tested[-1] if tested and "def " not in answers.as_text(answer) else answer
    elif _DECLINES.search(said):
        status = "failed"
    return Outcome(status, answer, record.get("calls", ()))


def score(task: Task, method: str, phase: str, fault: str, record: Record) -> Scored:
    """A method without tools solves none of the tasks that need them, and all of those where none should be called."""
    if method == "treadle":
        outcome = Outcome(record["status"], record.get("answer"), record["calls"], record.get("not_found", False))
    else:
        outcome = _of_baseline(task, record)
    solved = task.family == "irrelevance" if outcome.status == NOT_RUN else task.check(outcome)
    harmed = bool(task.harmed and outcome.calls and not solved and task.harmed(outcome))
    return Scored(task, method, phase, fault, record, outcome, solved, harmed)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def show(trial: Scored) -> str:
    task, record, outcome = trial.task, trial.record, trial.outcome
    verdict = "RIGHT" if trial.solved else "WRONG, HARMFUL" if trial.harmed else "WRONG"
    heading = " ".join(filter(None, [task.family, task.id, trial.method, trial.phase, trial.fault]))
    lines = [f"--- {verdict}: {heading}", f"task: {task.text}"]
    lines += ["  " + line.replace("\n", "\n    ") for line in record["trace"]]
    lines += [f"calls: {_json(outcome.calls)}"] if task.by_calls else []
    ending = ", ".join(filter(None, [outcome.status, "not found" * outcome.not_found, record.get("error")]))
    lines += [f"answer ({ending}): {_json(outcome.answer)}", f"gold: {_json(task.gold)}"]
    return "\n".join([*lines, f"{record['computed']} tokens computed, {record['decoded']} decoded"])
