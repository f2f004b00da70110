"""The labelled rows that a task is tuned on, and their folds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from random import Random
from typing import Any, NamedTuple

from treadle.engine.batch.sources import Source
from treadle.engine.core.items import shown_of
from treadle.engine.data.passages import as_text
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError

FOLDS, LEAST_CASES = 3, 12
MOST_SCORED = 300
"""Further rows serve only as examples, so that a large file costs no more model calls."""


class Case(NamedTuple):
    """One labelled row: the cells that the model gets, and the right answer."""

    cells: dict[str, Any]
    label: str

    @property
    def input(self) -> Any:
        return next(iter(self.cells.values())) if len(self.cells) == 1 else self.cells

    @property
    def text(self) -> str:
        return as_text(self.input)


class Fold(NamedTuple):
    training: list[Case]
    held_out: list[Case]


def read_cases(source: Source, expected: str, columns: Sequence[str], labels: Sequence[str]) -> list[Case]:
    """The rows that have a label, in a seeded random order. Of rows with the same input, it takes only the first."""
    rows = list(source.rows())
    if problem := next((row.problem for row in rows if row.problem), None):
        raise UsageError(problem)
    names = dict.fromkeys(name for row in rows for name in row.values)
    if missing := [name for name in (*columns, expected) if name not in names]:
        raise UsageError(f"there is no column {missing[0]!r}; there are: {', '.join(names) or 'none'}")
    if expected in columns:
        raise UsageError(f"the column {expected!r} holds the known answers, so the model cannot get it")
    del names[expected]
    shown, cases = list(shown_of(names, columns)), dict[str, Case]()
    spellings = {label.casefold(): label for label in labels} | {label: label for label in labels}
    for row in rows:
        cells, known = shown_of(row.values, shown) if shown else {}, row.values.get(expected)
        label = "" if known is None else jsontext.unquoted(known).strip()
        if not label or all(cell in (None, "") for cell in cells.values()):
            continue
        if labels and not (label := spellings.get(label) or spellings.get(label.casefold(), "")):
            raise UsageError(f"line {row.line} has {jsontext.dump(known)} in {expected!r}, which is not a label")
        cases.setdefault((case := Case(cells, label)).text, case)
    if len(cases) < LEAST_CASES or len({case.label for case in cases.values()}) < 2:
        raise UsageError(
            f"tuning needs {LEAST_CASES} different rows with an input and a label, and at least two labels"
        )
    return Random(0).sample(list(cases.values()), len(cases))


def by_label(cases: Iterable[Case]) -> dict[str, list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.label].append(case)
    return groups


def balanced(cases: Iterable[Case]) -> list[Case]:
    """The cases in rounds, each with one more of every label."""
    return [case for case in chain(*zip_longest(*by_label(cases).values())) if case]


def folds_of(cases: Sequence[Case]) -> list[Fold]:
    """Each label's rows are dealt out over the folds."""
    dealt, unscored = list(chain(*by_label(cases[:MOST_SCORED]).values())), cases[MOST_SCORED:]
    return [
        Fold([*(case for place, case in enumerate(dealt) if place % FOLDS != fold), *unscored], dealt[fold::FOLDS])
        for fold in range(FOLDS)
    ]
