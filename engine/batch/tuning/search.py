"""Tries one change at a time, and keeps it only if it wins in cross-validation."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from treadle.engine.batch.accuracy import interval
from treadle.engine.batch.tuning.cases import Case, folds_of
from treadle.engine.batch.tuning.recipes import Builder, Outcome, Recipe
from treadle.engine.batch.tuning.report import UNTUNED, Trial
from treadle.engine.prompts.leaves import ENOUGH_EXAMPLES
from treadle.grammars.errors import UsageError
from treadle.grammars.instructions import Layout, Program
from treadle.grammars.steps import SHORT_TEXT

_FEW_EXAMPLES = 10


def wins(gained: int, lost: int) -> bool:
    """Whether a change's lead is more than one standard error of the sign test."""
    return gained - lost > math.sqrt(gained + lost)


@dataclass
class Search:
    builder: Builder
    cases: Sequence[Case]
    ask: Callable[[Program, Sequence[Case]], Awaitable[list[Outcome]]]
    report: Callable[[Trial], None]

    def __post_init__(self) -> None:
        self._folds, self._best = folds_of(self.cases), Recipe()
        self._outcomes: list[list[Outcome]] = []
        """Those of the best recipe, for each fold."""
        self._unadjusted = self._outcomes
        """The same before any thresholds, which are fitted to these."""

    def _changes(self) -> Iterator[tuple[str, Recipe]]:
        """Each is a change to the recipe that is best when its turn comes."""
        yield UNTUNED, self._best
        is_short = all(isinstance(case.input, str) and len(case.input) <= SHORT_TEXT for case in self.cases)
        usual: Layout = "list" if is_short else "turns"
        other: Layout = "turns" if is_short else "list"
        few, many = max(_FEW_EXAMPLES, len(self.builder.labels)), len(self.cases)
        fitting = len(self.builder.examples(self._folds[0].training, many))
        if fitting > few:
            yield f"{few} examples", Recipe(few, usual)
        if fitting:
            yield "all the examples that fit", Recipe(many, usual)
        if fitting >= ENOUGH_EXAMPLES:
            name = "examples as chat turns" if is_short else "examples as a list"
            yield name, Recipe(self._best.examples or many, other)
        yield "typical words as descriptions", self._best._replace(keywords=True)
        yield "thresholds against label bias", self._best._replace(thresholds=True)

    async def _cross_validate(self, recipe: Recipe) -> list[list[Outcome]]:
        found = []
        for number, fold in enumerate(self._folds):
            others = chain(*self._unadjusted[:number], *self._unadjusted[number + 1 :])
            found.append(await self.ask(self.builder.program(recipe, fold.training, others), fold.held_out))
        return found

    async def run(self) -> Program:
        """The best recipe's program, built from all the rows."""
        for change, recipe in self._changes():
            outcomes = await self._cross_validate(recipe)
            if change == UNTUNED and all(outcome.error for outcome in chain(*outcomes)):
                raise UsageError(f"no row could be labelled: {outcomes[0][0].error}")
            now = [outcome.is_right for outcome in chain(*outcomes)]
            pairs = list(zip(now, (outcome.is_right for outcome in chain(*self._outcomes or outcomes)), strict=True))
            gained, lost = pairs.count((True, False)), pairs.count((False, True))
            if kept := not self._outcomes or wins(gained, lost):
                self._best, self._outcomes = recipe, outcomes
                self._unadjusted = self._unadjusted if recipe.thresholds else outcomes
            score = {"accuracy": sum(now) / len(now), "interval": interval(sum(now), len(now)), "compared": len(now)}
            self.report(Trial.model_validate({"change": change, "gained": gained, "lost": lost, "kept": kept, **score}))
        return self.builder.program(self._best, self.cases, chain(*self._unadjusted))
