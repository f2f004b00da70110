"""A resumable request to vLLM, through its streaming input."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from treadle.engine.llm.backends.protocol import Chunk, Request

if TYPE_CHECKING:
    from treadle.engine.llm.backends.vllm import VllmBackend

_SCORED = 16


class VllmSession:
    """One request whose prompt grows. Each stretch has its own sampling parameters, and none has a grammar."""

    def __init__(self, backend: VllmBackend, on_close: Callable[[VllmSession], None]) -> None:
        self._backend, self._on_close = backend, on_close
        self._inputs: asyncio.Queue[Any] = asyncio.Queue()
        self.outputs: AsyncGenerator[Any] | None = None
        self._width = 0
        """vLLM sizes a request's scores by its first stretch, so each stretch asks for this many."""
        self._closed = False

    def takes(self, request: Request) -> bool:
        return not request.scored or len(request.allowed or ()) <= self._width

    async def generate(self, request: Request, kept: int) -> AsyncGenerator[Chunk]:
        from vllm.engine.protocol import StreamingInput

        backend, scored = self._backend, (request.allowed or ()) if request.scored else ()
        if not self.outputs and (request.scored or request.scores_later):
            self._width = max(len(scored), _SCORED)
        params = backend.params(request, _padded(scored, self._width))
        self._inputs.put_nowait(StreamingInput(backend.prompt(request, kept), params))
        self.outputs = self.outputs or backend.submit(self._stretches(), params, request)
        while True:
            chunk = await backend.next_chunk(self.outputs, request)
            yield replace(chunk, cached=kept) if kept else chunk
            if chunk.last:
                return

    async def _stretches(self) -> AsyncGenerator[Any]:
        while True:
            stretch = await self._inputs.get()
            if not self._closed:  # sent after the abort, it would start a request that nobody ends
                yield stretch

    def close(self) -> None:
        self._closed = True
        self._on_close(self)


def _padded(tokens: Sequence[int], width: int) -> list[int]:
    return [*dict.fromkeys([*tokens, *range(width)])][:width]
