"""Replays the steps of real runs on one engine: through the decoder, and as one stock request each.

The stock request has the same prompt, prefix cache and grammar, so it writes the same text and nothing more.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

from treadle.engine.core import events, paths
from treadle.engine.core.requests import RunRequest
from treadle.engine.llm.backends.protocol import Backend, Chunk, Request
from treadle.engine.llm.decoder import Decoder, Sampling
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.runner import run_request
from treadle.engine.runtime.spec import Caller
from treadle.engine.tools.grants import Grants
from treadle.grammars.errors import BackendError
from treadle.grammars.lark import to_lark
from treadle.grammars.template import Template

_STOCK_SPARE = 32
"""A stock request may write this many tokens more than the recorded step has."""


@dataclass(frozen=True)
class Step:
    """An output that a real run asked for, with what the model then wrote."""

    prompt: list[int]
    template: Template
    tokens: list[int]
    continues: bool = True


@dataclass
class Work:
    """What a replayed step took."""

    text: str = ""
    seconds: float = 0.0
    passes: int = 0
    computed: int = 0
    twice: int = 0
    """The computed tokens that an earlier request of the same run had computed too."""


@dataclass
class Replay:
    """The time that all runs took, and each of their steps."""

    seconds: float
    steps: list[Work] = field(default_factory=list)

    def mean(self, name: str) -> float:
        return float(sum(getattr(work, name) for work in self.steps) / len(self.steps))


class Metered(Decoder):
    """A decoder that notes each run's requests and what they gave, and the time that it waits for the engine."""

    def __init__(self, backend: Backend, concurrency: int) -> None:
        super().__init__(backend, concurrency)
        self.sent: dict[int, list[tuple[Request, list[Chunk]]]] = {}
        self.engine_seconds = 0.0

    async def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        given, began = list[Chunk](), time.perf_counter()
        self.sent.setdefault(request.affinity, []).append((request, given))
        async with aclosing(super().generate(request)) as chunks:
            async for chunk in chunks:
                self.engine_seconds += time.perf_counter() - began
                given.append(chunk)
                yield chunk
                began = time.perf_counter()

    def forget(self) -> None:
        self.sent.clear()
        for sessions in self.sessions:
            sessions.clear()


async def record(
    resources: Resources,
    request: RunRequest,
    tools: Sequence[Any],
    listener: Callable[[events.Event], None] | None = None,
) -> list[Step]:
    """Runs a task for real, and gives the steps of its top frame."""
    steps = []

    def note(event: events.Event) -> None:
        if isinstance(event, events.Decoded) and event.path.removesuffix(paths.WRITING).isdigit():
            if event.path.endswith(paths.WRITING) and event.template and not event.discarded:
                steps.append(Step([*event.prompt], event.template, event.output.tokens))
        if listener:
            listener(event)

    result = await run_request(resources, request, Caller(note, tools=Grants(tools), stored=False))
    if isinstance(result._problem, BackendError):
        raise result._problem
    return steps


async def replay(decoder: Metered, runs: Sequence[Sequence[Step]], load: int, is_stock: bool) -> Replay:
    """Replays `load` runs at a time, on a cache of its own that holds only what the runs share."""
    salt, turns, firsts = uuid.uuid4().hex, asyncio.Semaphore(load), [run[0].prompt for run in runs]
    for rank, first in enumerate(firsts):
        others = (commonprefix([first, other]) for other in firsts if other is not first)
        if shared := max(others, key=len, default=[]):
            await _drain(decoder, Request(list(shared), 1, affinity=rank, salt=salt))
    decoder.forget()

    async def follow(rank: int, run: Sequence[Step]) -> list[Work]:
        async with turns:
            return [
                await _one(decoder, step, Sampling(rank=rank, salt=salt, continues=step.continues), is_stock)
                for step in run
            ]

    began = time.perf_counter()
    done = await asyncio.gather(*(follow(rank, run) for rank, run in enumerate(runs)))
    seconds = time.perf_counter() - began
    decoder.forget()
    return Replay(seconds, [work for run in done for work in run])


async def _drain(decoder: Decoder, request: Request) -> list[int]:
    return [token async for chunk in decoder.generate(request) for token in chunk.tokens]


async def _one(decoder: Metered, step: Step, sampling: Sampling, is_stock: bool) -> Work:
    sent = decoder.sent.setdefault(sampling.rank, [])
    before, began = len(sent), time.perf_counter()
    if is_stock:
        most = min(len(step.tokens) + _STOCK_SPARE, decoder.profile.context - len(step.prompt))
        request = sampling.request(step.prompt, [], max_tokens=most, grammar=to_lark([step.template]))
        text = decoder.vocabulary.decode([*filter(decoder.vocabulary.is_text, await _drain(decoder, request))])
    else:
        text = (await decoder.decode(step.prompt, step.template, sampling)).text
    work, known = Work(text, time.perf_counter() - began), list[list[int]]()
    for number, (request, chunks) in enumerate(sent):
        tokens = [token for chunk in chunks for token in chunk.tokens]
        if number >= before:
            passes = len(tokens) + (not chunks[-1].last)  # a request that is dropped has begun another pass
            work.passes += passes
            work.computed += len(request.prompt) - chunks[-1].cached + passes - 1
            seen = max((len(commonprefix([request.prompt, old])) for old in known), default=0)
            work.twice += max(seen - chunks[-1].cached, 0)
        known.append([*request.prompt, *tokens[:-1]])
    return work
