"""The summary of a batch job, or of tuning, as lines of text."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from treadle.engine.batch.summary import Agreement, BatchSummary
from treadle.engine.batch.tuning.report import UNTUNED, Trial, Tuned
from treadle.engine.core.previews import describe

_MOST_LABELS, _MOST_PAIRS, _MOST_MISSES, _WIDTH = 10, 10, 5, 40


def lines(summary: BatchSummary) -> Iterator[str]:
    statuses = ", ".join(f"{count} {status}" for status, count in summary.statuses.items())
    statuses += f"; {summary.not_found} with nothing found" * bool(summary.not_found)
    yield f"{summary.rows} rows: {statuses or 'none'}" + f" ({summary.earlier} from before)" * bool(summary.earlier)
    if summary.latency:
        latency = ", ".join(f"{name} {seconds:.3g} s" for name, seconds in summary.latency.items())
        yield f"{summary.seconds:.1f} s, {summary.rows_per_second} rows/s; latency {latency}"
    if whole := summary.estimate:
        taken = timedelta(seconds=round(whole.seconds))
        yield f"all {whole.rows:,} rows would take about {taken} and {whole.tokens:,} computed tokens"
    if summary.agreement:
        yield from _agreement(summary.agreement, summary.rows)
    yield from _accuracy(summary)
    if not summary.ok:
        yield "the output gives each row's error; --retry-failed runs those rows again"


def trial_line(trial: Trial) -> str:
    verdict = f"; {trial.gained} rows gained, {trial.lost} lost: {'kept' if trial.kept else 'not kept'}"
    return f"{trial.change}: {_share(trial.accuracy, trial.interval)}" + verdict * (trial.change != UNTUNED)


def tuned_line(tuned: Tuned) -> str:
    best, untuned = tuned.best, tuned.trials[0]
    if best.change == UNTUNED:
        return f"no change won on the {best.compared} rows held out, so the program is the untuned leaf"
    return f"accuracy on {best.compared} rows held out rose from {untuned.accuracy:.1%} to {best.accuracy:.1%}"


def _share(accuracy: float, interval: tuple[float, float]) -> str:
    return f"{accuracy:.1%} (95% interval {interval[0]:.1%} to {interval[1]:.1%})"


def _agreement(found: Agreement, rows: int) -> Iterator[str]:
    if not (found.classifier_rows and (certificate := found.certificate)):
        yield "the model answered every row: there were too few rows, or no classifier could be certified"
        return
    yield (
        f"a classifier answered {found.classifier_rows:,} rows ({found.classifier_rows / rows:.1%}) and the model"
        f" {found.model_rows:,}, of which {certificate.trained:,} trained it and {certificate.sampled:,} tested it"
    )
    yield f"with {certificate.confidence:.0%} confidence, at least {found.bound:.1%} of all answers equal the model's"
    if certificate.labels_at_risk:
        labels = ", ".join(map(_short, certificate.labels_at_risk))
        yield f"the classifier may have missed rows of these labels: {labels}"


def _accuracy(summary: BatchSummary) -> Iterator[str]:
    if summary.accuracy is not None and summary.interval:
        low, high = summary.interval
        yield f"accuracy {summary.accuracy:.1%} on {summary.compared} rows (95% interval {low:.1%} to {high:.1%})"
    if summary.examples:
        advice = "" if summary.compared else "; `treadle tune` scores each with the others as its examples"
        yield f"{summary.examples} rows are examples, and so are not scored{advice}"
    for name, score in summary.fields.items():
        if list(summary.fields) != ["answer"]:
            yield f"{name}: {_share(score.accuracy, score.interval)} on {score.compared} rows"
        if score.accuracy < 1:
            yield from (f"  {line}" for line in _confusion(score.confusion))
    if summary.worst:
        yield "the worst rows:"
    for miss in summary.worst[:_MOST_MISSES]:
        sure = "" if miss.probability is None else f" at {miss.probability:.2f}"
        yield f"  line {miss.line}: {miss.field} is {_short(miss.answer)}{sure}, expected {_short(miss.expected)}"


def _confusion(table: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """The whole table for a few labels, and otherwise the most frequent mistakes."""
    labels = sorted({*table, *(given for row in table.values() for given in row)})
    if len(labels) > _MOST_LABELS:
        pairs = [
            (times, known, given) for known, row in table.items() for given, times in row.items() if given != known
        ]
        for times, known, given in sorted(pairs, key=lambda pair: -pair[0])[:_MOST_PAIRS]:
            yield f"{times} x {_short(given)}, expected {_short(known)}"
    elif labels:
        cells = [["expected \\ answer", *map(_short, labels)]]
        cells += [[_short(known), *(str(row.get(given, 0)) for given in labels)] for known, row in table.items()]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        yield from ("  ".join([name.ljust(first), *map(str.rjust, rest, widths, strict=True)]) for name, *rest in cells)


def _short(value: Any) -> str:
    """A value on one line, with no control characters."""
    is_plain = isinstance(value, str) and value.isprintable() and 0 < len(value) <= _WIDTH
    return value if is_plain else describe(value, _WIDTH)
