"""Jump-forward decoding: fixed text goes into the prompt, and the engine is asked only for real choices."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import takewhile
from os.path import commonprefix
from typing import Any

from treadle.engine.core.outputs import Cost, Output
from treadle.engine.llm.admission import Admission
from treadle.engine.llm.backends.protocol import MAX_ALLOWED, MAX_SCORED, Backend, Chunk, Request
from treadle.engine.llm.chat import THINK_CLOSE
from treadle.grammars.cursor import Cursor
from treadle.grammars.lark import to_lark
from treadle.grammars.template import Template

_TOKEN_COST = 1.5  # a decoded token's own work, beside its share of the pass, in prompt tokens
_REQUEST_COST = 2.0
_MAX_STOPS = 120
_CIRCLING_TOKENS = 40
_PROSE_SLICE = 384
"""Plain text is asked for in requests of this many tokens, so that text which goes round in circles is cut short."""
_BLANKS, _DIGITS = b" \\nrt", b"0123456789"


@dataclass(frozen=True, slots=True)
class Sampling:
    """How one output is sampled, queued and cached."""

    temperature: float = 0.0
    seed: int = 0
    cap_scale: int = 1
    scored: bool = False
    """Report the probability of the choices that were made."""
    rank: int = 0
    """The run's place in the order of arrival."""
    salt: str = ""

    def request(self, prompt: Sequence[int], written: Sequence[int], **plan: Any) -> Request:
        """A request that goes on from what has been `written` of the output."""
        return Request(
            prompt=[*prompt, *written],
            temperature=self.temperature,
            seed=self.seed + len(written),
            written=len(written),
            affinity=self.rank,
            salt=self.salt,
            **plan,
        )


class Decoder:
    """Gets an output that fits a template from a back end, decoding only what the template leaves open."""

    def __init__(self, backend: Backend, concurrency: int) -> None:
        self.backend = backend
        self.chat = backend.chat
        self.vocabulary = backend.chat.vocabulary
        self.profile = backend.profile
        self.admission = Admission(min(concurrency, self.profile.slots or concurrency))

    def jump_pays(self, forced: float, stale: float) -> bool:
        """Whether a new request beats decoding through `forced` tokens, when it must recompute `stale` ones.

        This is the only place where the load decides anything: the fuller the engine, the cheaper a decoded token.
        """
        if not self.profile.streams:
            return True
        decoded = _TOKEN_COST + self.profile.pass_cost / max(self.admission.load, 1)
        return forced * decoded > forced + stale + _REQUEST_COST

    async def decode(self, prompt: Sequence[int], template: Template, sampling: Sampling) -> Output:
        began = time.perf_counter()
        async with self.admission.slot(sampling.rank):
            await asyncio.sleep(0)  # lets work that arrived together count towards the load
            output = await _Draft(self, prompt, template, sampling).finish()
        output.seconds = round(time.perf_counter() - began, 5)
        return output

    async def think(self, prompt: Sequence[int], budget: int, sampling: Sampling) -> Output:
        """A thought of at most `budget` free tokens, closed so that the answer can follow it."""
        close = self.vocabulary.encode_template(THINK_CLOSE)
        output = Output()
        async with self.admission.slot(sampling.rank):
            tokens = await self._freely(sampling.request(prompt, [], max_tokens=budget, stop=close), output.cost)
        thought = [token for token in tokens if token not in (*close, self.vocabulary.guidance.eos_token)]
        return replace(output, tokens=self.closed(thought), text=self.vocabulary.decode(thought))

    async def prose(self, prompt: Sequence[int], sampling: Sampling) -> Output:
        """Plain text, which goes on until the model ends its turn."""
        began, output, is_whole = time.perf_counter(), Output(), False
        async with self.admission.slot(sampling.rank):
            while not (is_whole or output.problem):
                if (most := min(self.profile.context - len(prompt) - len(output.tokens), _PROSE_SLICE)) < 1:
                    output.problem = "the output did not fit the context"
                elif _is_circling(output.tokens, _PROSE_SLICE * sampling.cap_scale // 2):
                    output.problem, output.capped = "the text went round in circles", True
                else:
                    tokens = await self._freely(sampling.request(prompt, output.tokens, max_tokens=most), output.cost)
                    output.tokens += (text := list(takewhile(self.vocabulary.is_text, tokens)))
                    is_whole = len(text) < most
        output.text, output.seconds = self.vocabulary.decode(output.tokens), round(time.perf_counter() - began, 5)
        return output

    async def _freely(self, request: Request, cost: Cost) -> list[int]:
        chunks = [chunk async for chunk in self.backend.generate(request)]
        tokens = [token for chunk in chunks for token in chunk.tokens]
        cost.model_requests += 1
        cost.prompt_tokens += len(request.prompt)
        cost.cached_tokens += chunks[-1].cached
        cost.decoded_tokens += len(tokens)
        return tokens

    def closed(self, thought: list[int]) -> list[int]:
        return [*thought, *self.vocabulary.encode_template(THINK_CLOSE), *self.vocabulary.encode("\n\n")]


def _is_circling(tokens: list[int], least: int = _CIRCLING_TOKENS) -> bool:
    """Whether the tokens end in one phrase, repeated four times or more over at `least` so many tokens."""
    spans = ((period, max(4 * period, least)) for period in range(1, len(tokens) // 4 + 1))
    return any(
        span <= len(tokens) and tokens[-1] == tokens[-1 - period] and tokens[period - span :] == tokens[-span:-period]
        for period, span in spans
    )


class _Draft:
    """One output while it is written."""

    def __init__(self, decoder: Decoder, prompt: Sequence[int], template: Template, sampling: Sampling) -> None:
        self.decoder = decoder
        self.vocabulary = decoder.vocabulary
        self.prompt = prompt
        self.sampling = sampling
        self.cursor = Cursor.start(template)
        self.output = Output(probability=1.0 if sampling.scored else None)
        self.stops_misled = False

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.output.tokens)

    async def finish(self) -> Output:
        while not self.output.problem:
            options = self._jump()
            if self.cursor.done:
                break
            if self.length >= self.decoder.profile.context:
                self.output.problem = "the output did not fit the context"
            else:
                await self._ask(self._plan(options))
        self.output.text = self.vocabulary.decode(self.output.tokens)
        return self.output

    def _options(self) -> list[tuple[int, ...]]:
        return [self.vocabulary.fixed(text) for text in self.cursor.spellings]

    def _jump(self) -> list[tuple[int, ...]]:
        """Writes the tokens that every continuation starts with, and returns the continuations that remain."""
        while forced := commonprefix(options := self._options()):
            self.cursor = self.cursor.after(b"".join(self.vocabulary.pieces[token] for token in forced))
            self.output.tokens += forced
            self.output.cost.forced_tokens += len(forced)
        if not options:
            self.output.problem = "the model's tokenizer cannot spell a name or a label"
        return options

    def _plan(self, options: list[tuple[int, ...]]) -> dict[str, Any]:
        """How far the next request goes: to the end of a choice or a hole where jumping pays, and otherwise onward."""
        decoder, profile = self.decoder, self.decoder.profile
        room = profile.context - self.length
        if all(options):
            allowed = sorted({option[0] for option in options})
            forced = sum(map(len, options)) / len(options) - 1
            mid_character = any(0x80 <= text[0] < 0xC0 for text in self.cursor.spellings)
            is_last = all(len(path) == 1 for path in self.cursor.paths)
            # Going on would waste a token on the way out, hence the 1.
            alone = mid_character or is_last or self.sampling.scored
            if len(allowed) <= MAX_ALLOWED and (alone or decoder.jump_pays(forced + 1, self.length % profile.block)):
                if len(allowed) > MAX_SCORED:
                    self.output.probability = None
                return {"max_tokens": 1, "allowed": allowed, "scored": self.output.probability is not None}
        self.output.probability = None
        holes = self.cursor.holes
        if not profile.streams:
            room = min(
                room, max((hole.cap * hole.stretch * self.sampling.cap_scale for hole, _ in holes), default=16) + 2
            )
        stop: set[int] = set()
        if holes and not self.stops_misled and self._worth_stopping(holes):
            for hole, followers in holes:
                for text in followers if hole.closer is not None else ():
                    stop.update(self.vocabulary.closers(hole.closer, text[:6]))
            stop.update(option[0] for option in options if option and self.vocabulary.pieces[option[0]] == b' {"')
        return {"max_tokens": room, "grammar": to_lark(self.cursor.paths), "stop": sorted(stop)[:_MAX_STOPS]}

    def _worth_stopping(self, holes: list[tuple[Any, list[bytes]]]) -> bool:
        if all(len(path) <= 2 and all(isinstance(p, bytes) for p in path[1:]) for path in self.cursor.paths):
            return True
        following = min(len(self.vocabulary.fixed(text)) for _, followers in holes for text in followers)
        return self.decoder.jump_pays(following, self.decoder.profile.block / 2)

    async def _ask(self, plan: dict[str, Any]) -> None:
        output = self.output
        begun, request = len(output.tokens), self.sampling.request(self.prompt, output.tokens, **plan)
        output.cost.model_requests += 1
        output.cost.prompt_tokens += len(request.prompt)
        outside, first = (self.cursor, begun), True
        async with aclosing(self.decoder.backend.generate(request)) as chunks:
            async for chunk in chunks:
                output.cost.cached_tokens += chunk.cached if first else 0
                output.cost.decoded_tokens += len(chunk.tokens)
                first = False
                for token in chunk.tokens:
                    if not (output.problem or self.cursor.decided):
                        self._take(token, request, chunk)
                        outside = outside if self.cursor.inside else (self.cursor, len(output.tokens))
                if output.problem or (not chunk.last and self._time_to_jump()):
                    break
        if output.problem:
            return
        # A grammar cannot resume inside a hole, so one that the request ended in is written again from its start.
        stuck = outside[1] == begun
        if stuck and not request.stop:
            full = self.length >= self.decoder.profile.context
            output.problem = "the output did not fit the context" if full else "the engine stopped in mid-output"
            return
        self.stops_misled = stuck
        self.cursor = outside[0]
        del output.tokens[outside[1] :]

    def _take(self, token: int, request: Request, chunk: Chunk) -> None:
        output = self.output
        if not self.vocabulary.is_text(token):
            output.problem = "the engine wrote a control token in mid-output"
            return
        output.tokens.append(token)
        self.cursor = self.cursor.after(self.vocabulary.pieces[token])
        if not self.cursor.paths:
            output.problem = "the engine wrote what the grammar does not allow"
        for inside in self.cursor.inside:
            caps, rest = divmod(inside.tokens, inside.hole.cap * self.sampling.cap_scale)
            if caps >= inside.hole.stretch or (caps and not rest and _is_circling(output.tokens[-inside.tokens :])):
                output.problem = f"the {inside.hole.name} reached its cap of {inside.tokens} tokens"
                output.capped = True
            elif not inside.hole.may_repeat and _is_circling(output.tokens[-inside.tokens :]):
                output.problem = f"the {inside.hole.name} went round in circles"
            elif inside.tokens >= _CIRCLING_TOKENS and self._is_filler(inside.in_string):
                output.problem = f"the {inside.hole.name} ran on in nothing but blanks or digits"
        if output.probability is not None and request.allowed and chunk.logprobs:
            scores = [chunk.logprobs.get(other, -math.inf) for other in request.allowed]
            total = sum(math.exp(score - max(scores)) for score in scores)
            output.probability *= math.exp(chunk.logprobs[token] - max(scores)) / total

    def _is_filler(self, in_string: bool) -> bool:
        filler, pieces = _BLANKS if in_string else _DIGITS, self.vocabulary.pieces
        latest = self.output.tokens[-_CIRCLING_TOKENS:]
        return all(not pieces[token].strip(filler) for token in reversed(latest))

    def _time_to_jump(self) -> bool:
        if self.cursor.decided:
            return True
        if self.cursor.inside:
            return False
        forced = len(commonprefix(self._options()))
        # The engine has already begun the next token, which is lost.
        return forced > 1 and self.decoder.jump_pays(forced - 1, (self.length - 1) % self.decoder.profile.block)
