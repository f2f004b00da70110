"""The large labelled sets, and the options that the benchmarks on them share."""

import argparse
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from lib.shared import common
from treadle import load

Row = dict[str, Any]
TASKS = {"clinc_large": "What is this request about?", "banking77": "What does this bank's customer want?"}
_EXAMPLES = 20


class LabelledSet(NamedTuple):
    name: str
    labels: list[str]
    shown: list[Row]
    """The examples: the same number of each label, and at least one."""
    rows: list[Row]
    """The others, in a seeded random order."""

    @classmethod
    def of(cls, folder: Path, name: str, most: int | None = None) -> LabelledSet:
        Random(0).shuffle(rows := list(load(folder / f"{name}.jsonl")))
        labels = sorted({row["gold"] for row in rows})
        each = max(_EXAMPLES // len(labels), 1)
        ids = {row["id"] for label in labels for row in [row for row in rows if row["gold"] == label][:each]}
        shown, rest = ([row for row in rows if (row["id"] in ids) == is_shown] for is_shown in (True, False))
        return cls(name, labels, shown, rest[:most])

    @property
    def job(self) -> Row:
        """The options of a batch job that labels the rows."""
        examples = [{"input": row["text"], "answer": row["gold"]} for row in self.shown]
        labels = {"label": {"labels": self.labels, "examples": examples}}
        return {"task": TASKS[self.name], "labels": labels, "columns": ["text"]}


def parser(description: str | None) -> argparse.ArgumentParser:
    options = common.parser(description)
    options.add_argument("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    options.add_argument("--sets", nargs="+", choices=list(TASKS), default=list(TASKS))
    return options


def saved_for(name: str, options: argparse.Namespace) -> common.Saved:
    sources = [*common.PRODUCT, *Path(__file__).parent.glob("*.py")]
    return common.Saved(name, sources, common.settings_of(options), options.fresh)


def table(entries: dict[str, Row]) -> str:
    """A table for each kind of measurement, with a line for each case."""
    kinds: dict[tuple[str, ...], list[list[Any]]] = {}
    for name, figures in entries.items():
        kinds.setdefault(("", *figures), []).append([name, *figures.values()])
    return "\n\n".join([*(common.table([head, *lines]) for head, lines in kinds.items()), common.hardware()])
