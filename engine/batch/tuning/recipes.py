"""Ways to build a leaf from labelled rows. None of them asks the model."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from treadle.engine.batch.items import variable_for
from treadle.engine.batch.tuning.cases import Case, balanced, by_label
from treadle.engine.prompts.leaf_texts import typical_words
from treadle.grammars.instructions import Layout, Program

_MARKER_TOKENS, _MOST_WORDS, _LONGEST_WORD = 12, 6, 30
_RECOVERED = 0.5
"""The assumed share of a label's wrong answers for which the model's next choice is right."""


class Recipe(NamedTuple):
    """The choices that tuning makes."""

    examples: int = 0
    """The most examples."""
    layout: Layout | None = None
    keywords: bool = False
    """Each label's description names the words that are typical of it."""
    thresholds: bool = False


class Outcome(NamedTuple):
    """What the model answered for a row that was held out."""

    answer: str | None
    probability: float | None
    is_right: bool
    error: str | None = None


@dataclass(frozen=True)
class Builder:
    """Builds the programs for one task."""

    task: str
    labels: Mapping[str, str]
    """Each label with the user's description, which may be empty."""
    parameters: Mapping[str, Any]
    """The type of each column that the model gets."""
    tokens: Callable[[str], int]
    room: int
    """The tokens that the examples may take together."""

    def examples(self, cases: Sequence[Case], most: int) -> list[Case]:
        """As many as fit, evenly from all labels. They are shuffled, since a model leans to the last label it saw."""
        chosen, left = list[Case](), self.room
        for case in balanced(cases):
            if len(chosen) == most or left < _MARKER_TOKENS:
                break
            if (size := self.tokens(f"{case.text} {case.label}") + _MARKER_TOKENS) <= left:
                chosen.append(case)
                left -= size
        return Random(0).sample(chosen, len(chosen))

    def program(self, recipe: Recipe, cases: Sequence[Case], outcomes: Iterable[Outcome]) -> Program:
        """The recipe's leaf, with examples and keywords from `cases`, and thresholds from `outcomes`."""
        variables = {column: variable_for(column) for column in self.parameters}
        words = keywords(cases) if recipe.keywords else {}
        notes = {label: f"{own} {typical_words(words.get(label, ()))}".strip() for label, own in self.labels.items()}
        leaf = {
            "op": "call",
            "task": self.task,
            "with": list(variables.values()) if len(variables) == 1 else ["item"],
            "returns": list(self.labels),
            "descriptions": {label: note for label, note in notes.items() if note},
            "layout": recipe.layout,
            "thresholds": thresholds(outcomes) if recipe.thresholds else {},
            "examples": [{"input": case.input, "answer": case.label} for case in self.examples(cases, recipe.examples)],
        }
        cells = ", ".join(f"{column!r}: {variable}" for column, variable in variables.items())
        gather = [{"op": "write", "expr": f"{{{cells}}}", "into": "item"}] * (len(variables) > 1)
        return Program.model_validate(
            {
                "description": self.task,
                "parameters": {variables[column]: kind for column, kind in self.parameters.items()},
                "returns": list(self.labels),
                "instructions": [*gather, {key: part for key, part in leaf.items() if part}],
            }
        )


def keywords(cases: Sequence[Case]) -> dict[str, list[str]]:
    """For each label, the words that are frequent in its rows and have most of their uses there."""
    counts = {label: Counter(word for case in own for word in _words(case)) for label, own in by_label(cases).items()}
    totals = Counter(word for case in cases for word in _words(case))
    found = {}
    for label, own in counts.items():
        scores = {word: math.log1p(n) * n / totals[word] for word, n in own.items() if 2 * n > totals[word]}
        found[label] = sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_WORDS]
    return found


def _words(case: Case) -> Iterable[str]:
    text = " ".join(cell for cell in case.cells.values() if isinstance(cell, str))
    return dict.fromkeys(word for word in re.findall(r"[^\W\d_]{2,}", text.casefold()) if len(word) <= _LONGEST_WORD)


def thresholds(outcomes: Iterable[Outcome]) -> dict[str, float]:
    """For each label that the model gives too readily, the probability below which it is mostly wrong."""
    given: dict[str, list[tuple[float, bool]]] = {}
    for answer, probability, is_right, _ in outcomes:
        if answer is not None and probability is not None:
            given.setdefault(answer, []).append((probability, is_right))
    found = {}
    for label, seen in given.items():
        seen.sort()
        gain, best = 0.0, _RECOVERED  # one wrong answer is no bias
        for (probability, is_right), (following, _) in zip(seen, [*seen[1:], (1.0, True)], strict=True):
            gain += -1 if is_right else _RECOVERED
            if gain > best and following > probability:
                best, found[label] = gain, (probability + following) / 2
    return found
