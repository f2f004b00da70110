"""A transformers model in this process, constrained through Outlines, one request at a time."""

import asyncio
import copy
import os
import threading
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Self

import outlines
import torch
from outlines.backends.llguidance import LLGuidanceBackend
from transformers import AutoModelForCausalLM, DynamicCache, TopPLogitsWarper
from transformers.utils import logging

from treadle.engine.core.settings import CPU_MODEL, GPU_MODEL, Settings
from treadle.engine.core.threads import in_thread
from treadle.engine.llm.backends import models
from treadle.engine.llm.backends.protocol import Chunk, Profile, Request
from treadle.grammars.errors import BackendError, TreadleError, UsageError, one_line

_WORTH_KEEPING = 256
_PREFILL = 256


class Prefixes:
    """The key-value caches of recent prompts, so that a frame still finds its own after its sub-tasks have run."""

    def __init__(self, capacity: int, croppable: bool) -> None:
        self._capacity = capacity
        self._croppable = croppable
        self._entries: list[tuple[list[int], Any, str]] = []

    def take(self, prompt: list[int], salt: str = "") -> tuple[list[int], Any]:
        """The cache with the longest start of `prompt`, short of its last token, whose logits are needed."""
        shared = [len(os.path.commonprefix([tokens, prompt[:-1]])) * (own == salt) for tokens, _, own in self._entries]
        if not self._croppable:
            shared = [n if n == len(tokens) else 0 for n, (tokens, *_) in zip(shared, self._entries, strict=True)]
        if not (length := max(shared, default=0)):
            # Without a config every layer keeps all its tokens, so that sliding-window models can be cropped too.
            return [], DynamicCache() if self._croppable else None
        index = len(shared) - 1 - shared[::-1].index(length)
        tokens, cache, _ = self._entries[index]
        if len(tokens) - length > _WORTH_KEEPING:
            cache = copy.deepcopy(cache)
        else:
            del self._entries[index]
        if length < len(tokens):
            cache.crop(length - len(tokens))
        return tokens[:length], cache

    def put(self, tokens: list[int], cache: Any, salt: str = "") -> None:
        self._entries.append((tokens, cache, salt))
        while len(self._entries) > 1 and sum(len(tokens) for tokens, *_ in self._entries) > self._capacity:
            del self._entries[0]


class TransformersBackend:
    """A back end that runs a transformers model in this process."""

    def __init__(self, settings: Settings) -> None:
        """Loads the model, and blocks until it is ready."""
        gpu = torch.cuda.is_available()
        folder = models.locate(settings.model or (GPU_MODEL if gpu else CPU_MODEL))
        tokenizer = models.load_tokenizer(folder)
        self.chat = models.make_chat(tokenizer)
        self.profile = Profile(settings.context or models.default_context(folder), slots=1, model=str(folder.resolve()))
        logging.disable_progress_bar()
        dtype = "auto" if gpu or models.cpu_dtype() == "bfloat16" else torch.float32
        model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        self._model = model.to("cuda" if gpu else "cpu").eval()
        self._masks = LLGuidanceBackend(outlines.from_transformers(self._model, tokenizer))
        layers = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
        self._prefixes = Prefixes(self.profile.context, layers <= {"full_attention", "sliding_attention"})
        self._turn = asyncio.Lock()
        self._working = threading.Lock()

    @classmethod
    async def start(cls, settings: Settings) -> Self:
        try:
            return await in_thread(cls, settings)
        except TreadleError:
            raise
        except Exception as error:
            raise UsageError(f"the model does not load: {one_line(error)}") from error

    async def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        async with self._turn:
            passes = self._passes(request)
            try:
                while chunk := await asyncio.to_thread(self._next, passes):
                    if chunk.tokens:
                        yield chunk
            except Exception as error:
                raise BackendError(f"the model failed: {one_line(error)}") from error
            finally:
                await asyncio.to_thread(self._finish, passes)

    def _next(self, passes: Iterator[Chunk]) -> Chunk | None:
        # Outlines compiles its mask kernel, which takes half a minute and a C++ compiler, and saves nothing here.
        with self._working, torch.inference_mode(), torch.compiler.set_stance("force_eager"):
            return next(passes, None)

    def _finish(self, passes: Any) -> None:
        with self._working:
            passes.close()

    def _passes(self, request: Request) -> Iterator[Chunk]:
        """Yields after each forward pass, so that a cancelled request stops soon, even within a long prompt."""
        tokens, cache = self._prefixes.take(request.prompt, request.salt)
        cached, waiting, decoded = len(tokens), request.prompt[len(tokens) :], 0
        mask = self._masks.get_cfg_logits_processor(request.grammar) if request.grammar else None
        random = torch.Generator().manual_seed(request.seed)
        try:
            while waiting:
                fed, waiting = waiting[:_PREFILL], waiting[_PREFILL:]
                ids = torch.tensor([fed], device=self._model.device)
                output = self._model(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
                tokens, cache = tokens + fed, output.past_key_values
                if waiting:
                    yield Chunk((), cached, False)
                    continue
                logits = output.logits[:, -1].float()
                token, scores = _sample((mask(ids, logits) if mask else logits)[0].cpu(), request, random)
                decoded += 1
                ended = token in request.stops(self.chat)
                waiting = [] if ended or decoded == request.max_tokens else [token]
                yield Chunk((token,), cached, not waiting, scores)
        except GeneratorExit:
            pass
        self._prefixes.put(tokens, cache, request.salt)

    async def check(self) -> None:
        pass

    async def close(self) -> None:
        async with self._turn:
            del self._model, self._masks, self._prefixes


def _sample(logits: Any, request: Request, random: torch.Generator) -> tuple[int, dict[int, float] | None]:
    allowed = list(request.allowed or ())
    logits = logits[allowed] if allowed else logits
    if request.temperature:
        scaled = TopPLogitsWarper(request.top_p)(torch.LongTensor(), logits[None] / request.temperature)[0]
        index = int(torch.multinomial(scaled.softmax(-1), 1, generator=random))
    else:
        index = int(logits.argmax())
    scores = dict(zip(allowed, logits.log_softmax(-1).tolist(), strict=True)) if request.scored else None
    return allowed[index] if allowed else index, scores
