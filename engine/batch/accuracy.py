"""Compares a job's answers with the known ones."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from treadle.engine.batch.items import BatchConfig, BatchItem
from treadle.engine.batch.summary import FieldScore, Miss
from treadle.engine.data.passages import as_text
from treadle.grammars import jsontext
from treadle.grammars.shapes import Place, Shape, part_at, pointer

_WORST, _MOST_PAIRS, _Z = 10, 50_000, 1.96
_NO_ANSWER = "(none)"


def interval(right: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share."""
    middle, half = right + _Z**2 / 2, _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4)
    return round(abs(middle - half) / (count + _Z**2), 4), round((middle + half) / (count + _Z**2), 4)


def _parsed(text: str) -> Any:
    try:
        return jsontext.parse(text)
    except ValueError:
        return text


def _plain(value: Any) -> Any:
    return _parsed(jsontext.unquoted(value).strip().casefold())


class Scorer:
    """Counts the right answers, for whole rows and for each field. It leaves out the rows that are examples."""

    def __init__(self, config: BatchConfig) -> None:
        self._config, self._examples = config, {as_text(example.input) for example in config.examples}
        self._rows: Counter[bool] = Counter()
        self._fields: dict[str, Counter[bool]] = defaultdict(Counter)
        self._pairs: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._worst: list[tuple[float, int, str, Miss]] = []
        self._left_out = 0

    def add(self, item: BatchItem, result: Mapping[str, Any]) -> None:
        if not (known := list(self._known(item.row.values))):
            return
        if self._examples and any(as_text(shown) in self._examples for shown in self._config.materials(item.row)):
            self._left_out += 1
            return
        # Every field is counted, so the list is made whole first.
        verdicts = [self._compare(item, result, *part) for part in known]
        self._rows[all(verdicts)] += 1

    def _known(self, values: Mapping[str, Any]) -> Iterator[tuple[str, Place, Shape | None, Any]]:
        """The name, place, type and right value of each part of the answer that a row knows."""
        fields = self._config.fields
        for column in self._config.known:
            if (value := values.get(column)) is None:
                continue
            if column in fields:
                yield column, *fields[column], value
            elif fields and isinstance(whole := _parsed(value) if isinstance(value, str) else value, dict):
                yield from ((name, place, part, part_at(whole, place)) for name, (place, part) in fields.items())
            else:
                yield "answer", (), self._config.columns.shape, value

    def _compare(
        self, item: BatchItem, result: Mapping[str, Any], name: str, place: Place, shape: Shape | None, known: Any
    ) -> bool:
        answer = part_at(result.get("answer"), place)
        is_right = result["status"] == "done" and _plain(answer) == _plain(known)
        self._fields[name][is_right] += 1
        if shape and shape.type.labels and len(pairs := self._pairs[name]) < _MOST_PAIRS:
            given = _NO_ANSWER if answer is None else jsontext.unquoted(answer)
            alike = (label for label in shape.type.labels if _plain(label) == _plain(known))
            pairs[given if is_right else jsontext.unquoted(next(alike, known)), given] += 1
        if not is_right:
            sure = result.get("probabilities", {}).get(pointer(place)) if place else result.get("probability")
            miss = Miss(
                id=str(item.id), line=item.row.line, field=name, expected=known, answer=answer, probability=sure
            )
            push = heapq.heappush if len(self._worst) < _WORST else heapq.heappushpop
            push(self._worst, (sure or 0.0, -item.number, f"{name} {self._fields[name].total()}", miss))
        return bool(is_right)

    def figures(self) -> dict[str, Any]:
        """The fields of a `BatchSummary` that tell how right the job was."""
        right, count = self._rows[True], self._rows.total()
        return {
            "accuracy": right / count if count else None,
            "interval": interval(right, count) if count else None,
            "compared": count,
            "examples": self._left_out,
            "fields": {name: self._score(name) for name in self._fields},
            "worst": [entry[-1] for entry in sorted(self._worst, reverse=True)],
        }

    def _score(self, name: str) -> FieldScore:
        right, count = self._fields[name][True], self._fields[name].total()
        confusion: dict[str, dict[str, int]] = {}
        for (known, given), times in sorted(self._pairs[name].items()):
            confusion.setdefault(known, {})[given] = times
        return FieldScore(accuracy=right / count, interval=interval(right, count), compared=count, confusion=confusion)
