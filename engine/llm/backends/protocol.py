"""The one protocol of all back ends: token ids and a constraint in, token ids and usage out."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from treadle.engine.llm.chat import Chat

MAX_ALLOWED = 1024
"""The most allowed tokens in one request. vLLM's GPU worker fails on a longer list."""
MAX_SCORED = 128
MAX_STOPS = 120
"""vLLM takes 128 stop tokens, of which the model's own end tokens are some."""
CPU_COSTS, GPU_COSTS = (18.0, 2.0), (200.0, 75.0)
"""A profile's `pass_cost` and `request_cost`: measured for vLLM's CPU build, and estimated for a GPU."""


@dataclass(frozen=True, slots=True)
class Request:
    """One request to a back end: a prompt, and the constraint on what follows it."""

    prompt: list[int]
    max_tokens: int
    grammar: str | None = None
    """The grammar of the output, in llguidance's dialect of Lark."""
    allowed: Sequence[int] | None = None
    """The tokens to choose from, in place of a grammar, for a request of one token."""
    stop: Sequence[int] = ()
    """Tokens that end the request; the one that does is returned."""
    scored: bool = False
    """Report the log probability of each allowed token."""
    is_check: bool = False
    """The runtime asks a question of its own. The first `allowed` token is the answer that changes nothing."""
    presumed: str | None = None
    """The output only tests an earlier one, and this text would agree with that. An engine with a model ignores it."""
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    streamed: bool = False
    """The tokens are wanted as they come, also from a back end that has more work with that."""
    written: int = 0
    """How many of the prompt's last tokens are the start of the output that this request continues."""
    affinity: int = 0
    """Requests with the same number go to the same cache."""
    salt: str = ""
    """Requests with different salts share no cached prefix."""
    resumable: bool = False
    """A later request may continue this one, which has no grammar."""
    scores_later: bool = False
    """Such a later request may be scored."""

    def stops(self, chat: Chat) -> list[int]:
        """The tokens that end the request: `stop`, and the one end token that a grammar knows.

        Under a grammar, a model's other end tokens must end nothing.
        """
        return [*self.stop, chat.vocabulary.guidance.eos_token]


@dataclass(frozen=True, slots=True)
class Chunk:
    """Some of the tokens that a back end generates for a request."""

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
    request_cost: float = 2.0
    """The time that a new request with a grammar takes to set up, in prompt tokens."""
    drops: bool = True
    """A request can be dropped midway at the cost of one token."""
    slots: int | None = None
    """How many requests the engine can work on at once."""
    model: str = ""
    """The folder that the model's tokenizer came from."""
    runs_ahead: bool = False
    """The engine begins a pass before it has seen the last token, so each stop token wastes one."""


class Backend(Protocol):
    """An engine that generates tokens under a constraint."""

    chat: Chat
    profile: Profile

    def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        """Streams the tokens for a request. Closing the generator cancels the request. Raises BackendError."""

    async def check(self) -> None:
        """Checks that the engine still works. Raises BackendError if not."""

    async def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Capacity:
    """What one cache of an engine holds at once."""

    requests: int
    blocks: int
    block: int
    """The tokens in a block."""
    state: int = 0
    """The blocks that a request can need beside those for its tokens, for recurrent or sliding-window layers."""
    shares: bool = True
    """Requests with the same start hold the same blocks."""
    caches: int = 1
    """How many such caches there are. A request's affinity picks one."""


class Session(Protocol):
    """A request that the engine keeps, with its cache, until it is closed."""

    def takes(self, request: Request) -> bool:
        """Whether it can go on with this request's parameters."""

    def generate(self, request: Request, kept: int) -> AsyncGenerator[Chunk]:
        """Goes on to a request whose first `kept` tokens it has computed. Unless that ends, it can only be closed."""

    def close(self) -> None: ...


@runtime_checkable
class Resumable(Backend, Protocol):
    """A back end that can keep a request and resume it."""

    capacity: Capacity | None

    def session(self) -> Session: ...
