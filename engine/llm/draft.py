"""One output while it is written under a template."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cache, lru_cache, partial
from os.path import commonprefix
from typing import TYPE_CHECKING

from llguidance import LLMatcher

from treadle.engine.core.outputs import Output
from treadle.engine.llm.backends.protocol import MAX_ALLOWED, Chunk, Request
from treadle.engine.llm.jumps import Options, Plan, Planner
from treadle.engine.llm.repeats import CIRCLING_TOKENS, is_circling
from treadle.engine.llm.sampling import Sampling
from treadle.grammars.cursor import Cursor
from treadle.grammars.lark import to_lark
from treadle.grammars.numerals import as_json
from treadle.grammars.template import Template

if TYPE_CHECKING:
    from treadle.engine.llm.decoder import Decoder

OVERFLOW = "the output did not fit the context"
_BLANKS, _DIGITS = b" \\nrt", b"0123456789"
_ESCAPE_TOKENS = 12


def _probability(token: int, allowed: Sequence[int] | None, logprobs: Mapping[int, float] | None) -> float | None:
    """A token's probability among those that were allowed."""
    if not (allowed and logprobs):
        return None
    scores = [logprobs.get(other, -math.inf) for other in allowed]
    return math.exp(logprobs[token] - max(scores)) / sum(math.exp(score - max(scores)) for score in scores)


@lru_cache(maxsize=256)
def _grammar(cursor: Cursor) -> str:
    return to_lark(cursor.paths)


class Draft:
    """Writes what is forced, and asks the engine for the rest.

    A resumable request takes no grammar, so its tokens are checked here. A legal one is the very token that the mask
    would have given. At the first illegal one, an ordinary request under the grammar takes over.
    """

    def __init__(
        self, decoder: Decoder, prompt: Sequence[int], template: Template, sampling: Sampling, output: Output
    ) -> None:
        self.decoder, self.vocabulary = decoder, decoder.vocabulary
        self.prompt, self.sampling, self.output = prompt, sampling, output
        self.sessions = decoder.sessions_of(sampling.rank)
        self.cursor = Cursor.start(template)
        self._outside = (self.cursor, 0)
        """The cursor and the output's length, where it was last outside any hole."""
        self._parked: list[int] = []
        """The tokens of the last request, with all that it gave, if it was resumable."""
        self._missed = self._stops_misled = self._needs_grammar = False

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.output.tokens)

    async def finish(self) -> None:
        output = self.output
        while not output.problem:
            options = self._jump()
            if self.cursor.done or output.problem:
                break
            if self.length >= self.decoder.profile.context:
                output.problem = OVERFLOW
            else:
                await self._ask(self._plan(options))
        if output.problem or not self.sampling.continues:
            self._release()
        output.text = self._text()
        if self.sampling.scored:
            output.probability = output.probability_of(0, len(output.text)) if output.scores else 1.0

    def _text(self, until: int | None = None) -> str:
        return as_json(self.vocabulary.decode(self.output.tokens[:until]))

    def _options(self) -> Options:
        return [self.vocabulary.fixed(text) for text in self.cursor.spellings]

    def _jump(self) -> Options:
        """Writes the tokens that every continuation starts with, and returns the continuations that remain."""
        while forced := commonprefix(options := self._options()):
            self.cursor = self.cursor.after(b"".join(self.vocabulary.pieces[token] for token in forced))
            self.output.tokens += forced
            self.output.cost.forced_tokens += len(forced)
        if not options:
            self.output.problem = "the model's tokenizer cannot spell a name or a label"
        return options

    def _planner(self) -> Planner:
        profile, load = self.decoder.profile, self.decoder.admission.load
        can_resume = bool(self.sessions and not self.sessions.crowded)
        return Planner(self.vocabulary, profile, self.sampling, load, self.cursor, self.length, can_resume)

    def _plan(self, options: Options) -> Plan:
        resumes = (planner := self._planner()).can_resume and not self._needs_grammar
        resumed = planner.resumed(options, bool(self._parked)) if resumes else None
        return resumed or planner.ordinary(options, may_stop=not self._stops_misled)

    def _request(self, plan: Plan, grammar: str | None = None) -> Request:
        return self.sampling.request(
            self.prompt,
            self.output.tokens,
            max_tokens=min(plan.max_tokens, self.decoder.profile.context - self.length),
            grammar=grammar,
            allowed=plan.allowed,
            stop=plan.stop,
            scored=plan.scored,
            resumable=plan.resumable,
            streamed=plan.streamed,
            scores_later=self.sampling.scored,
        )

    def _release(self) -> None:
        if self.sessions and self._parked:
            self.sessions.release(self.sampling.request(self._parked, [], max_tokens=1))
        self._parked = []

    async def _ask(self, plan: Plan) -> None:
        """Writes a choice, or a stretch that ends outside any hole if it can."""
        output, begun, context = self.output, len(self.output.tokens), self.decoder.profile.context
        self._missed = False
        self._outside = self._outside if self.cursor.inside else (self.cursor, begun)
        grammar = None if plan.allowed else _grammar(self.cursor)
        if grammar and plan.resumable:
            matcher = cache(
                partial(self.vocabulary.matcher, grammar)
            )  # compiled at the first token, as the engine runs on
            firsts = self.vocabulary.firsts(grammar) if plan.masks_first else ()
            first = replace(plan, max_tokens=1, allowed=firsts, stop=()) if 0 < len(firsts) <= MAX_ALLOWED else plan
            await self._read(self._request(first), matcher)
            while self.cursor.inside and not (self._missed or output.problem) and self.length < context:
                await self._read(self._request(plan), matcher)
        else:
            await self._read(self._request(plan, grammar))
        if self._missed:
            self._release()
        if not output.problem:
            self._back_up(plan, begun)

    def _back_up(self, plan: Plan, begun: int) -> None:
        """A grammar can resume only some holes. Another that a request ended in is written again from its start."""
        output, is_full = self.output, self.length >= self.decoder.profile.context
        if self.cursor.inside and not self._can_resume():
            self.cursor = self._outside[0]
            del output.tokens[self._outside[1] :]
        is_stuck = len(output.tokens) <= begun
        self._stops_misled = is_stuck and not plan.resumable
        self._needs_grammar = self._missed or is_stuck or bool(self.cursor.inside)
        if is_full and not self.cursor.decided:
            output.problem = OVERFLOW
        elif self._stops_misled and not plan.stop:
            output.problem = "the engine stopped in mid-output"

    def _can_resume(self) -> bool:
        latest = self.vocabulary.decode(self.output.tokens[-_ESCAPE_TOKENS:])
        is_whole = "\\u" not in latest and not latest.endswith("\ufffd")
        return is_whole and all(inside.can_resume for inside in self.cursor.inside)

    async def _read(self, request: Request, matcher: Callable[[], LLMatcher] | None = None) -> None:
        output, cached = self.output, self.output.cost.cached_tokens
        output.cost.model_requests += 1
        output.cost.prompt_tokens += len(request.prompt)
        self._parked = list(request.prompt) if request.resumable else []
        async with aclosing(self.decoder.generate(request)) as chunks:
            async for chunk in chunks:
                output.cost.cached_tokens = cached + chunk.cached
                output.cost.decoded_tokens += len(chunk.tokens)
                self._parked += chunk.tokens if request.resumable else ()
                for token in chunk.tokens:
                    if output.problem or self._missed or self.cursor.decided:
                        break
                    if matcher and not self._is_legal(token, matcher()):
                        self._missed = True
                    else:
                        self._take(token, request, chunk)
                if output.problem or (not chunk.last and (self._missed or self._time_to_jump())):
                    break

    def _is_legal(self, token: int, matcher: LLMatcher) -> bool:
        """Whether the grammar's mask has the token. Where it forces text, it has only that text's usual token."""
        is_usual = matcher.compute_ff_tokens()[:1] in ([], [token])
        return is_usual and self.vocabulary.is_text(token) and matcher.try_consume_tokens([token]) == 1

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
            circles = caps and not rest and is_circling(output.tokens[-inside.tokens :])
            if circles or inside.tokens >= self.sampling.most_tokens(inside.hole):
                output.problem = f"the {inside.hole.name} reached its cap of {inside.tokens} tokens"
                output.capped = True
            elif inside.tokens < CIRCLING_TOKENS:
                continue
            elif not inside.hole.may_repeat and is_circling(output.tokens[-inside.tokens :]):
                output.problem = f"the {inside.hole.name} went round in circles"
            elif self._is_filler(inside.in_string):
                output.problem = f"the {inside.hole.name} ran on in nothing but blanks or digits"
        if not self.cursor.inside:
            self._outside = (self.cursor, len(output.tokens))
            if self.sampling.scored:
                start, end = len(self._text(-1)), len(self._text())
                output.scores.append((start, end, _probability(token, request.allowed, chunk.logprobs)))

    def _is_filler(self, in_string: bool) -> bool:
        filler, pieces = _BLANKS if in_string else _DIGITS, self.vocabulary.pieces
        latest = self.output.tokens[-CIRCLING_TOKENS:]
        return all(not pieces[token].strip(filler) for token in reversed(latest))

    def _time_to_jump(self) -> bool:
        """Whether to drop a request that has run past the end of its hole."""
        if not self.decoder.profile.drops:
            return False
        if self.cursor.decided:
            return True
        if self.cursor.inside:
            return False
        forced, stale = len(commonprefix(self._options())), (self.length - 1) % self.decoder.profile.block
        # The engine has already begun the next token, which is lost.
        return forced > 1 and self._planner().jump_pays(forced - 1, stale)
