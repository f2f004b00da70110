"""Adds up what a run's events have cost."""

from collections.abc import Iterable

from treadle.engine.core import events
from treadle.engine.core.outputs import Cost
from treadle.engine.core.results import Usage


class UsageMeter:
    """A run's usage so far. It starts from what the run's record already holds."""

    def __init__(self, everything: Iterable[events.Event] = (), standing: Iterable[events.Event] = ()) -> None:
        """Adds up the recorded events.

        Tokens count even if their step was undone, and instructions only if it still stands.
        """
        self.cost, self.discarded = Cost(), 0
        for event in everything:
            if isinstance(event, events.Decoded):
                self.add(event)
        steps = (event for event in standing if isinstance(event, events.StepStarted | events.RoundStarted))
        self.instructions = sum(bool(step.counted) for step in steps)

    def add(self, decoded: events.Decoded) -> None:
        for name in Usage.TOKENS:
            setattr(self.cost, name, getattr(self.cost, name) + getattr(decoded.output.cost, name))
        self.discarded += bool(decoded.discarded)

    @property
    def computed_tokens(self) -> int:
        """The prompt tokens that were not cached, and the decoded ones."""
        return self.cost.prompt_tokens - self.cost.cached_tokens + self.cost.decoded_tokens

    def usage(self, seconds: float) -> Usage:
        tokens = {name: getattr(self.cost, name) for name in Usage.TOKENS}
        return Usage(
            **tokens, instructions=self.instructions, discarded_outputs=self.discarded, seconds=round(seconds, 4)
        )
