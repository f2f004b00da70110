"""A model's tokenizer and chat template without the model, which is all that a replay needs."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Self

from treadle.engine.core.threads import in_thread
from treadle.engine.llm.backends.protocol import Backend, Chunk, Profile, Request
from treadle.engine.llm.chat import Chat
from treadle.grammars.errors import BackendError


@dataclass
class AbsentBackend:
    """A back end that can build prompts and refuses to generate."""

    chat: Chat
    profile: Profile

    @classmethod
    async def start(cls, model: str, context: int, given: Backend | None) -> Self:
        return cls(given.chat if given else await in_thread(_chat, model), Profile(context, model=model))

    def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        raise BackendError("a replay runs no model")

    async def check(self) -> None:
        pass

    async def close(self) -> None:
        pass


def _chat(model: str) -> Chat:
    from treadle.engine.llm.backends import models, scripted
    from treadle.engine.llm.backends.tokenizer_cache import CachedTokenizer

    if model == scripted.NAME:
        return scripted.builtin_chat()
    return CachedTokenizer(models.locate(model, weights=False)).chat()
