"""Draws the shares of tasks solved."""

from pathlib import Path
from statistics import fmean

from lib.tasks.report import NO_TOOLS, Trials, by_family, by_method

_COLOURS = {"treadle": "#0b5cad", "native": "#d08a2e", "direct": "#c9c9c9", "react": "#8f8f8f", "plan": "#555555"}


def plot(trials: Trials, path: Path) -> None:
    """A method has no bar where it was not run."""
    from matplotlib.figure import Figure

    groups = {name: by_method(group) for name, group in by_family(trials).items() if name != NO_TOOLS}
    figure, methods = Figure(figsize=(11, 3.6), layout="constrained"), list(by_method(trials))
    axes, width = figure.subplots(), 0.8 / max(len(methods), 1)
    for n, method in enumerate(methods):
        shares = {
            at - 0.4 + (n + 0.5) * width: 100 * fmean(trial.solved for trial in group[method])
            for at, group in enumerate(groups.values())
            if any(trial.ran for trial in group.get(method, ()))
        }
        bars = axes.bar(list(shares), list(shares.values()), width, label=method, color=_COLOURS[method])
        axes.bar_label(bars, fmt="%.0f", fontsize=7)
    axes.set(ylabel="tasks solved, %", xticks=range(len(groups)), xticklabels=list(groups), ylim=(0, 105))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(ncols=len(methods), frameon=False, loc="outside upper left")
    figure.savefig(path, dpi=110)
