"""A stored run, read back."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from treadle.engine.core import events
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Effect, Result, Status
from treadle.engine.core.setup import Setup
from treadle.engine.data.frames import answer_type
from treadle.engine.journal.effects import effects_in
from treadle.engine.journal.export import export
from treadle.engine.journal.usage import UsageMeter

INTERRUPTED = "the run was interrupted"


class Stored(NamedTuple):
    """An event with its number and its time in the run."""

    number: int
    at: float
    """Seconds that the run had been working for."""
    event: events.Event


@dataclass
class History:
    """All the stored events of one run, and what can be worked out from them."""

    name: str
    everything: list[Stored]
    live: bool = False
    """Whether a process is working on the run."""

    @cached_property
    def standing(self) -> list[Stored]:
        """The run's events, without those that were undone."""
        undone = {n for _, _, event in self.everything if isinstance(event, events.Undone) for n in event.numbers}
        return [stored for stored in self.everything if stored.number not in undone]

    @cached_property
    def _by_place(self) -> dict[tuple[type, str], Any]:
        return {(type(event), event.path): event for _, _, event in self.standing}

    def get[E: events.Event](self, kind: type[E], path: str = "") -> E | None:
        """The latest event of this type at this path."""
        return self._by_place.get((kind, path))

    @property
    def start(self) -> events.RunStarted:
        start: events.RunStarted = self._by_place[events.RunStarted, ""]
        return start

    @property
    def request(self) -> RunRequest:
        start = self.start
        return start.request.model_copy(update={"id": start.id, "returns": start.returns, "fields": start.fields or {}})

    @property
    def setup(self) -> Setup:
        """The setup that the run last ran with."""
        setup = (self.get(events.RunResumed) or self.start).setup
        assert setup
        return setup

    @property
    def seconds(self) -> float:
        return max((stored.at for stored in self.everything), default=0.0)

    @property
    def effects(self) -> list[Effect]:
        """The run's calls with effects. Undoing a step does not undo its calls, so they all count."""
        return effects_in(event for _, _, event in self.everything)

    def meter(self) -> UsageMeter:
        return UsageMeter((stored.event for stored in self.everything), (stored.event for stored in self.standing))

    @property
    def result(self) -> Result:
        """How the run ended, or how far it has come."""
        if isinstance(last := self.everything[-1].event, events.RunFinished):
            ended = last.result
            return ended if ended.status == "done" else ended.model_copy(update={"effects": self.effects})
        usage = self.meter().usage(self.seconds)
        status: Status = "running" if self.live else "cancelled"
        error, notes = None if self.live else INTERRUPTED, list(self.start.notes)
        return Result(id=self.start.id, status=status, error=error, usage=usage, effects=self.effects, notes=notes)

    def completed(self, returns: Any = None) -> Result:
        """The run's result, able to parse its answer as `returns` and to export itself."""
        result = self.result
        result._returns = answer_type(returns)
        result._export = partial(export, [event for _, _, event in self.standing])
        return result
