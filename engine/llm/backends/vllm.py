"""vLLM's AsyncLLM in this process, driven through public request parameters only."""

import asyncio
import gc
import itertools
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Self

from treadle.engine.core.settings import CPU_MODEL, DEFAULT_CONTEXT, GPU_MODEL, Settings
from treadle.engine.core.threads import in_thread
from treadle.engine.llm.backends import models, vllm_process
from treadle.engine.llm.backends.protocol import CPU_COSTS, GPU_COSTS, Chunk, Profile, Request
from treadle.engine.llm.backends.vllm_arguments import as_engine_args, capacity_of, engine_arguments, relaxed
from treadle.engine.llm.backends.vllm_session import VllmSession
from treadle.grammars.errors import BackendError, Refused, TreadleError, one_line


class VllmBackend:
    """A back end that runs vLLM's engine from this process."""

    def __init__(self, settings: Settings) -> None:
        """Loads the model, and blocks until it is ready."""
        files = models.Files.of(settings.model, settings.engine_args) if settings.model else None
        vllm_process.prepare(settings.engine_args)
        from vllm.platforms import current_platform

        if cpu := current_platform.is_cpu():
            vllm_process.set_defaults(vllm_process.CPU_BUILD)
        files = files or models.Files.of(CPU_MODEL if cpu else GPU_MODEL, settings.engine_args)
        arguments = engine_arguments(settings, files, cpu)
        self.chat = models.make_chat(models.load_tokenizer(files.tokenizer, files.trusted))
        self.engine = _started(arguments, settings.engine_args)
        config = self.engine.vllm_config
        self.capacity = capacity_of(config)
        self._ranks = config.parallel_config.data_parallel_size
        is_set = settings.context or "max_model_len" in settings.engine_args
        self.profile = Profile(
            config.model_config.max_model_len if is_set else min(config.model_config.max_model_len, DEFAULT_CONTEXT),
            config.cache_config.prefix_match_unit or config.cache_config.block_size,
            *(CPU_COSTS if cpu else GPU_COSTS),
            slots=config.scheduler_config.max_num_seqs * self._ranks,
            model=str(files.tokenizer.resolve()),
            runs_ahead=bool(config.scheduler_config.async_scheduling),
        )
        self._ids = itertools.count()
        # On a CPU, vLLM's engine dies if the prompt of a request with a seed is computed in several passes.
        self._takes_seeds = not cpu
        self._processes: set[Any] = set()
        self._sessions: set[VllmSession] = set()
        self._closing: set[asyncio.Future[None]] = set()

    @classmethod
    async def start(cls, settings: Settings) -> Self:
        before = vllm_process.engine_processes()
        try:
            backend = await in_thread(cls, settings)
        except BaseException as error:
            vllm_process.kill(vllm_process.engine_processes() - before)
            if isinstance(error, TreadleError) or not isinstance(error, Exception):
                raise
            raise BackendError(f"vLLM did not start: {vllm_process.explain(one_line(error))}") from error
        backend._processes = vllm_process.engine_processes() - before
        return backend

    def params(self, request: Request, scored: Sequence[int]) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        return SamplingParams(
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=request.seed if request.temperature and self._takes_seeds else None,
            structured_outputs=StructuredOutputsParams(grammar=request.grammar) if request.grammar else None,
            allowed_token_ids=list(request.allowed) if request.allowed else None,
            logprob_token_ids=list(scored) or None,
            stop_token_ids=request.stops(self.chat),
            ignore_eos=bool(request.grammar),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            skip_clone=True,
        )

    def prompt(self, request: Request, kept: int = 0) -> Any:
        from vllm.inputs import tokens_input

        return tokens_input(request.prompt[kept:], cache_salt=request.salt or None)

    def submit(self, prompt: Any, params: Any, request: Request) -> AsyncGenerator[Any]:
        rank = request.affinity % self._ranks if self._ranks > 1 else None
        # A reasoning parser would hold a grammar back until a thought ends. Streaming input refuses this argument.
        ended = True if request.grammar else None
        outputs: AsyncGenerator[Any] = self.engine.generate(
            prompt, params, f"treadle-{next(self._ids)}", data_parallel_rank=rank, reasoning_ended=ended
        )
        return outputs

    async def next_chunk(self, outputs: AsyncGenerator[Any], request: Request) -> Chunk:
        try:
            output = await anext(outputs)
            if (part := output.outputs[0]).finish_reason in ("error", "abort"):
                raise RuntimeError(f"it ended the request with {part.finish_reason!r}")
        except Exception as error:
            await self.check()
            raise Refused(f"vLLM refused a request: {one_line(error.__cause__ or error)}") from error
        scores = {token: score.logprob for token, score in part.logprobs[0].items()} if request.scored else None
        return Chunk(part.token_ids, output.num_cached_tokens or 0, part.finish_reason is not None, scores)

    async def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        params = self.params(request, (request.allowed or ()) if request.scored else ())
        async with aclosing(self.submit(self.prompt(request), params, request)) as outputs:
            while not (chunk := await self.next_chunk(outputs, request)).last:
                yield chunk
            await anext(outputs, None)  # closed before its end, it would send the engine an abort
        yield chunk

    def session(self) -> VllmSession:
        self._sessions.add(session := VllmSession(self, self._abort))
        return session

    def _abort(self, session: VllmSession) -> None:
        if session in self._sessions and session.outputs:
            self._closing.add(closing := asyncio.ensure_future(session.outputs.aclose()))
            closing.add_done_callback(self._closing.discard)
        self._sessions.discard(session)

    async def check(self) -> None:
        if self.engine.errored:
            raise BackendError(f"the vLLM engine died: {vllm_process.explain('its process ended')}")

    async def close(self) -> None:
        try:
            for session in list(self._sessions):
                session.close()
            await asyncio.gather(*self._closing, return_exceptions=True)
            await asyncio.wait_for(in_thread(self.engine.shutdown), timeout=10)
        finally:
            vllm_process.kill(self._processes)
            del self.engine
            gc.collect()  # its finaliser fails if it is left until the interpreter exits


def _started(arguments: dict[str, Any], own: dict[str, Any]) -> Any:
    from vllm.v1.engine.async_llm import AsyncLLM

    while True:
        try:
            with vllm_process.quiet_children():
                return AsyncLLM.from_engine_args(as_engine_args(arguments))
        except Exception as error:
            if not (fewer := relaxed(arguments, own, vllm_process.cause() or str(error))):
                raise
            arguments = fewer
            vllm_process.clear_log()
