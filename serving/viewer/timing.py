"""Where a run's time went: which nodes worked when, and how long they waited for their turn."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from treadle.engine.core import events
from treadle.engine.journal.history import History
from treadle.engine.journal.tree import Node
from treadle.grammars.instructions import Call

Kind = Literal["model", "tool", "code", "wait"]
_SHORTEST = 0.005
"""Less than this before or after a call is part of making it, and is neither a wait nor other work."""


class Span(NamedTuple):
    """A stretch of time that a node spent on one thing."""

    start: float
    end: float
    kind: Kind


class Timing:
    """The spans of a node and of all the nodes within it."""

    def __init__(self, history: History, top: Node) -> None:
        self._tools = history.setup.tools
        self.spans: dict[str, list[Span]] = {}
        """Each node's own spans, by its path."""
        self._waited: dict[str, float] = {}
        self._gather(top)

    def of(self, node: Node) -> tuple[float, float]:
        """The seconds that a node worked, and those in which all that was in progress within it waited."""
        waited = self._waited.get(node.path, 0.0)
        return round(max(node.end - node.start - waited, 0.0), 5), round(waited, 5)

    def _gather(self, node: Node) -> list[Span]:
        own = [span for span in self._own(node) if span.kind != "wait" or span.end - span.start >= _SHORTEST]
        self.spans[node.path] = own
        spans = [*own, *(span for child in node.children for span in self._gather(child))]
        if len(work := [span for span in spans if span.kind != "wait"]) < len(spans):
            # Where work is handed on from one item to the next, the short gaps add up.
            if (waited := _covered(spans) - _covered(work)) >= max(_SHORTEST, (node.end - node.start) / 20):
                self._waited[node.path] = waited
        return spans

    def _own(self, node: Node) -> Iterator[Span]:
        since, is_calling = node.start if node.begun is None else node.begun, False
        for at, event in zip(node.times, node.own, strict=True):
            if isinstance(event, events.Decoded):
                asked = max(at - event.output.seconds, 0.0)
                yield Span(asked, asked + event.output.waited, "wait")
                yield Span(asked + event.output.waited, at, "model")
            elif isinstance(event, events.ToolStarted | events.ToolFinished):
                yield Span(since, at, "tool" if is_calling else "wait")
                is_calling = isinstance(event, events.ToolStarted)
            else:
                continue
            since = max(since, at)
        has_rest = not node.finished or since == node.begun or node.end - since >= _SHORTEST
        if node.path and not node.children and has_rest:
            yield Span(since, since + node.waited, "wait")
            yield Span(since + node.waited, node.end, "tool" if is_calling else self._rest(node))

    def _rest(self, node: Node) -> Kind:
        """What a node did after its last model output or call."""
        step = node.instruction
        if node.finished:
            return "code"
        if isinstance(step, Call) and step.name in self._tools:
            return "wait"
        return "model" if step is None or isinstance(step, Call) else "code"


def _covered(spans: Iterable[Span]) -> float:
    """The length of time in which at least one of the spans lies."""
    total = reached = 0.0
    for start, end, _ in sorted(spans):
        total += max(end - max(start, reached), 0.0)
        reached = max(reached, end)
    return total
