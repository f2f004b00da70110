"""The server's Prometheus metrics, worked out from the events of its runs."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from treadle.engine.core import events, paths

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """One server's counters, gauges and histograms."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.active = Gauge("treadle_runs_in_progress", "Runs in progress.", ["kind"], registry=registry)
        self.waiting = Gauge("treadle_queue_depth", "Outputs that wait for a place in the engine.", registry=registry)
        self.refused = Counter("treadle_refused", "Runs refused because the queue was full.", registry=registry)
        self._outcomes = Counter("treadle_runs", "Runs that have ended.", ["status"], registry=registry)
        self._tokens = Counter(
            "treadle_tokens", "Tokens; cached ones are part of the prompt.", ["kind"], registry=registry
        )
        self._discarded = Counter("treadle_discarded_outputs", "Outputs that could not be used.", registry=registry)
        self._runs = Histogram("treadle_run_seconds", "A run's time.", buckets=_SECONDS, registry=registry)
        self._steps = Histogram(
            "treadle_step_seconds", "A step's time, its writing included.", ["op"], buckets=_SECONDS, registry=registry
        )

    def listener(self) -> events.Listener:
        """A listener that adds one run's events to the metrics."""
        began: dict[str, float] = {}

        def listen(event: events.Event) -> None:
            match event:
                case events.Decoded(output=output):
                    for kind in ("prompt", "cached", "decoded", "forced"):
                        self._tokens.labels(kind).inc(getattr(output.cost, f"{kind}_tokens"))
                    self._discarded.inc(bool(event.discarded))
                    began.setdefault(paths.steps_around(event.path)[-1], time.perf_counter() - output.seconds)
                case events.StepStarted() | events.RoundStarted():
                    began.setdefault(event.path, time.perf_counter())
                case events.StepFinished() | events.RoundFinished() if event.path in began:
                    op = event.instruction.op if isinstance(event, events.StepFinished) else "round"
                    self._steps.labels(op).observe(time.perf_counter() - began.pop(event.path))
                case events.RunFinished(result=result):
                    self._outcomes.labels(result.status).inc()
                    self._runs.observe(result.usage.seconds)

        return listen
