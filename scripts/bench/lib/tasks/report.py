"""The evaluation's figures and tables."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Any

from lib.shared import common
from lib.shared.scores import paired
from lib.tasks.scoring import Scored
from lib.tasks.suite import FAMILIES, PUBLIC

Trials = Sequence[Scored]
TOTAL, NO_TOOLS = "public total", "public, without tools"
_WITH_TOOLS = ("calls", "irrelevance", "workbench")
_TRIVIAL = "The direct call has no tools, so it is not run on tasks that have some (*). It is counted as right on all "
_TRIVIAL += "of irrelevance, where it is left out of the comparison, and as wrong on the others."


def _grouped(trials: Iterable[Scored], key: Callable[[Scored], str]) -> dict[str, list[Scored]]:
    groups: dict[str, list[Scored]] = {}
    for trial in trials:
        groups.setdefault(key(trial), []).append(trial)
    return groups


def by_method(trials: Iterable[Scored]) -> dict[str, list[Scored]]:
    return _grouped(trials, lambda trial: trial.method)


def by_family(trials: Trials, phase: str = "main") -> dict[str, list[Scored]]:
    """The public families, their totals, and then the generated tasks."""
    rows: dict[str, Sequence[str]] = {family: [family] for family in PUBLIC}
    rows |= {TOTAL: PUBLIC, NO_TOOLS: [family for family in PUBLIC if family not in _WITH_TOOLS]}
    rows |= {family: [family] for family in FAMILIES if family not in PUBLIC}
    groups = {name: [t for t in trials if t.phase == phase and t.task.family in kept] for name, kept in rows.items()}
    return {name: group for name, group in groups.items() if group}


def gaps(trials: Trials) -> dict[str, str]:
    """Treadle's lead in points over each baseline, on the tasks that both have. The strongest baseline comes first."""
    methods, found = by_method(trials), {}
    ours = {trial.task.id: trial.solved for trial in methods.pop("treadle", [])}
    for method, theirs in methods.items():
        shared = [trial for trial in theirs if trial.task.id in ours]
        if any(trial.ran for trial in shared):
            found[method] = paired([ours[t.task.id] for t in shared], [t.solved for t in shared], scale=100, digits=1)
    return dict(sorted(found.items(), key=lambda entry: float(entry[1].split()[0])))


def behind(trials: Trials) -> list[str]:
    """The baselines whose lead has an interval that excludes zero."""
    return [method for method, gap in gaps(trials).items() if float(gap.split()[-1].rstrip("]")) < 0]


def _measures(trials: Trials) -> dict[str, Any]:
    """Rates and costs are of the trials that were run."""
    ran, solved = [trial for trial in trials if trial.ran], sum(trial.solved for trial in trials)
    counts = {"tasks": len(trials), "solved": solved, "run": len(ran)}
    if not ran:
        return counts
    keys = ("share", "discarded", "outputs", "computed", "decoded", "seconds")
    sums = {key: sum(trial.record[key] for trial in ran) for key in keys}
    return counts | {
        "solved, %": 100 * solved / len(trials),
        "wrong but done": sum(trial.is_wrongly_done for trial in ran),
        "wrong but done, % of runs": 100 * fmean(trial.is_wrongly_done for trial in ran),
        "harmful effects": sum(trial.harmed for trial in ran),
        "solved per minute": 60 * sum(trial.solved for trial in ran) / sums["share"],
        "runs at once": round(median(trial.record["load"] for trial in ran)),
        "discarded per 1,000 outputs": 1000 * sums["discarded"] / max(sums["outputs"], 1),
        "computed tokens per task": sums["computed"] / len(ran),
        "decoded tokens per task": sums["decoded"] / len(ran),
        "mean seconds": sums["seconds"] / len(ran),
        "median seconds": median(trial.record["seconds"] for trial in ran),
    }


def _figures(groups: dict[str, list[Scored]]) -> dict[str, dict[str, dict[str, Any]]]:
    return {name: {method: _measures(own) for method, own in by_method(g).items()} for name, g in groups.items()}


def figures(trials: Trials) -> dict[str, Any]:
    families = by_family(trials)
    hit = [trial for trial in trials if trial.phase == "faults" and trial.record.get("faults")]
    return {
        "main": _figures(families),
        "treadle minus": {name: gaps(group) for name, group in families.items()},
        "behind": {name: behind(group) for name, group in families.items()},
        "latency": _figures(by_family(trials, "latency")),
        "workbench": _figures(_grouped(families.get("workbench", []), lambda trial: trial.task.subset)),
        "faults": _figures(_grouped(hit, lambda trial: trial.fault)),
    }


def _solved(found: dict[str, Any]) -> str:
    harm = f", {found['harmful effects']} harmful" if found.get("harmful effects") else ""
    return f"{found['solved']}/{found['tasks']}{'*' * (found['run'] < found['tasks'])}{harm}"


def _cell(*keys: str, digits: int = 0) -> Callable[[dict[str, Any]], str]:
    return lambda found: " + ".join(f"{found[key]:.{digits}f}" for key in keys) if found["run"] else "-"


def report(trials: Trials) -> str:
    found, methods = figures(trials), list(by_method(trials))

    def rows(title: str, part: str, cell: Callable[[dict[str, Any]], str]) -> list[list[Any]]:
        cells = {name: [cell(row[m]) if m in row else "-" for m in methods] for name, row in found[part].items()}
        return [[title, *methods], *([name, *row] for name, row in cells.items())]

    solved = rows("solved", "main", _solved)
    if any(found["treadle minus"].values()):
        solved[0] += ["treadle minus the best baseline, points", "measurably behind"]
        for row in solved[1:]:
            best = next((f"{gap} {method}" for method, gap in found["treadle minus"][row[0]].items()), "-")
            row += [best, ", ".join(found["behind"][row[0]]) or "no"]
    total = found["main"].get(TOTAL, {})
    keys = [key for key in max(total.values(), key=len, default=()) if not key.endswith("seconds")]
    tables = [
        solved,
        [[TOTAL, *total], *([key, *(own.get(key, "-") for own in total.values())] for key in keys)],
        rows("wrong but done", "main", _cell("wrong but done")),
        rows(
            "tokens per task, computed + decoded", "main", _cell("computed tokens per task", "decoded tokens per task")
        ),
        rows("a lone run's mean seconds", "latency", _cell("mean seconds", digits=1)),
        rows("WorkBench by template", "workbench", _solved),
        rows("solved although a tool failed", "faults", _solved),
    ]
    parts = [common.table(table) for table in tables if len(table) > 1] or ["No trials are saved."]
    return "\n\n".join(parts + [_TRIVIAL] * any(not trial.ran for trial in trials))
