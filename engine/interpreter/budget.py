"""What a run has spent of its limits."""

from collections import Counter
from typing import NoReturn

from treadle.engine.core import events
from treadle.engine.core.settings import Limits
from treadle.engine.journal.history import History
from treadle.grammars.errors import LimitError, StepError, past_limit


class Budget:
    """Counts a run's work, and refuses what is past a limit. A resumed run starts from what its record holds."""

    def __init__(self, limits: Limits, history: History) -> None:
        self.limits = limits
        self.meter = history.meter()
        self.items = 0
        self._retries = 0
        self._tool_calls: Counter[str] = Counter()
        self._sites: set[str] = set()
        for _, _, event in history.standing:
            if isinstance(event, events.StepStarted | events.RoundStarted) and event.counted:
                self._sites.add(event.counted)
            elif isinstance(event, events.LoopStarted):
                self.items += event.items
            elif isinstance(event, events.ToolStarted):
                self._tool_calls[event.name] += 1
            elif isinstance(event, events.Retried):
                self._retries += 1

    def refuse(self, name: str, what: str = "") -> NoReturn:
        raise LimitError(f"{what}{': ' if what else ''}{past_limit(name, getattr(self.limits, name))}")

    @property
    def instructions_left(self) -> int:
        return self.limits.instructions - self.meter.instructions

    def has_counted(self, site: str) -> bool:
        return site in self._sites

    def take_instruction(self, site: str) -> None:
        if self.instructions_left < 1:
            self.refuse("instructions")
        self._sites.add(site)
        self.meter.instructions += 1

    def check_items(self, count: int) -> None:
        if self.items + count > self.limits.items:
            self.refuse("items", f"{count} more items")

    def take_items(self, count: int) -> None:
        self.check_items(count)
        self.items += count

    def calls_left(self, tool: str) -> int:
        return self.limits.tool_calls - self._tool_calls[tool]

    def take_call(self, tool: str) -> None:
        if self.calls_left(tool) < 1:
            self.refuse("tool_calls", tool)
        self._tool_calls[tool] += 1

    def take_retry(self, error: StepError) -> None:
        """Takes one retry from the budget. Raises `error`, no longer retryable, if the retries are spent."""
        if self._retries >= self.limits.retries:
            raise StepError(f"{error} ({past_limit('retries', self.limits.retries)})", retryable=False, limit=True)
        self._retries += 1

    def check_depth(self, depth: int) -> None:
        if depth >= self.limits.depth:
            self.refuse("depth")

    def check_tokens(self) -> None:
        if self.meter.computed_tokens >= self.limits.tokens:
            self.refuse("tokens")
