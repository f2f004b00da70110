"""vLLM's AsyncLLM in this process, driven through public request parameters only."""

import asyncio
import dataclasses
import gc
import itertools
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self

from treadle.engine.core.settings import CPU_MODEL, GPU_MODEL, Settings
from treadle.engine.core.threads import in_thread
from treadle.engine.llm.backends import models, vllm_process
from treadle.engine.llm.backends.protocol import Chunk, Profile, Request
from treadle.grammars.errors import BackendError, Refused, TreadleError, UsageError, one_line

_GPU = {"block_size": 16, "max_num_batched_tokens": 8192}
_CPU = {"block_size": 32, "enforce_eager": True, "max_num_batched_tokens": 2048}
_CPU_PASS_COST = 18.0


class VllmBackend:
    """A back end that runs vLLM's engine from this process."""

    def __init__(self, settings: Settings) -> None:
        """Loads the model, and blocks until it is ready."""
        folder = models.locate(settings.model) if settings.model else None
        vllm_process.prepare(settings.engine_args)
        from vllm.engine.arg_utils import AsyncEngineArgs
        from vllm.platforms import current_platform
        from vllm.v1.engine.async_llm import AsyncLLM

        cpu = current_platform.is_cpu()
        if cpu:
            vllm_process.set_defaults(vllm_process.CPU_BUILD)
        if unknown := set(settings.engine_args) - {field.name for field in dataclasses.fields(AsyncEngineArgs)}:
            raise UsageError(f"vLLM has no engine argument {min(unknown)!r}")
        folder = folder or models.locate(CPU_MODEL if cpu else GPU_MODEL)
        self.chat = models.make_chat(models.load_tokenizer(folder))
        arguments: dict[str, Any] = {
            "model": str(folder),
            "max_model_len": settings.context or models.default_context(folder),
            "max_num_seqs": settings.concurrency,
            "enable_prefix_caching": True,
            "generation_config": "vllm",
            "disable_log_stats": True,
            "use_tqdm_on_load": False,
            **(_CPU | {"dtype": models.cpu_dtype()} if cpu else _GPU),
            **settings.engine_args,
        }
        outputs = {**arguments.get("structured_outputs_config", {}), "backend": "guidance"}
        engine_args = AsyncEngineArgs(**{**arguments, "structured_outputs_config": _structured(outputs)})
        with vllm_process.quiet_children():
            self.engine: AsyncLLM = AsyncLLM.from_engine_args(engine_args)
        config = self.engine.vllm_config
        self.profile = Profile(
            config.model_config.max_model_len, config.cache_config.block_size, model=str(folder.resolve())
        )
        if cpu:
            self.profile = dataclasses.replace(self.profile, pass_cost=_CPU_PASS_COST)
        self._ranks = config.parallel_config.data_parallel_size
        self._ids = itertools.count()
        # On a CPU, vLLM's engine dies if the prompt of a request with a seed is computed in several passes.
        self._takes_seeds = not cpu
        self._processes: set[Any] = set()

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

    async def generate(self, request: Request) -> AsyncGenerator[Chunk, None]:
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        allowed = list(request.allowed) if request.allowed else None
        params = SamplingParams(
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=request.seed if request.temperature and self._takes_seeds else None,
            structured_outputs=StructuredOutputsParams(grammar=request.grammar) if request.grammar else None,
            allowed_token_ids=allowed,
            logprob_token_ids=allowed if request.scored else None,
            stop_token_ids=request.stops(self.chat),
            ignore_eos=bool(request.grammar),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
        )
        outputs = self.engine.generate(
            tokens_input(request.prompt, cache_salt=request.salt or None),
            params,
            f"treadle-{next(self._ids)}",
            data_parallel_rank=request.affinity % self._ranks if self._ranks > 1 else None,
            reasoning_ended=True,
        )
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    part = output.outputs[0]
                    if part.finish_reason in ("error", "abort"):
                        raise RuntimeError(f"it ended the request with {part.finish_reason!r}")
                    scores = {token: s.logprob for token, s in part.logprobs[0].items()} if part.logprobs else None
                    yield Chunk(part.token_ids, output.num_cached_tokens or 0, output.finished, scores)
        except Exception as error:
            await self.check()
            raise Refused(f"vLLM refused a request: {one_line(error.__cause__ or error)}") from error

    async def check(self) -> None:
        if self.engine.errored:
            raise BackendError(f"the vLLM engine died: {vllm_process.explain('its process ended')}")

    async def close(self) -> None:
        try:
            await asyncio.wait_for(in_thread(self.engine.shutdown), timeout=10)
        finally:
            vllm_process.kill(self._processes)
            del self.engine
            gc.collect()  # its finaliser fails if it is left until the interpreter exits


def _structured(options: dict[str, Any]) -> Any:
    from vllm.config import StructuredOutputsConfig

    return StructuredOutputsConfig(**options)
