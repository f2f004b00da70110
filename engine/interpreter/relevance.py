"""Finds the tools that a task's own words point to."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from treadle.engine.data.passages import terms

_NEARLY_AS_GOOD = 0.7
_MOST = 4


@lru_cache(maxsize=4096)
def _terms(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def likely_tools(task: str, summaries: Mapping[str, str]) -> list[str]:
    """None if its words single none out. A word counts for more the fewer tools have it.

    A tool that it names is always among them: left out, it would be skipped even where another needs its result.
    """
    asked = set(terms(task))
    shared = {name: asked & _terms(summary) for name, summary in summaries.items()}
    spread = Counter(word for words in shared.values() for word in words)
    scores = {name: sum(math.log(1 + len(shared) / spread[word]) for word in words) for name, words in shared.items()}
    best = max(scores.values(), default=0)
    found = [name for name in scores if scores[name] >= _NEARLY_AS_GOOD * best or set() < _terms(name) <= asked]
    return found if len(found) <= min(_MOST, len(summaries) - 1) else []
