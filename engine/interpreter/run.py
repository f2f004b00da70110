"""What all the frames of one run share."""

from __future__ import annotations

import asyncio
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from treadle.engine import events
from treadle.engine.decoder import Decoder, Output, Sampling
from treadle.engine.interpreter.budget import Budget
from treadle.engine.interpreter.frame import Attempt
from treadle.engine.sandbox import Sandbox
from treadle.engine.settings import Limits, Settings
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Grants, Routine
from treadle.grammars.errors import StepError, one_line, past_limit
from treadle.grammars.instructions import LabelSet
from treadle.grammars.template import Template

T = TypeVar("T")
MAX_ATTEMPTS = 3
_RETRY_TEMPERATURE = 0.7


class Discarded(StepError):
    """The model's output could not be used."""

    def __init__(self, message: str, capped: bool) -> None:
        super().__init__(message)
        self.capped = capped


@dataclass
class Run:
    settings: Settings
    limits: Limits
    grants: Grants
    callables: Mapping[str, Tool | Routine]
    labels: Mapping[str, LabelSet]
    sandbox: Sandbox
    engine: Callable[[], asyncio.Future[Decoder]]
    tool_loop: Callable[[], asyncio.AbstractEventLoop]
    emit: events.Listener
    rank: int
    deadline: asyncio.Timeout
    waited: float = 0.0
    """Seconds spent waiting for the model to load, which no limit counts."""
    tool_turns: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    unfinished_calls: dict[str, Future[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.budget = Budget(self.limits)
        self._starting = asyncio.Lock()

    async def decoder(self) -> Decoder:
        if not (engine := self.engine()).done():
            async with self._starting:
                if not engine.done():
                    await self._wait_for(engine)
        return engine.result()

    async def _wait_for(self, engine: asyncio.Future[Decoder]) -> None:
        clock = asyncio.get_running_loop().time
        began, due = clock(), self.deadline.when() or 0.0
        self.emit(events.EngineStarting(""))
        self.deadline.reschedule(None)
        try:
            await asyncio.shield(engine)
        finally:
            self.waited += clock() - began
            self.deadline.reschedule(due + clock() - began)
        self.emit(events.EngineReady(""))

    def _sampling(self, path: str, attempt: Attempt, scored: bool = False) -> Sampling:
        temperature = _RETRY_TEMPERATURE if attempt.number else 0.0
        return Sampling(temperature, zlib.crc32(path.encode()), attempt.cap_scale, scored, self.rank)

    async def reply_to(self, path: str, turn: list[int], attempt: Attempt) -> list[int]:
        """A prompt whose user turn is complete, continued to where the model's answer starts."""
        decoder = await self.decoder()
        if not self.settings.thinking:
            return turn + decoder.chat.reply
        self.budget.check_tokens()
        prompt = turn + decoder.chat.thinking_reply
        thought = await decoder.think(prompt, self.settings.thinking, self._sampling(path, attempt))
        self.budget.spend(thought.cost)
        self.emit(events.Decoded(f"{path}?", prompt, (), thought, None))
        return prompt + thought.tokens

    async def ask(
        self,
        path: str,
        prompt: Sequence[int],
        template: Template,
        attempt: Attempt,
        parse: Callable[[str], T],
        scored: bool = False,
    ) -> tuple[T, Output]:
        """One output of the model, parsed. Raises Discarded if it is cut off or `parse` raises ValueError."""
        decoder = await self.decoder()
        self.budget.check_tokens()
        output = await decoder.decode(prompt, template, self._sampling(path, attempt, scored))
        self.budget.spend(output.cost)
        problem = output.problem
        try:
            if not problem:
                return parse(output.text), output
        except ValueError as error:
            problem = one_line(error)
        finally:
            self.emit(events.Decoded(path, prompt, template, output, problem))
        self.budget.discarded += 1
        raise Discarded(problem, output.capped)

    def grant_retry(self, path: str, error: StepError) -> None:
        """Raises `error`, as final, unless the run can afford another try."""
        if not self.budget.take_retry():
            raise StepError(f"{error} ({past_limit('retries', self.limits.retries)})", final=True, limit=True)
        self.emit(events.Retried(path, str(error)))

    async def retrying(self, path: str, attempt: Attempt, work: Callable[[str, Attempt], Awaitable[T]]) -> T:
        """Tries `work` a few times. What has failed after that is final, so nested retries do not multiply."""
        number = 0
        while True:
            try:
                return await work(f"{path}@{number}" if number else path, attempt)
            except StepError as error:
                number += 1
                error.final |= number == MAX_ATTEMPTS
                if error.final:
                    raise
                self.grant_retry(f"{path}@{number}", error)
                attempt = attempt.after(str(error), isinstance(error, Discarded) and error.capped)
