"""An engine that takes no time, with the three-step run that it writes and the tool which that run calls."""

from collections.abc import AsyncGenerator

from treadle import tool
from treadle.engine.llm.backends.protocol import Chunk, Request
from treadle.engine.llm.chat import Chat
from treadle.testing import ScriptedEngine

STEPS = [
    {"op": "call", "name": "stock", "args": {"product": "desk"}},
    {"op": "write", "expr": "stock * 2"},
    {"op": "return", "expr": "value + 1"},
]
_TAIL = 8


@tool(repeatable=True)
def stock(product: str) -> int:
    """How many of a product are left."""
    return len(product)


class InstantEngine(ScriptedEngine):
    """Asks the script once for each way that a prompt ends, and from then on answers from memory."""

    def __init__(self, chat: Chat) -> None:
        super().__init__(
            lambda prompt: STEPS[prompt.rpartition("assistant\n")[2].count("\n=> ")], lambda prompt: "good", chat=chat
        )
        self._known: dict[tuple[int, ...], list[Chunk]] = {}

    async def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        if (key := tuple(request.prompt[-request.written - _TAIL :])) not in self._known:
            self._known[key] = [chunk async for chunk in super().generate(request)]
        for chunk in self._known[key]:
            yield chunk
