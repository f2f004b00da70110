"""What all the frames of one run share."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from treadle.engine import events
from treadle.engine.decoder import Decoder, Output, Sampling
from treadle.engine.interpreter.budget import Budget
from treadle.engine.interpreter.frame import Attempt
from treadle.engine.journal.effects import EarlierEffects
from treadle.engine.journal.past import Past, ValueDifference
from treadle.engine.results import Pending
from treadle.engine.sandbox import Sandbox
from treadle.engine.settings import Limits, Settings
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Grants, Routine
from treadle.engine.tools.turns import Turn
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


def _as_recorded(recorded: events.Decoded, parse: Callable[[str], T]) -> T:
    """Parses even what was discarded, since a parser may keep count, but holds to the verdict of the time."""
    try:
        if not recorded.output.problem:
            parsed = parse(recorded.output.text)
            if not recorded.discarded:
                return parsed
    except ValueError as error:
        if not recorded.discarded:
            raise ValueDifference(recorded.path, "the model's output", "valid", one_line(error)) from None
    raise Discarded(str(recorded.discarded), recorded.output.capped)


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
    past: Past
    listener: Callable[[events.Event, bool], None]
    """Gets each event, and whether the past already holds it."""
    rank: int
    deadline: asyncio.Timeout
    turns: Mapping[str, Turn]
    """Whose turn it is to call each tool, in the whole runtime."""
    earlier: EarlierEffects
    salt: str = ""
    cites: bool = True
    waited: float = 0.0
    """Seconds spent waiting for the model to load, which no limit counts."""
    pending: list[Pending] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.budget = Budget(self.limits, self.past)
        self._starting = asyncio.Lock()
        self._decoder: Decoder | None = None

    def emit(self, event: events.Event) -> None:
        self.listener(event, self.past.holds(event))

    async def decoder(self) -> Decoder:
        if not self._decoder:
            async with self._starting:
                if not self._decoder:
                    if not (engine := self.engine()).done():
                        await self._wait_for(engine)
                    self._decoder = engine.result()
                    self.listener(
                        events.ModelUsed("", self._decoder.profile.model, self._decoder.profile.context), False
                    )
        return self._decoder

    def start_loop(self, path: str, items: int, lengths: Sequence[int] = ()) -> None:
        self.budget.take_items(path, items)
        self.emit(events.LoopStarted(path, items, lengths))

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
        temperature = max(attempt.temperature, _RETRY_TEMPERATURE if attempt.number else 0.0)
        return Sampling(temperature, zlib.crc32(path.encode()), attempt.cap_scale, scored, self.rank, self.salt)

    async def reply_to(self, path: str, turn: list[int], attempt: Attempt) -> list[int]:
        """A prompt whose user turn is complete, continued to where the model's answer starts."""
        decoder = await self.decoder()
        if not self.settings.thinking:
            return turn + decoder.chat.reply
        prompt = turn + decoder.chat.thinking_reply
        if recorded := self.past.get(events.Decoded, f"{path}?"):
            return prompt + decoder.closed(decoder.vocabulary.encode(recorded.output.text))
        self._may_decode(path)
        thought = await decoder.think(prompt, self.settings.thinking, self._sampling(path, attempt))
        self.budget.spend(thought.cost)
        self.emit(events.Decoded(f"{path}?", thought, None, decoder.vocabulary.in_pieces(prompt), prompt))
        return prompt + thought.tokens

    def _may_decode(self, path: str) -> None:
        self.past.need(path, "an output of the model")
        self.budget.check_tokens()

    async def ask(
        self,
        path: str,
        prompt: Sequence[int],
        template: Template,
        attempt: Attempt,
        parse: Callable[[str], T],
        scored: bool = False,
        meant: Mapping[str, str] | None = None,
    ) -> tuple[T, Output]:
        """One output of the model, parsed. Raises Discarded if it is cut off or `parse` raises ValueError.

        `meant` gives texts that stand for others. They are replaced before they are recorded, and never in a record.
        """
        decoder = await self.decoder()
        if recorded := self.past.get(events.Decoded, path):
            output = recorded.output
            return _as_recorded(recorded, parse), replace(
                output, tokens=decoder.vocabulary.respelled(output.tokens, output.text)
            )
        self._may_decode(path)
        output = await decoder.decode(prompt, template, self._sampling(path, attempt, scored))
        self.budget.spend(output.cost)
        output.text = (meant or {}).get(output.text, output.text)
        problem = output.problem
        try:
            if not problem:
                return parse(output.text), output
        except ValueError as error:
            problem = one_line(error)
        finally:
            self.emit(events.Decoded(path, output, problem, decoder.vocabulary.in_pieces(prompt), prompt, template))
        self.budget.discarded += 1
        raise Discarded(problem, output.capped)

    def grant_retry(self, path: str, error: StepError) -> None:
        """Raises `error`, as final, unless the run can afford another try."""
        if not self.budget.take_retry(path):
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
