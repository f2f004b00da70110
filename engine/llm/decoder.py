"""Jump-forward decoding: fixed text goes into the prompt, and the engine is asked only for real choices."""

import asyncio
import copy
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix
from statistics import median
from typing import Any

from treadle.engine.core.outputs import Cost, Output
from treadle.engine.llm.admission import Admission
from treadle.engine.llm.backends.protocol import MAX_ALLOWED, MAX_SCORED, Backend, Chunk, Request
from treadle.engine.llm.prose import Prose, Text
from treadle.grammars.cursor import Cursor
from treadle.grammars.lark import to_lark
from treadle.grammars.template import Hole, Template

_TOKEN_COST = 1.5  # a decoded token's own work, beside its share of the pass, in prompt tokens
_REQUEST_COST = 2.0
_MAX_STOPS = 120
_CIRCLING_TOKENS = 40
_PROSE_SLICE = 384
"""Plain text is asked for in requests of this many tokens, so that text which goes round in circles is cut short."""
YES, NO, _MOST_ODDS = "Yes", "No", 30.0
OVERFLOW = "the output did not fit the context"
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
    list_scale: int = 1
    """A list may take this many times its cap, for as long as it does not go round in circles."""
    top_p: float = 1.0

    def most_tokens(self, hole: Hole) -> int:
        return hole.cap * self.cap_scale * max(hole.stretch, self.list_scale if set(hole.opens) & set(b"[{") else 1)

    def request(self, prompt: Sequence[int], written: Sequence[int], **plan: Any) -> Request:
        """A request that goes on from what has been `written` of the output."""
        return Request(
            prompt=[*prompt, *written],
            temperature=self.temperature,
            top_p=self.top_p,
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
        self._calibrating = asyncio.Lock()
        self._leaning: float | None = None

    def jump_pays(self, forced: float, stale: float) -> bool:
        """Whether a new request beats decoding through `forced` tokens, when it must recompute `stale` ones.

        This is the only place where the load decides anything: the fuller the engine, the cheaper a decoded token.
        """
        if not self.profile.streams:
            return True
        decoded = _TOKEN_COST + self.profile.pass_cost / max(self.admission.load, 1)
        return forced * decoded > forced + stale + _REQUEST_COST

    @cached_property
    def thinker(self) -> "Decoder":
        """This decoder, for prompts with thinking on."""
        view = copy.copy(self)
        view.chat = self.chat.thinker
        return view

    @asynccontextmanager
    async def _admitted(self, sampling: Sampling) -> AsyncIterator[Output]:
        """An output to write while it holds a slot, with its times."""
        began, output = time.perf_counter(), Output()
        async with self.admission.slot(sampling.rank):
            output.waited = round(time.perf_counter() - began, 5)
            yield output
        output.seconds = round(time.perf_counter() - began, 5)

    async def decode(self, prompt: Sequence[int], template: Template, sampling: Sampling) -> Output:
        async with self._admitted(sampling) as output:
            await asyncio.sleep(0)  # lets work that arrived together count towards the load
            await _Draft(self, prompt, template, sampling, output).finish()
        return output

    async def think(self, prompt: Sequence[int], budget: int, sampling: Sampling) -> Output:
        """A thought of at most `budget` free tokens, closed so that the answer can follow it."""
        output = await self.prose(prompt, sampling, Prose((self.chat.markers.close,), budget, keeps_cut=True))
        thought = output.tokens[
            : -1 if output.stop and self.vocabulary.decode(output.tokens[-1:]) == output.stop else None
        ]
        return replace(output, tokens=self.closed(self.vocabulary.respelled(thought, output.text)), capped=False)

    async def prose(self, prompt: Sequence[int], sampling: Sampling, prose: Prose) -> Output:
        """Plain text, which goes on until the model ends its turn or `prose` ends it."""
        stops = [stop for stop in (*prose.stop, self.chat.ending) if stop]
        text, is_whole, room = Text(replace(prose, stop=tuple(stops))), False, self.profile.context - len(prompt)
        whole_tokens = [tokens[0] for tokens in map(self.vocabulary.encode_template, stops) if len(tokens) == 1]
        plan = {"stop": whole_tokens[:_MAX_STOPS], "streamed": bool(prose.listener or stops)}
        async with self._admitted(sampling) as output:
            while not (is_whole or output.problem):
                if len(output.tokens) == prose.max_tokens:
                    is_whole = output.capped = True
                elif (most := min(min(room, prose.max_tokens or room) - len(output.tokens), _PROSE_SLICE)) < 1:
                    output.problem = OVERFLOW
                elif _is_circling(output.tokens, _PROSE_SLICE * sampling.cap_scale // 2):
                    output.problem, output.capped = "the text went round in circles", True
                else:
                    request = sampling.request(prompt, output.tokens, max_tokens=most, **plan)
                    is_whole = await self._write(request, text, output)
        if output.problem and prose.keeps_cut:
            output.problem, output.capped = None, True
        output.text, output.stop = text.finish(), text.stop
        return output

    async def _write(self, request: Request, text: Text, output: Output) -> bool:
        """Adds a request's tokens to a plain text, and says whether that has ended."""
        output.cost.model_requests += 1
        output.cost.prompt_tokens += len(request.prompt)
        cached = output.cost.cached_tokens
        async with aclosing(self.backend.generate(request)) as chunks:
            async for chunk in chunks:
                output.cost.cached_tokens = cached + chunk.cached
                output.cost.decoded_tokens += len(chunk.tokens)
                for token in chunk.tokens:
                    if not self.vocabulary.is_prose(token):
                        text.end_at(b"".join(self.vocabulary.pieces[token : token + 1]))
                        return True
                    output.tokens.append(token)
                    text.add(self.vocabulary.pieces[token])
                    if text.stop:
                        return True
        return len(output.tokens) < request.written + request.max_tokens

    async def odds(self, prompt: Sequence[int], presumed: bool, sampling: Sampling) -> tuple[float, Output]:
        """The log odds that the reply starts with Yes rather than No, and an output that holds only their cost."""
        yes, no = (self.vocabulary.fixed(word.encode())[0] for word in (YES, NO))
        plan = {"max_tokens": 1, "allowed": [yes, no] if presumed else [no, yes], "scored": True, "is_check": True}
        async with self._admitted(sampling) as output:
            chunk = await self._whole(replace(sampling, temperature=0.0).request(prompt, [], **plan), output.cost)
        scores = chunk.logprobs or dict.fromkeys(chunk.tokens, 0.0)
        return max(-_MOST_ODDS, min(scores.get(yes, -math.inf) - scores.get(no, -math.inf), _MOST_ODDS)), output

    async def leaning(self, cases: Callable[[], Iterable[tuple[Sequence[int], bool]]]) -> float:
        """The log odds halfway between those that this model gives where the answer is yes and where it is no.

        It is measured once, on prompts with known answers.
        """
        async with self._calibrating:
            if self._leaning is None:
                prompts, truths = zip(*cases(), strict=True)
                found = await asyncio.gather(*(self.odds(prompt, True, Sampling()) for prompt in prompts))
                sides = (
                    [odds for (odds, _), truth in zip(found, truths, strict=True) if truth == side] for side in (0, 1)
                )
                self._leaning = sum(map(median, sides)) / 2
            return self._leaning

    async def _whole(self, request: Request, cost: Cost) -> Chunk:
        """All that the engine gives for a request, as one chunk."""
        chunks = [chunk async for chunk in self.backend.generate(request)]
        whole = replace(chunks[-1], tokens=[token for chunk in chunks for token in chunk.tokens])
        cost.model_requests += 1
        cost.prompt_tokens += len(request.prompt)
        cost.cached_tokens += whole.cached
        cost.decoded_tokens += len(whole.tokens)
        return whole

    def closed(self, thought: list[int]) -> list[int]:
        return [*thought, *self.chat.thought_end]


def _is_circling(tokens: list[int], least: int = _CIRCLING_TOKENS) -> bool:
    """Whether the tokens end in one phrase, repeated four times or more over at `least` so many tokens."""
    spans = ((period, max(4 * period, least)) for period in range(1, len(tokens) // 4 + 1))
    return any(
        span <= len(tokens) and tokens[-1] == tokens[-1 - period] and tokens[period - span :] == tokens[-span:-period]
        for period, span in spans
    )


def _probability(token: int, allowed: Sequence[int] | None, logprobs: Mapping[int, float] | None) -> float | None:
    """A token's probability among those that were allowed."""
    if not (allowed and logprobs):
        return None
    scores = [logprobs.get(other, -math.inf) for other in allowed]
    return math.exp(logprobs[token] - max(scores)) / sum(math.exp(score - max(scores)) for score in scores)


class _Draft:
    """One output while it is written."""

    def __init__(
        self, decoder: Decoder, prompt: Sequence[int], template: Template, sampling: Sampling, output: Output
    ) -> None:
        self.decoder = decoder
        self.vocabulary = decoder.vocabulary
        self.prompt = prompt
        self.sampling = sampling
        self.cursor = Cursor.start(template)
        self.output = output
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
                self.output.problem = OVERFLOW
            else:
                await self._ask(self._plan(options))
        output = self.output
        output.text = self.vocabulary.decode(output.tokens)
        if self.sampling.scored:
            output.probability = output.probability_of(0, len(output.text)) if output.scores else 1.0
        return output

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
                scored = self.sampling.scored and len(allowed) <= MAX_SCORED
                return {"max_tokens": 1, "allowed": allowed, "scored": scored}
        holes = self.cursor.holes
        if not profile.streams:
            room = min(room, max((self.sampling.most_tokens(hole) for hole, _ in holes), default=16) + 2)
        stop: set[int] = set()
        if holes and not self.stops_misled and (self.sampling.scored or self._worth_stopping(holes)):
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
            output.problem = OVERFLOW if full else "the engine stopped in mid-output"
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
            is_circling = caps and not rest and _is_circling(output.tokens[-inside.tokens :])
            if is_circling or inside.tokens >= self.sampling.most_tokens(inside.hole):
                output.problem = f"the {inside.hole.name} reached its cap of {inside.tokens} tokens"
                output.capped = True
            elif not inside.hole.may_repeat and _is_circling(output.tokens[-inside.tokens :]):
                output.problem = f"the {inside.hole.name} went round in circles"
            elif inside.tokens >= _CIRCLING_TOKENS and self._is_filler(inside.in_string):
                output.problem = f"the {inside.hole.name} ran on in nothing but blanks or digits"
        if self.sampling.scored and not self.cursor.inside:
            start, end = (len(self.vocabulary.decode(output.tokens[:until])) for until in (-1, None))
            output.scores.append((start, end, _probability(token, request.allowed, chunk.logprobs)))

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
