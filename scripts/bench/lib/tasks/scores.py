"""The evaluation's figures and tables."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from lib.shared import common
from lib.shared.scores import paired
from lib.tasks.trials import Record

Results = dict[str, dict[str, list[Record]]]
"""Records by method, and then by phase, in the order of the tasks."""

_COLOURS = {"treadle": "#0b5cad", "direct": "#c9c9c9", "react": "#8f8f8f", "plan": "#555555"}


def _mean(records: Sequence[Record], key: str) -> float | None:
    return fmean(record[key] for record in records) if records else None


def _propagation(records: Sequence[Record], kinds: tuple[str, ...]) -> float | None:
    hit = [record for record in records if record["faults"] and record["fault"] in kinds]
    return fmean(not record["solved"] for record in hit) if hit else None


def figures(phases: dict[str, list[Record]]) -> dict[str, Any]:
    main, faults = phases["main"], phases["faults"]
    every = [record for records in phases.values() for record in records]
    return {
        "completion": _mean(main, "solved"),
        "steps": _mean(main, "steps"),
        "total_tokens": _mean(main, "total_tokens"),
        "computed_tokens": _mean(main, "computed_tokens"),
        "latency": _mean(phases["latency"], "seconds"),
        "solved_per_minute": 60 * sum(r["solved"] for r in main) / sum(r["share"] for r in main) if main else None,
        "error_propagation": _propagation(faults, ("once", "down")),
        "error_propagation_once": _propagation(faults, ("once",)),
        "error_propagation_down": _propagation(faults, ("down",)),
        "runs_with_a_fault": sum(bool(record["faults"]) for record in faults),
        "discarded_per_1000": 1000 * sum(r["discarded"] for r in every) / max(sum(r["steps"] for r in every), 1),
    }


def _groups(results: Results) -> list[str]:
    records = (record for phases in results.values() for found in phases.values() for record in found)
    return [*dict.fromkeys(record["family"] for record in records), "all"]


def _by_family(results: Results, title: str, phase: str, key: str, scale: float, digits: int) -> str:
    others = [method for method in results if method != "treadle"] if "treadle" in results else []
    rows: list[list[Any]] = [[title, *results, *(f"treadle - {method}" for method in others)]]
    for family in _groups(results):
        values = {m: [r[key] for r in phases[phase] if family in (r["family"], "all")] for m, phases in results.items()}
        if all(values.values()):
            gaps = [paired(values["treadle"], values[method], scale, digits) for method in others]
            rows.append([family, *(f"{scale * fmean(column):.{digits}f}" for column in values.values()), *gaps])
    return common.table(rows) if len(rows) > 1 else ""


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure, groups, width = Figure(figsize=(8, 3.2), layout="constrained"), _groups(results), 0.8 / len(results)
    axes = figure.subplots()
    for n, (method, phases) in enumerate(results.items()):
        shares = [100 * fmean(r["solved"] for r in phases["main"] if group in (r["family"], "all")) for group in groups]
        places = [at - 0.4 + (n + 0.5) * width for at in range(len(groups))]
        bars = axes.bar(places, shares, width, label=method, color=_COLOURS[method])
        axes.bar_label(bars, fmt="%.0f", fontsize=8)
    axes.set(ylabel="tasks solved, %", xticks=range(len(groups)), xticklabels=groups, ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=len(results), frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def report(results: Results) -> str:
    overall = {method: figures(phases) for method, phases in results.items()}
    rows = [[key, *(found[key] for found in overall.values())] for key in next(iter(overall.values()))]
    parts = [common.table([["", *results], *rows])]
    parts += [
        _by_family(results, *measure)
        for measure in (
            ("solved, %", "main", "solved", 100, 0),
            ("steps", "main", "steps", 1, 1),
            ("total tokens", "main", "total_tokens", 1, 0),
            ("computed tokens", "main", "computed_tokens", 1, 0),
            ("discarded outputs per task", "main", "discarded", 1, 2),
            ("latency, s", "latency", "seconds", 1, 1),
            ("solved despite a fault, %", "faults", "solved", 100, 0),
        )
    ]
    ours = results["treadle"]["main"] if "treadle" in results else []
    if depths := Counter(record["depth"] for record in ours if record["family"] == "nested"):
        parts.append(f"Nested tasks by the depth that Treadle reached: {dict(sorted(depths.items()))}")
    return "\n\n".join([*filter(None, parts), common.hardware()])
