"""The arguments that vLLM's engine starts with, and what the started engine can hold."""

import dataclasses
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from treadle.engine.core.settings import Settings
from treadle.engine.llm.backends import models
from treadle.engine.llm.backends.protocol import Capacity
from treadle.grammars.errors import UsageError

_GPU = {"max_num_batched_tokens": 8192, "max_model_len": -1}  # -1 is as much of the window as fits the card
_CPU = {"block_size": 32, "enforce_eager": True, "max_num_batched_tokens": 2048}
_FINE_HITS = {"prefix_match_unit": 16, "enable_mamba_shared_prefix_checkpoint": True}
"""Without these, a model with recurrent layers finds a cached prefix only in blocks of over 500 tokens."""
_PARKED_SHARE = 0.25
_USABLE_CACHE = 0.9
_FEWER_REQUESTS = re.compile(r"lower max_num_seqs to at most (\d+)")


def engine_arguments(settings: Settings, files: models.Files, cpu: bool) -> dict[str, Any]:
    """Treadle's defaults for this machine and model, under the user's own arguments."""
    from vllm.engine.arg_utils import AsyncEngineArgs

    if unknown := set(settings.engine_args) - {field.name for field in dataclasses.fields(AsyncEngineArgs)}:
        raise UsageError(f"vLLM has no engine argument {min(unknown)!r}")
    defaults = {
        "tokenizer_mode": "hf",
        "max_num_seqs": math.ceil(settings.concurrency * (1 + _PARKED_SHARE)),
        "enable_prefix_caching": True,
        "generation_config": "vllm",
        "language_model_only": True,
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
        **(_cpu_defaults(files.model) if cpu else _GPU),
        **({"max_model_len": settings.context} if settings.context else {}),
    }
    own = settings.engine_args | {"model": str(files.model), "tokenizer": str(files.tokenizer)}
    if not cpu:
        defaults |= layout_defaults(as_engine_args(defaults | own).create_model_config())
    return defaults | own


def gpus_needed(arguments: Mapping[str, Any]) -> int:
    return math.prod(int(arguments.get(f"{kind}_parallel_size", 1)) for kind in ("tensor", "pipeline", "data"))


def _cpu_defaults(folder: Path) -> dict[str, Any]:
    return _CPU | {"dtype": models.cpu_dtype(), "max_model_len": models.default_context(folder)}


def _is_recurrent(model: Any) -> bool:
    return bool(model.is_hybrid or model.is_attention_free)


def layout_defaults(model: Any) -> dict[str, Any]:
    """What a model's kinds of layers need, for prompts that grow at their end to stay cached."""
    if _is_recurrent(model):
        # A pass that is scheduled ahead of a stop would advance the recurrent state, which cannot be taken back.
        return {"async_scheduling": False, **_FINE_HITS}
    return {"prefix_cache_retention_interval": None} if model.get_sliding_window() else {}


def relaxed(arguments: dict[str, Any], own: dict[str, Any], cause: str) -> dict[str, Any] | None:
    """The arguments without a default that vLLM refused, which only shows once the model is loaded."""
    if "prefix_match_unit" in cause and "prefix_match_unit" in arguments.keys() - own.keys():
        return {key: value for key, value in arguments.items() if key not in _FINE_HITS} | own
    if "max_num_seqs" not in own and (found := _FEWER_REQUESTS.search(cause)):
        most = int(int(found[1]) * _USABLE_CACHE)
        return arguments | {"max_num_seqs": most} if 0 < most < arguments["max_num_seqs"] else None
    return None


def as_engine_args(arguments: dict[str, Any]) -> Any:
    from vllm.config import StructuredOutputsConfig
    from vllm.engine.arg_utils import AsyncEngineArgs

    outputs: dict[str, Any] = {**arguments.get("structured_outputs_config", {}), "backend": "guidance"}
    return AsyncEngineArgs(**{**arguments, "structured_outputs_config": StructuredOutputsConfig(**outputs)})


def capacity_of(config: Any) -> Capacity | None:
    """What each cache of a started engine holds, or None if its requests cannot safely be resumed."""
    cache, scheduler, ranks = config.cache_config, config.scheduler_config, config.parallel_config.data_parallel_size
    runs_ahead = scheduler.async_scheduling or config.speculative_config
    if not cache.kv_cache_max_concurrency or (runs_ahead and _is_recurrent(config.model_config)):
        return None
    blocks = cache.num_gpu_blocks // ranks
    longest = round(blocks / cache.kv_cache_max_concurrency)
    state = max(longest - math.ceil(config.model_config.max_model_len / cache.block_size), 0)
    shares = cache.enable_prefix_caching and not state
    return Capacity(scheduler.max_num_seqs, int(blocks * _USABLE_CACHE), cache.block_size, state, shares, ranks)
