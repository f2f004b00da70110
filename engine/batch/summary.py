"""A job's figures, kept in constant memory."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from treadle.engine.core.results import Record

_BUCKET = 1.01


class FieldScore(Record):
    """How often the answer, or one field of it, was the known one."""

    accuracy: float
    interval: tuple[float, float]
    compared: int
    confusion: dict[str, dict[str, int]]
    """For a choice, how often each known answer got each answer."""


class Miss(Record):
    """An answer that is not the known one."""

    id: str
    line: int
    field: str
    expected: Any
    answer: Any
    probability: float | None


class Estimate(Record):
    """What a whole job would take, going by its first rows."""

    rows: int
    seconds: float
    tokens: int
    """The prompt tokens that are not cached, and the decoded ones."""


class Certificate(Record):
    """With this confidence, at most `disagreements` of the classifier's answers differ from the model's."""

    target: float
    confidence: float
    rows: int
    disagreements: int
    trained: int
    """The rows that the model answered to train the classifier."""
    sampled: int
    """The random rows that the model answered to test it."""
    labels_at_risk: list[Any]
    """The labels that the model has hardly given, or of which the sample shows that many rows are missed."""


class Agreement(Record):
    """Who answered the rows of a job with `agreement`."""

    bound: float
    """The least share of all answers that equal the model's."""
    model_rows: int
    classifier_rows: int
    certificate: Certificate | None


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
    interval: tuple[float, float] | None = None
    """The accuracy's 95% confidence interval."""
    examples: int = 0
    """Rows with a known answer that were not compared, since the model was shown them as examples."""
    fields: dict[str, FieldScore] = {}
    worst: list[Miss] = []
    """The wrong answers that the model was surest of."""
    estimate: Estimate | None = None
    agreement: Agreement | None = None
    notes: list[str] = []
    """What was left out or changed when the rows and the inputs were read from their files."""

    @property
    def ok(self) -> bool:
        return self.statuses.keys() <= {"done"}


class Tally:
    """Adds up rows' results, one at a time, into a `BatchSummary`."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.earlier = self._not_found = 0
        self._buckets: Counter[int] = Counter()
        self._by_classifier = self._run = self._tokens = self._most_tokens = 0
        self._began, self._ended = math.inf, 0.0

    def add(self, result: Mapping[str, Any], earlier: bool) -> None:
        self.statuses[result["status"]] += 1
        self.earlier += earlier
        self._not_found += bool(result.get("not_found"))
        if seconds := result["usage"]["seconds"]:
            self._buckets[round(math.log(seconds, _BUCKET))] += 1
        self._by_classifier += result.get("answered_by") == "classifier"
        if seconds and not earlier:
            usage, self._ended = result["usage"], time.perf_counter()
            tokens = usage["prompt_tokens"] - usage["cached_tokens"] + usage["decoded_tokens"]
            self._run, self._tokens = self._run + 1, self._tokens + tokens
            self._most_tokens = max(self._most_tokens, tokens)
            self._began = min(self._began, self._ended - seconds)  # a row's seconds leave out the engine's start

    def estimate(self, rows: int) -> Estimate | None:
        """For a job of so many rows. The costliest row counts once, since it has computed what all the rows share."""
        if self._run < 2 or rows <= self.statuses.total():
            return None
        tokens = self._most_tokens + (self._tokens - self._most_tokens) * (rows - 1) / (self._run - 1)
        scale = tokens / self._tokens if self._tokens > self._most_tokens else rows / self._run
        return Estimate(rows=rows, seconds=round((self._ended - self._began) * scale, 1), tokens=round(tokens))

    def agreement(self, certificate: Certificate | None) -> Agreement:
        rows, own = self.statuses.total(), self._by_classifier
        bound = 1 - min(own, certificate.disagreements) / rows if certificate and rows else 1.0
        return Agreement(bound=bound, model_rows=rows - own, classifier_rows=own, certificate=certificate)

    def _percentile(self, share: float) -> float:
        left = share * self._buckets.total()
        return next(round(_BUCKET**n, 4) for n in sorted(self._buckets) if (left := left - self._buckets[n]) <= 0)

    def summary(self, seconds: float, **figures: Any) -> BatchSummary:
        rows = self.statuses.total()
        return BatchSummary(
            rows=rows,
            statuses=dict(self.statuses),
            not_found=self._not_found,
            earlier=self.earlier,
            seconds=round(seconds, 3),
            rows_per_second=round((rows - self.earlier) / seconds, 2),
            latency={f"p{n}": self._percentile(n / 100) for n in (50, 90, 99) if self._buckets},
            **figures,
        )
