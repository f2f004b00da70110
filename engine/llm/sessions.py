"""Keeps requests in the engine between the stretches of an output, and between the steps of a frame.

A parked request holds a slot and cache that the engine cannot take back, and enough of them would stall it for good.
So all requests are counted here, and parked ones are closed, the oldest first, before any other work has to wait.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from treadle.engine.llm.backends.protocol import Capacity, Chunk, Request, Resumable, Session

PARKED_SECONDS = 30.0
_AHEAD = 64
"""A request is counted with this many tokens more than it has."""
_SPAN = 128
"""Prompts are compared in spans of about this many tokens, to count what they share only once."""


@dataclass(eq=False, slots=True)
class _Held:
    """A request that the engine holds."""

    owner: tuple[int, str]
    spans: list[int]
    """A hash of the prompt up to the end of each span that other requests can share."""
    blocks: int = 0
    """The cache blocks that it needs beside those."""
    session: Session | None = None
    computed: list[int] = field(default_factory=list)
    expiry: asyncio.TimerHandle | None = None

    def starts(self, tokens: Sequence[int]) -> bool:
        size = len(self.computed)
        return len(tokens) > size and tokens[size - 1] == self.computed[-1] and tokens[:size] == self.computed


class Sessions:
    """Sends requests to one cache of an engine, each as the continuation of a parked one where it can."""

    def __init__(self, backend: Resumable, capacity: Capacity) -> None:
        self._backend, self._capacity = backend, capacity
        self._span_blocks = max(_SPAN // capacity.block, 1)
        self._parked: dict[_Held, None] = {}
        self._spans: Counter[int] = Counter()
        self._requests = self._blocks = 0

    @property
    def crowded(self) -> bool:
        """Whether the requests need more than the engine has. None is parked then."""
        blocks = self._blocks + len(self._spans) * self._span_blocks
        return self._requests > self._capacity.requests or blocks > self._capacity.blocks

    def _find(self, request: Request) -> _Held | None:
        """The parked request that this one continues."""
        owner = (request.affinity, request.salt)
        return next(
            (held for held in reversed(self._parked) if held.owner == owner and held.starts(request.prompt)), None
        )

    def release(self, request: Request) -> None:
        """Closes the parked request that this one would have continued."""
        if held := self._find(request):
            self._drop(held)

    def clear(self) -> None:
        for held in list(self._parked):
            self._drop(held)

    async def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        held, tokens = self._hold(request), list(request.prompt)
        chunks = held.session.generate(request, len(held.computed)) if held.session else self._backend.generate(request)
        is_whole = False
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    tokens += chunk.tokens
                    self._count(held, len(tokens))
                    is_whole = chunk.last
                    yield chunk
        finally:
            if is_whole and held.session and not self.crowded:
                held.computed = tokens[:-1]  # the engine forgets the last token, for which it has computed nothing
                held.expiry = asyncio.get_running_loop().call_later(PARKED_SECONDS, self._drop, held)
                self._parked[held] = None
            else:
                self._drop(held)

    def _hold(self, request: Request) -> _Held:
        """Counts a request in. It gets a session if it can be resumed and there is room."""
        if held := self._find(request):
            self._unpark(held)
            self._count(held, len(request.prompt))
            if request.resumable and held.session and held.session.takes(request) and not self.crowded:
                return held
            self._drop(held)
        held = _Held((request.affinity, request.salt), self._spans_of(request))
        self._spans.update(held.spans)
        self._requests += 1
        self._count(held, len(request.prompt))
        held.session = self._backend.session() if request.resumable and not self.crowded else None
        return held

    def _spans_of(self, request: Request) -> list[int]:
        size, last, spans = self._span_blocks * self._capacity.block, hash(request.salt), []
        for end in range(size, len(request.prompt) if self._capacity.shares else 0, size):
            spans.append(last := hash((last, *request.prompt[end - size : end])))
        return spans

    def _count(self, held: _Held, length: int) -> None:
        """Notes a request's length, and makes room for it."""
        capacity = self._capacity
        blocks = (length + _AHEAD) // capacity.block + 1 + capacity.state - len(held.spans) * self._span_blocks
        self._blocks, held.blocks = self._blocks + blocks - held.blocks, blocks
        while self._parked and self.crowded:
            self._drop(next(iter(self._parked)))

    def _unpark(self, held: _Held) -> None:
        self._parked.pop(held, None)
        if held.expiry:
            held.expiry.cancel()

    def _drop(self, held: _Held) -> None:
        self._unpark(held)
        self._requests, self._blocks = self._requests - 1, self._blocks - held.blocks
        for span in held.spans:
            self._spans[span] -= 1
            if not self._spans[span]:
                del self._spans[span]
        if held.session:
            held.session.close()
