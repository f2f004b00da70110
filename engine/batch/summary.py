"""A job's figures, kept in constant memory."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from treadle.engine.core.results import Record
from treadle.grammars import jsontext

_BUCKET = 1.01


class BatchSummary(Record):
    """The counts, speed and accuracy of a finished batch job."""

    rows: int
    statuses: dict[str, int]
    not_found: int
    """Rows that are done and have no answer, since their text gives none."""
    earlier: int
    """Rows that were already finished when the job was last started."""
    seconds: float
    rows_per_second: float
    latency: dict[str, float]
    """The seconds of a row at p50, p90 and p99, to within 1%."""
    accuracy: float | None
    """The share of the rows with a known answer that gave that answer. A failed row counts as wrong."""
    compared: int
    notes: list[str] = []
    """What was left out or changed when the rows and the inputs were read from their files."""

    @property
    def ok(self) -> bool:
        return self.statuses.keys() <= {"done"}


def _plain(value: Any) -> Any:
    text = jsontext.unquoted(value).strip().casefold()
    try:
        return jsontext.parse(text)
    except ValueError:
        return text


class Tally:
    """Adds up rows' results, one at a time, into a `BatchSummary`."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.earlier = self._not_found = 0
        self._buckets: Counter[int] = Counter()
        self._right: Counter[bool] = Counter()

    def add(self, result: Mapping[str, Any], expected: Any, earlier: bool) -> None:
        self.statuses[result["status"]] += 1
        self.earlier += earlier
        self._not_found += bool(result.get("not_found"))
        if seconds := result["usage"]["seconds"]:
            self._buckets[round(math.log(seconds, _BUCKET))] += 1
        if expected is not None:
            self._right[result["status"] == "done" and _plain(result["answer"]) == _plain(expected)] += 1

    def _percentile(self, share: float) -> float:
        left = share * self._buckets.total()
        return next(round(_BUCKET**n, 4) for n in sorted(self._buckets) if (left := left - self._buckets[n]) <= 0)

    def summary(self, seconds: float) -> BatchSummary:
        rows, compared = self.statuses.total(), self._right.total()
        return BatchSummary(
            rows=rows,
            statuses=dict(self.statuses),
            not_found=self._not_found,
            earlier=self.earlier,
            seconds=round(seconds, 3),
            rows_per_second=round((rows - self.earlier) / seconds, 2),
            latency={f"p{n}": self._percentile(n / 100) for n in (50, 90, 99) if self._buckets},
            accuracy=self._right[True] / compared if compared else None,
            compared=compared,
        )
