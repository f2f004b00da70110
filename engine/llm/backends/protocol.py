"""The one protocol of all back ends: token ids and a constraint in, token ids and usage out."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from treadle.engine.llm.chat import Chat

MAX_ALLOWED = 1024
"""vLLM's GPU worker fails on a longer list of allowed tokens."""
MAX_SCORED = 128


@dataclass(frozen=True, slots=True)
class Request:
    prompt: list[int]
    max_tokens: int
    grammar: str | None = None
    """Lark, in llguidance's dialect."""
    allowed: Sequence[int] | None = None
    """In place of a grammar, for a request of one token."""
    stop: Sequence[int] = ()
    """Tokens that end the request; the one that does is returned."""
    scored: bool = False
    """Report the log probability of each allowed token."""
    temperature: float = 0.0
    seed: int = 0
    written: int = 0
    """How many of the prompt's last tokens are the start of the output that this request continues."""
    affinity: int = 0
    """Requests with the same number go to the same cache."""
    salt: str = ""
    """Requests with different salts share no cached prefix."""

    def stops(self, chat: Chat) -> list[int]:
        """With the one end token that a grammar knows. Under a grammar, a model's other end tokens must end nothing."""
        return [*self.stop, chat.vocabulary.guidance.eos_token]


@dataclass(frozen=True, slots=True)
class Chunk:
    tokens: Sequence[int]
    cached: int
    """The request's prompt tokens that came from the cache."""
    last: bool
    logprobs: Mapping[int, float] | None = None


@dataclass(frozen=True, slots=True)
class Profile:
    """What the decoder needs to know of an engine to choose between a new request and decoding on."""

    context: int
    block: int = 1
    """Only whole blocks of this many tokens are cached, so a new request recomputes the last partial one."""
    pass_cost: float = 200.0
    """A forward pass's fixed time, in prompt tokens. Requests in flight share it."""
    streams: bool = True
    """A request can be dropped midway at the cost of one token."""
    slots: int | None = None
    """How many requests it can work on at once, if it doesn't batch them itself."""
    model: str = ""
    """The folder that its tokenizer came from."""


class Backend(Protocol):
    chat: Chat
    profile: Profile

    def generate(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Closing the generator cancels the request. Raises BackendError."""

    async def check(self) -> None:
        """Raises BackendError if it has stopped working."""

    async def close(self) -> None: ...
