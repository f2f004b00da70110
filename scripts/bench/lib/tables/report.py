"""Scores the saved trials, and prints them."""

import json
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from lib.shared import common, scores
from lib.tables import baselines, routing
from lib.tables.matching import is_right
from lib.tables.question import Question
from lib.tables.trials import Record

_SHOWN_CHARS = 400


@dataclass(frozen=True)
class Scored:
    question: Question
    method: str
    record: Record
    solved: bool | None
    """None if the run was only meant to show its routing."""
    route: routing.Route | None
    """For Treadle, on a question that needs reading."""
    each_row: bool | None
    """For Treadle, on the others: it made a model call for each row."""


def score(question: Question, method: str, record: Record, read_rows: bool) -> Scored:
    ours, reads = method == "treadle", question.family == "reading"
    record = record if ours else baselines.answered(method, question, record)
    solved = record["status"] == "done" and is_right(question, record["answer"])
    route = routing.route(record, question.to_read) if ours and reads else None
    each_row = routing.calls_for_each_row(record) if ours and not reads else None
    return Scored(question, method, record, None if reads and not read_rows else solved, route, each_row)


def _brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."


def show(trial: Scored) -> str:
    question, record = trial.question, trial.record
    verdicts = [{True: "right", False: "WRONG", None: ""}[trial.solved], trial.route and f"route: {trial.route}"]
    verdicts.append("a model call for each row" if trial.each_row else "")
    lines = [f"{question.id}, {trial.method}: {', '.join(filter(None, verdicts))}"]
    lines.append(f"question: {question.text}" + (f" (returns {question.returns})" if question.returns else ""))
    if "reply" in record:
        lines.append(f"wrote: {' '.join(record['reply'].split())}")
    for step in record.get("steps", []):
        lines.append(f"wrote: {json.dumps(step['instruction'], ensure_ascii=False)}")
        lines += [f"  error: {step['error']}"] if step["error"] else []
    lines += [f"discarded: {reason}" for reason in record.get("discarded", [])]
    lines += [f"{record['status']}: {record['error'] or _brief(record['answer'])}", f"gold: {_brief(question.gold)}"]
    return "\n  ".join(lines)


def _interval(hits: list[bool]) -> str:
    return scores.paired(hits, [0] * len(hits), scale=100).replace("+", "")


def _figures(trials: list[Scored], ours: list[Scored]) -> dict[str, Any]:
    first, total = trials[0], len(trials)
    found: dict[str, Any] = {"family": first.question.family, "method": first.method}
    if first.solved is not None:
        solved = [bool(trial.solved) for trial in trials]
        found |= {"solved": f"{sum(solved)}/{total}", "% [95%]": _interval(solved)}
        if ours and first.method != "treadle":
            found["treadle minus this"] = scores.paired([bool(trial.solved) for trial in ours], solved, scale=100)
        found["wrong but done"] = sum(trial.record["status"] == "done" and not trial.solved for trial in trials)
    if first.route:
        routes = Counter(trial.route for trial in trials)
        found["to ask or label"] = f"{routes['ask or label']}/{total}"
        found["routed, % [95%]"] = _interval([trial.route == "ask or label" for trial in trials])
        found |= {f"to {route}": routes[route] for route in ("pattern", "loop", "neither")}
    if first.each_row is not None:
        found["a call for each row"] = sum(bool(trial.each_row) for trial in trials)
    if first.method == "treadle":
        found["refused"] = sum(trial.record["status"] == "refused" for trial in trials)
    return found | {f"{kind} tokens": round(fmean(t.record[kind] for t in trials)) for kind in ("computed", "decoded")}


def figures(trials: list[Scored]) -> list[dict[str, Any]]:
    """For each family and method. Every method's trials must be in the same order of questions."""
    groups: dict[tuple[str, str], list[Scored]] = {}
    for trial in trials:
        groups.setdefault((trial.question.family, trial.method), []).append(trial)
    return [_figures(group, groups.get((family, "treadle"), [])) for (family, _), group in groups.items()]


def report(trials: list[Scored]) -> str:
    parts, every = [], figures(trials)
    for family in dict.fromkeys(found["family"] for found in every):
        methods = [found for found in every if found["family"] == family]
        names = dict.fromkeys(name for found in methods for name in found if name not in ("family", "method"))
        rows = [[name, *(found.get(name, "") for found in methods)] for name in names]
        parts.append(common.table([[family, *(found["method"] for found in methods)], *rows]))
    refused = (trial for trial in trials if trial.record["status"] == "refused")
    parts.append("\n".join(f"Refused, {trial.question.id}: {trial.record['error']}" for trial in refused))
    parts.append("Tokens are means for a question. Computed tokens are the prompt's that were not cached.")
    return "\n\n".join(filter(None, parts))
