"""A vLLM server that is already running, reached through its completions API with token ids."""

import asyncio
import json
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, Self

import httpx

from treadle.engine.core.settings import DEFAULT_CONTEXT, Settings
from treadle.engine.core.threads import in_thread
from treadle.engine.llm.backends import models
from treadle.engine.llm.backends.protocol import Chunk, Profile, Request
from treadle.engine.llm.backends.server_layout import Layout
from treadle.engine.llm.backends.tokenizer_cache import CachedTokenizer
from treadle.engine.llm.chat import Chat
from treadle.grammars.errors import BackendError, Refused, UsageError, one_line

_PROBE = 'Treadle checks "its" tokenizer:\n\t12345.678 naïve 中文 🧵 {"op": "write"}'
_PAUSES = (0, 0.25, 1, 2, 4, 8)
# A link that is cut without a word shows within a minute, however long the server may rightly take to answer.
_PROBING = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4, "TCP_USER_TIMEOUT": 35_000}.items()
    if hasattr(socket, name)
]


class _Unreachable(BackendError):
    """The server gave no answer, or is busy, and may be back in a moment."""


_KINDS = {400: Refused, **dict.fromkeys((429, 502, 503, 504), _Unreachable)}


class RemoteBackend:
    """A back end that sends its requests to a vLLM server."""

    chat: Chat
    profile: Profile

    def __init__(self, settings: Settings) -> None:
        url = httpx.URL(str(settings.engine).rstrip("/").removesuffix("/v1"))
        self._where = str(url.copy_with(username=None, password=None))
        self._model, self._ranks = "", 1
        self._url, self._tls = url, ssl.create_default_context()
        self._headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if (key := settings.engine_key) else {}
        self._clients: list[httpx.AsyncClient] = []
        self._idle: list[httpx.AsyncClient] = []

    @contextmanager
    def _client(self) -> Iterator[httpx.AsyncClient]:
        """Lends an HTTP client.

        Each request in flight has its own, since the time that httpx's pool takes grows with the square of its size.
        """
        if not self._idle:
            transport = httpx.AsyncHTTPTransport(verify=self._tls, socket_options=_PROBING)
            # Proxy variables are ignored: prompts go to the server that was named and nowhere else.
            new = httpx.AsyncClient(base_url=self._url, headers=self._headers, transport=transport, trust_env=False)
            self._clients.append(new)
            self._idle.append(new)
        client = self._idle.pop()
        try:
            yield client
        finally:
            self._idle.append(client)

    @classmethod
    async def start(cls, settings: Settings) -> Self:
        backend = cls(settings)
        try:
            await backend._connect(settings)
        except BaseException as error:
            await backend.close()
            if isinstance(error, LookupError | TypeError):
                raise BackendError(f"{backend._where} does not answer as a vLLM server does") from error
            raise
        return backend

    async def _connect(self, settings: Settings) -> None:
        served = (await self._send("/v1/models", timeout=30))["data"]
        card = next((card for card in served if settings.model in (card["id"], card.get("root"))), served[0])
        self._model = card["id"]
        name = settings.model if settings.model not in (None, card["id"]) else card.get("root") or card["id"]
        try:
            folder = await in_thread(models.locate, str(name), False)
        except UsageError as error:
            raise UsageError(f"{error}. Give the server's tokenizer with --model") from None
        tokenizer = await in_thread(CachedTokenizer, folder)
        self.chat = await in_thread(tokenizer.chat)
        probe = _PROBE + self.chat.vocabulary.decode(self.chat.reply)
        theirs = await self._send("/tokenize", {"model": self._model, "prompt": probe, "add_special_tokens": False})
        if theirs["tokens"] != await in_thread(tokenizer.tokens, probe):
            raise UsageError(f"the tokenizer of {name} is not the one that {self._where} uses for {self._model}")
        context = min(settings.context or DEFAULT_CONTEXT, card["max_model_len"])
        layout = Layout.of(await self._metrics())
        self._ranks = layout.ranks
        self.profile = Profile(context, layout.block, *layout.costs, drops=False, model=str(folder.resolve()))

    async def _metrics(self) -> str:
        """The server's metrics, which a gateway before it may not pass on."""
        with suppress(BackendError, UsageError):
            async with self._response("/metrics", None, timeout=30) as response:
                return (await response.aread()).decode(errors="replace")
        return ""

    @asynccontextmanager
    async def _response(
        self, route: str, body: dict[str, Any] | None, timeout: float | None = None, affinity: int = 0
    ) -> AsyncIterator[httpx.Response]:
        """A good answer of the server, whose body is still to be read."""
        # The server's own balancer ignores prefixes, and would send each request of a run to another cache.
        headers = {"X-data-parallel-rank": str(affinity % self._ranks)} if self._ranks > 1 else {}
        options: dict[str, Any] = {"json": body, "headers": headers, "timeout": httpx.Timeout(timeout, connect=10)}
        try:
            with self._client() as client:
                async with client.stream("POST" if body else "GET", route, **options) as response:
                    if response.status_code in (401, 403):
                        raise UsageError(f"{self._where} wants a valid key: set TREADLE_ENGINE_KEY")
                    if response.is_error:
                        text = " ".join((await response.aread()).decode(errors="replace").split())[:300]
                        kind = _KINDS.get(response.status_code, BackendError)
                        raise kind(f"{self._where} answered {route} with {response.status_code}: {text}")
                    yield response
        except (httpx.HTTPError, json.JSONDecodeError, UnicodeError) as error:
            raise _Unreachable(f"no answer from a vLLM server at {self._where}: {one_line(error)}") from error

    async def _send(self, route: str, body: dict[str, Any] | None = None, **options: Any) -> Any:
        async with self._response(route, body, **options) as response:
            return json.loads(await response.aread())

    async def _answers(self, body: dict[str, Any], affinity: int) -> AsyncGenerator[Any]:
        """The parts of a completion: one, or each event of a stream."""
        if not body.get("stream"):
            yield await self._send("/v1/completions", body, affinity=affinity)
            return
        async with self._response("/v1/completions", body, affinity=affinity) as response:
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    yield json.loads(line.removeprefix("data: "))

    async def _complete(self, body: dict[str, Any], affinity: int) -> AsyncGenerator[Any]:
        """Asks for a completion, and again if the network loses it before it begins, which changes nothing."""
        begun = False
        for pause in (*_PAUSES, None):
            try:
                async with aclosing(self._answers(body, affinity)) as answers:
                    async for answer in answers:
                        begun = True
                        yield answer
                return
            except _Unreachable:
                if begun or pause is None:
                    raise
                await asyncio.sleep(pause)

    async def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        # No seed is sent, since one can kill a server that runs on a CPU, and its other users' work with it.
        body: dict[str, Any] = {
            "model": self._model,
            "prompt": request.prompt,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "stop_token_ids": request.stops(self.chat),
            "return_token_ids": True,
            # The server would otherwise fill these in from the model's generation config.
            "repetition_penalty": 1.0,
            "top_p": request.top_p,
            "top_k": 0,
            "min_p": 0.0,
        }
        if request.salt:
            body["cache_salt"] = request.salt
        if request.grammar:
            body |= {"structured_outputs": {"grammar": request.grammar}, "ignore_eos": True}
        if request.allowed:
            body["allowed_token_ids"] = list(request.allowed)
        if request.scored:
            body |= {"logprob_token_ids": body["allowed_token_ids"], "logprobs": 1, "return_tokens_as_token_ids": True}
        if request.streamed:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        async with aclosing(self._complete(body, request.affinity)) as answers:
            async for answer in answers:
                if "error" in answer:
                    raise BackendError(f"{self._where} failed in mid-answer: {str(answer['error'])[:300]}")
                yield _chunk(answer)

    async def check(self) -> None:
        try:
            await self._send("/v1/models", timeout=5)
        except UsageError as error:
            raise BackendError(str(error)) from None

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()


def _chunk(answer: dict[str, Any]) -> Chunk:
    """A whole completion, or an event of a stream, of which only the last has the usage."""
    part: dict[str, Any] = next(iter(answer["choices"]), {})
    usage = answer.get("usage") or {}
    scores = part["logprobs"]["top_logprobs"][0] if part.get("logprobs") else {}
    logprobs = {int(key.removeprefix("token_id:")): score for key, score in scores.items()}
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return Chunk(part.get("token_ids") or (), cached, bool(usage), logprobs)
