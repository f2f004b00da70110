"""Jump-forward decoding: fixed text goes into the prompt, and the engine is asked only for real choices."""

import asyncio
import copy
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import cached_property
from statistics import median

from treadle.engine.core.outputs import Cost, Output
from treadle.engine.llm.admission import Admission
from treadle.engine.llm.backends.protocol import MAX_STOPS, Backend, Chunk, Request, Resumable
from treadle.engine.llm.draft import OVERFLOW as OVERFLOW
from treadle.engine.llm.draft import Draft
from treadle.engine.llm.prose import Prose, Text
from treadle.engine.llm.repeats import is_circling
from treadle.engine.llm.sampling import Sampling as Sampling
from treadle.engine.llm.sessions import Sessions
from treadle.grammars.template import Template

_PROSE_SLICE = 384
"""Plain text is asked for in requests of this many tokens, so that text which goes round in circles is cut short."""
YES, NO, _MOST_ODDS = "Yes", "No", 30.0


class Decoder:
    """Gets an output that fits a template from a back end, decoding only what the template leaves open."""

    def __init__(self, backend: Backend, concurrency: int) -> None:
        self.backend = backend
        self.chat = backend.chat
        self.vocabulary = backend.chat.vocabulary
        self.profile = backend.profile
        self.admission = Admission(min(concurrency, self.profile.slots or concurrency))
        self.sessions: list[Sessions] = []
        if isinstance(backend, Resumable) and backend.capacity:
            self.sessions = [Sessions(backend, backend.capacity) for _ in range(backend.capacity.caches)]
        self._calibrating = asyncio.Lock()
        self._leaning: float | None = None

    def sessions_of(self, rank: int) -> Sessions | None:
        """The sessions in the cache that a run uses, if the engine can resume requests."""
        return self.sessions[rank % len(self.sessions)] if self.sessions else None

    def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        return (self.sessions_of(request.affinity) or self.backend).generate(request)

    @cached_property
    def thinker(self) -> Decoder:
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
            await Draft(self, prompt, template, sampling, output).finish()
        return output

    async def think(self, prompt: Sequence[int], budget: int, sampling: Sampling) -> Output:
        """A thought of at most `budget` free tokens, closed so that the answer can follow it."""
        prose = Prose((self.chat.markers.close,), budget, keeps_cut=True)
        output = await self.prose(prompt, replace(sampling, continues=True), prose)
        thought = self.vocabulary.respelled(output.tokens, output.text)
        return replace(output, tokens=self.closed(thought), capped=False)

    async def prose(self, prompt: Sequence[int], sampling: Sampling, prose: Prose) -> Output:
        """Plain text, which goes on until the model ends its turn or `prose` ends it."""
        stops = [stop for stop in (*prose.stop, self.chat.ending) if stop]
        text, is_whole, room = Text(replace(prose, stop=tuple(stops))), False, self.profile.context - len(prompt)
        whole_tokens = [tokens[0] for tokens in map(self.vocabulary.encode_template, stops) if len(tokens) == 1]
        plan = {"stop": whole_tokens[:MAX_STOPS], "streamed": bool(prose.listener or stops)}
        async with self._admitted(sampling) as output:
            while not (is_whole or output.problem):
                if len(output.tokens) == prose.max_tokens:
                    is_whole = output.capped = True
                elif (most := min(min(room, prose.max_tokens or room) - len(output.tokens), _PROSE_SLICE)) < 1:
                    output.problem = OVERFLOW
                elif is_circling(output.tokens, _PROSE_SLICE * sampling.cap_scale // 2):
                    output.problem, output.capped = "the text went round in circles", True
                else:
                    request = sampling.request(
                        prompt, output.tokens, max_tokens=most, resumable=sampling.continues, **plan
                    )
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
        async with aclosing(self.generate(request)) as chunks:
            async for chunk in chunks:
                output.cost.cached_tokens = cached + chunk.cached
                output.cost.decoded_tokens += len(chunk.tokens)
                for token in chunk.tokens:
                    if not self.vocabulary.is_prose(token):
                        text.end_at(b"".join(self.vocabulary.pieces[token : token + 1]))
                        return True
                    text.add(self.vocabulary.pieces[token])
                    if text.stop:
                        return True
                    output.tokens.append(token)
        return len(output.tokens) < request.written + request.max_tokens

    async def odds(self, prompt: Sequence[int], presumed: bool, sampling: Sampling) -> tuple[float, Output]:
        """The log odds that the reply starts with Yes rather than No, and an output that holds only their cost."""
        yes, no = (self.vocabulary.fixed(word.encode())[0] for word in (YES, NO))
        plan = {"max_tokens": 1, "allowed": [yes, no] if presumed else [no, yes], "scored": True, "is_check": True}
        async with self._admitted(sampling) as output:
            request = replace(sampling, temperature=0.0).request(prompt, [], **plan)
            [chunk] = [chunk async for chunk in self.generate(request)]
            output.cost = Cost(1, len(prompt), chunk.cached, len(chunk.tokens))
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

    def closed(self, thought: list[int]) -> list[int]:
        return [*thought, *self.chat.thought_end]
