"""What a run has spent of its limits."""

from collections import Counter
from typing import NoReturn

from treadle.engine.decoder import Cost
from treadle.engine.interpreter.frame import Frame
from treadle.engine.settings import Limits
from treadle.grammars.errors import LimitError, past_limit


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.instructions = 0
        self.items = 0
        self.retries = 0
        self.discarded = 0
        self.tool_calls: Counter[str] = Counter()
        self.cost = Cost()
        self._sites: set[tuple[str, int]] = set()

    def refuse(self, name: str, what: str = "") -> NoReturn:
        raise LimitError(f"{what}{': ' if what else ''}{past_limit(name, getattr(self.limits, name))}")

    def instructions_left(self, frame: Frame) -> int:
        """What the model may still write in this frame, keeping back a return for each frame that waits for it."""
        left = frame.allowance.left if frame.allowance else self.limits.instructions - self.instructions
        return left - frame.waiting

    def take_instruction(self, frame: Frame) -> None:
        """A written instruction counts once, however many items and retries run it."""
        if frame.by_model and frame.allowance:
            frame.allowance.left -= 1
        elif frame.by_model or (frame.site, frame.counter) not in self._sites:
            if self.instructions >= self.limits.instructions:
                self.refuse("instructions")
            self._sites.add((frame.site, frame.counter))
            self.instructions += 1

    def take_items(self, count: int) -> None:
        if self.items + count > self.limits.items:
            self.refuse("items", f"{count} more items")
        self.items += count

    def calls_left(self, tool: str) -> int:
        return self.limits.tool_calls - self.tool_calls[tool]

    def take_call(self, tool: str) -> None:
        if self.calls_left(tool) < 1:
            self.refuse("tool_calls", tool)
        self.tool_calls[tool] += 1

    def take_retry(self) -> bool:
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
