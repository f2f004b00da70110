"""Asking the model: the start of its reply, retries, the record of each output, and its cost."""

import asyncio
import math
import zlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from treadle.engine.core import events, paths
from treadle.engine.core.outputs import Output, Randomness
from treadle.engine.interpreter.budget import Budget
from treadle.engine.interpreter.output_cache import OutputCache
from treadle.engine.interpreter.retries import Attempt, Discarded, Retries
from treadle.engine.journal.log import RunLog
from treadle.engine.journal.replay_cache import ValueDifference
from treadle.engine.llm.decoder import NO, YES, Decoder, Sampling
from treadle.engine.llm.prose import Prose
from treadle.grammars.errors import one_line
from treadle.grammars.template import Template

type Prompt = Callable[[str, Attempt], Awaitable[tuple[Sequence[int], Template]]]
"""Gives the prompt and the template for the attempt at a path. An empty template stands for plain text."""
type Cases = Callable[[], Iterable[tuple[Sequence[int], bool]]]
"""Gives prompts that ask one kind of yes-or-no question, each with its true answer."""
_RETRY_TEMPERATURE = 0.7
_BEYOND_DOUBT = 25.0
"""Log odds that no leaning accounts for."""


@dataclass(frozen=True)
class Form[T]:
    """How an output becomes a value."""

    parse: Callable[[str], T]
    """Turns the output's text into its value. Raises ValueError for a text that cannot be used."""
    scored: bool = False
    """The probabilities of the output's choices are wanted."""
    recorded: Callable[[str], T] | None = None
    """Takes the place of `parse` for an output that was used, if the record holds what it was parsed to."""
    ending: str = ""
    """What ends plain text, beside the end of the model's turn."""
    prose: Prose = field(default_factory=Prose)
    """Further ends of plain text, and its listener. That hears every attempt, and nothing of a recorded output."""
    randomness: Randomness | None = None
    """Takes the place of the run's own."""
    list_scale: int = 1
    """How many times its usual cap a list may take."""
    presumed: str | None = None
    """Where the output only tests an earlier one, the text that would agree with that."""


@dataclass
class ModelClient:
    """One run's access to the model."""

    start: Callable[[], Awaitable[Decoder]]
    """Gives the decoder, once the engine is up."""
    log: RunLog
    budget: Budget
    retries: Retries
    thinking: int
    """The tokens that the model may think for before a reply."""
    rank: int
    """The run's place in the queue for the engine."""
    salt: str
    randomness: Randomness = field(default_factory=Randomness)
    outputs: OutputCache = field(default_factory=OutputCache)

    def __post_init__(self) -> None:
        self._starting = asyncio.Lock()
        self._decoder: Decoder | None = None

    async def decoder(self) -> Decoder:
        if not self._decoder:
            async with self._starting:
                if not self._decoder:
                    started = await self.start()
                    self._decoder = started.thinker if self.thinking else started
        return self._decoder

    async def ask[T](self, path: str, attempt: Attempt, prompt: Prompt, form: Form[T]) -> tuple[T, Output]:
        """Asks the model until an output is usable, a few times at most, and gives its value and the output.

        Raises Discarded if no attempt gives one.
        """
        return await self.retries.attempt(
            path, attempt, lambda path, attempt: self.ask_once(path, attempt, prompt, form)
        )

    async def ask_once[T](self, path: str, attempt: Attempt, prompt: Prompt, form: Form[T]) -> tuple[T, Output]:
        """Asks the model once, for a value and its output. Raises Discarded if that is cut off or cannot be parsed."""
        decoder, (tokens, template) = await self.decoder(), await prompt(path, attempt)
        parsed: list[T] = []
        is_step = paths.first_attempt(path).endswith(paths.WRITING)

        async def decode() -> events.Decoded:
            self.budget.check_tokens()
            sampling = replace(self._sampling(path, attempt, form.randomness), presumed=form.presumed)
            if template:
                sampling = replace(sampling, scored=form.scored, list_scale=form.list_scale, continues=is_step)
                work = partial(decoder.decode, tokens, template, sampling)
            else:
                prose = replace(form.prose, stop=(*form.prose.stop, form.ending))
                work = partial(decoder.prose, tokens, sampling, prose)
            problem = (output := await self.outputs.get(tokens, template or prose, sampling, work)).problem
            try:
                parsed.extend(() if problem else [form.parse(output.text)])
            except ValueError as error:
                problem = one_line(error)
            return self._paid(
                events.Decoded(path, output, problem, decoder.vocabulary.in_pieces(tokens), tokens, template)
            )

        decoded = await self.log.memoize(events.Decoded, path, decode)
        output = decoded.output
        if not decoded.prompt:  # it comes from the record, which holds a prompt only as text
            parsed = _parsed_again(decoded, form)
            output = replace(output, tokens=decoder.vocabulary.respelled(output.tokens, output.text))
        if decoded.discarded:
            raise Discarded(decoded.discarded, output.capped)
        return parsed[0], output

    async def check(self, path: str, turn: list[int], presumed: bool, cases: Cases | None = None) -> float:
        """The probability of yes, for the question that a user's turn ends with.

        `presumed` is the answer that changes nothing. With `cases`, the model's leaning to one answer is taken out.
        """
        decoder = await self.decoder()
        prompt, sampling = decoder.chat.ended(turn) + decoder.chat.reply, self._sampling(path, Attempt())

        async def scored() -> Output:
            odds, output = await decoder.odds(prompt, presumed, sampling)
            odds -= await decoder.leaning(cases) if cases and abs(odds) < _BEYOND_DOUBT else 0
            output.text, output.probability = YES if odds > 0 else NO, 1 / (1 + math.exp(-odds))
            return output

        async def decode() -> events.Decoded:
            self.budget.check_tokens()
            output = await self.outputs.get(prompt, (presumed, bool(cases)), sampling, scored)
            return self._paid(events.Decoded(path, output, None, decoder.vocabulary.in_pieces(prompt), prompt))

        return (await self.log.memoize(events.Decoded, path, decode)).output.probability or 0.0

    async def reply_to(self, path: str, attempt: Attempt, turn: list[int]) -> list[int]:
        """A prompt whose user turn is complete, continued through any thinking to where the answer starts."""
        decoder = await self.decoder()
        turn = decoder.chat.ended(turn)
        if not self.thinking:
            return turn + decoder.chat.reply
        prompt = turn + decoder.chat.thinking_reply

        async def think() -> events.Decoded:
            self.budget.check_tokens()
            work = partial(decoder.think, prompt, self.thinking, sampling := self._sampling(path, attempt))
            thought = await self.outputs.get(prompt, self.thinking, sampling, work)
            return self._paid(events.Decoded(f"{path}?", thought, None, decoder.vocabulary.in_pieces(prompt), prompt))

        decoded = await self.log.memoize(events.Decoded, f"{path}?", think)
        is_new, thought = bool(decoded.prompt), decoded.output
        return prompt + (thought.tokens if is_new else decoder.closed(decoder.vocabulary.encode(thought.text)))

    def _paid(self, decoded: events.Decoded) -> events.Decoded:
        self.budget.meter.add(decoded)
        return decoded

    def _sampling(self, path: str, attempt: Attempt, randomness: Randomness | None = None) -> Sampling:
        drawn = randomness or self.randomness
        temperature = max(drawn.temperature, attempt.temperature, _RETRY_TEMPERATURE if attempt.number else 0.0)
        seed = zlib.crc32(path.encode(), drawn.seed % 2**32)
        return Sampling(temperature, seed, attempt.cap_scale, rank=self.rank, salt=self.salt, top_p=drawn.top_p)


def _parsed_again[T](decoded: events.Decoded, form: Form[T]) -> list[T]:
    """A recorded output's value. Even one that was discarded is parsed, since a parser may count its refusals."""
    if form.recorded and not decoded.discarded:
        return [form.recorded(decoded.output.text)]
    try:
        return [] if decoded.output.problem else [form.parse(decoded.output.text)]
    except ValueError as error:
        if decoded.discarded:
            return []
        raise ValueDifference(decoded.path, "the model's output", "valid", one_line(error)) from None
