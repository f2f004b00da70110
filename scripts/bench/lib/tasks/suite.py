"""The families' tasks, each family in one fixed order. The tuning and test splits share no row of data."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from random import Random

from lib.tables import wikitables
from lib.tables.question import public_rows
from lib.tasks.families import bfcl, code, generated, questions, rows, toolkits, workbench
from lib.tasks.task import Row, Task

PUBLIC = ("calls", "irrelevance", "workbench", "wikitables", "squad2", "hotpotqa", "words", "bbh", "mbpp", "rows")
FAMILIES = (*PUBLIC, "generated")
_MADE = range(40)
"""How many tasks there are of each kind that is put together here."""


def in_turns[T](groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """Takes from each group in turn, so that any start of the result is balanced."""
    return (item for turn in zip_longest(*groups) for item in turn if item is not None)


def _shuffled[T](items: Iterable[T]) -> list[T]:
    return Random(0).sample(listed := list(items), len(listed))


def _balanced(tasks: Iterable[Task]) -> Iterator[Task]:
    subsets: dict[str, list[Task]] = {}
    for task in tasks:
        subsets.setdefault(task.subset, []).append(task)
    return in_turns(_shuffled(subsets.values()))


class Suite:
    """Each family is the method of its name."""

    def __init__(self, data: Path, split: str) -> None:
        self._data, self._split = data, split

    def first(self, count: int, families: Iterable[str]) -> list[Task]:
        """So many tasks of each family. A larger draw includes a smaller."""
        return list(in_turns(islice(getattr(self, family)(), count) for family in families))

    def rows_of(self, name: str) -> list[Row]:
        """Every fourth row is for tuning."""
        found = enumerate(public_rows(self._data, name))
        return _shuffled(row for n, row in found if (n % 4 == 0) == (self._split == "tune"))

    def _of(self, make: Callable[[Row], Task], name: str) -> list[Task]:
        return [replace(make(row), subset=name) for row in self.rows_of(name)]

    def calls(self) -> Iterable[Task]:
        return in_turns(self._of(bfcl.task, f"bfcl_{kind}") for kind in ("simple", "multiple", "parallel"))

    def irrelevance(self) -> Iterable[Task]:
        return map(bfcl.task, self.rows_of("bfcl_irrelevance"))

    def workbench(self) -> Iterable[Task]:
        return _balanced(workbench.task(row, self._data / "workbench") for row in self.rows_of("workbench/tasks"))

    def wikitables(self) -> Iterable[Task]:
        return map(questions.about_a_table, _shuffled(wikitables.questions(self._split, self._data)))

    def squad2(self) -> Iterable[Task]:
        return _balanced(map(questions.about_a_passage, self.rows_of("squad2")))

    def hotpotqa(self) -> Iterable[Task]:
        return map(questions.multi_hop, self.rows_of("hotpotqa"))

    def words(self) -> Iterable[Task]:
        return in_turns(self._of(questions.word_problem, name) for name in ("gsm8k", "svamp", "mgsm_zh"))

    def bbh(self) -> Iterable[Task]:
        return _balanced(map(questions.puzzle, self.rows_of("bbh")))

    def mbpp(self) -> Iterable[Task]:
        return map(code.task, filter(code.is_runnable, self.rows_of("mbpp")))

    def rows(self) -> Iterable[Task]:
        reviews, requests = self.rows_of("sentiment"), self.rows_of("clinc_domain")
        for n in _MADE:
            yield rows.of_reviews(f"reviews-{self._split}-{n}", reviews, filtered=n % 2 == 1)
            yield rows.of_requests(f"requests-{self._split}-{n}", requests, most_common=n % 2 == 1)

    def generated(self) -> Iterable[Task]:
        """Half are look-ups in the toolkits, while those last."""
        reviews, split = self.rows_of("sentiment"), self._split
        chains = (generated.tool_task(f"tools-{split}-{n}", n) for n in _MADE)
        nested = (generated.nested_task(f"nested-{split}-{n}", n, reviews) for n in _MADE)
        return in_turns([_shuffled(toolkits.tasks(split)), in_turns([chains, nested])])
