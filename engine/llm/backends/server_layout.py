"""What a vLLM server's metrics tell of its cache and its hardware."""

from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from treadle.engine.llm.backends.protocol import CPU_COSTS, GPU_COSTS

_CACHE = "vllm:cache_config_info{"
_CPU_BLOCK_STEP = 32


@dataclass(frozen=True, slots=True)
class Layout:
    """The defaults are for a server that tells nothing. They are on the side of fewer requests."""

    block: int = 128
    ranks: int = 1
    costs: tuple[float, float] = CPU_COSTS

    @classmethod
    def of(cls, metrics: str) -> Layout:
        lines = "\n".join(line for line in metrics.splitlines() if line.startswith(_CACHE))
        try:
            caches = [sample.labels for family in text_string_to_metric_families(lines) for sample in family.samples]
            unit = caches[0].get("prefix_match_unit", "")
            block = max(int(unit if unit.isdigit() else caches[0]["block_size"]), 1)
        except LookupError, ValueError:
            return cls()
        # The CPU build takes only multiples of 32. A GPU with such a block is taken for one, and jumps less.
        is_cpu = not block % _CPU_BLOCK_STEP
        ranks = {cache.get("engine") for cache in caches}
        is_whole = ranks == set(map(str, range(len(ranks))))
        return cls(block, len(ranks) if is_whole else 1, CPU_COSTS if is_cpu else GPU_COSTS)
