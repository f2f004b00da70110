"""What a run has spent of its limits."""

from collections import Counter
from typing import NoReturn

from treadle.engine import events
from treadle.engine.decoder import Cost
from treadle.engine.interpreter.frame import Frame
from treadle.engine.journal.past import Past
from treadle.engine.settings import Limits
from treadle.grammars.errors import LimitError, past_limit


class Budget:
    """What the past holds was granted then, so it is counted from the start and never refused."""

    def __init__(self, limits: Limits, past: Past) -> None:
        self.limits = limits
        self._granted = past.get
        self.instructions = 0
        self.items = 0
        self.retries = 0
        self.discarded = 0
        self.tool_calls: Counter[str] = Counter()
        self.cost = Cost()
        self._sites: set[str] = set()
        for _, _, event in past.history.everything:
            if isinstance(event, events.Decoded):
                self.spend(event.output.cost)
                self.discarded += bool(event.discarded)
        for _, _, event in past.history.standing:
            if isinstance(event, events.StepStarted | events.RoundStarted) and event.counted:
                self._sites.add(event.counted)
                self.instructions += 1
            elif isinstance(event, events.LoopStarted):
                self.items += event.items
            elif isinstance(event, events.ToolStarted):
                self.tool_calls[event.name] += 1
            elif isinstance(event, events.Retried):
                self.retries += 1

    def refuse(self, name: str, what: str = "") -> NoReturn:
        raise LimitError(f"{what}{': ' if what else ''}{past_limit(name, getattr(self.limits, name))}")

    def instructions_left(self, frame: Frame) -> int:
        """What the model may still write in this frame, keeping back a return for each frame that waits for it."""
        left = frame.allowance.left if frame.allowance else self.limits.instructions - self.instructions
        return left - frame.waiting

    def take_instruction(self, frame: Frame) -> str | None:
        """Its site, if it was counted. A written instruction counts once, however many items and retries run it."""
        site = f"{frame.site}/{frame.counter}"
        if frame.by_model and frame.allowance:
            frame.allowance.left -= 1
        elif frame.by_model or site not in self._sites:
            if self._granted(events.StepStarted, frame.step):
                return None
            if self.instructions >= self.limits.instructions:
                self.refuse("instructions")
            self._sites.add(site)
            self.instructions += 1
            return site
        return None

    def take_items(self, path: str, count: int) -> None:
        if self._granted(events.LoopStarted, path):
            return
        if self.items + count > self.limits.items:
            self.refuse("items", f"{count} more items")
        self.items += count

    def calls_left(self, tool: str) -> int:
        return self.limits.tool_calls - self.tool_calls[tool]

    def take_call(self, path: str, tool: str) -> None:
        if self._granted(events.ToolStarted, path):
            return
        if self.calls_left(tool) < 1:
            self.refuse("tool_calls", tool)
        self.tool_calls[tool] += 1

    def take_retry(self, path: str) -> bool:
        if self._granted(events.Retried, path):
            return True
        granted = self.retries < self.limits.retries
        self.retries += granted
        return granted

    def check_depth(self, frame: Frame) -> None:
        if frame.depth >= self.limits.depth:
            self.refuse("depth")

    def check_tokens(self) -> None:
        if self.cost.prompt_tokens - self.cost.cached_tokens + self.cost.decoded_tokens >= self.limits.tokens:
            self.refuse("tokens")

    def spend(self, cost: Cost) -> None:
        for name in Cost.__slots__:
            setattr(self.cost, name, getattr(self.cost, name) + getattr(cost, name))
