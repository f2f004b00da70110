"""Which workers a job asks a Ray cluster for."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from treadle.engine.core.settings import Settings
from treadle.engine.llm.backends.vllm_arguments import gpus_needed


class Placement:
    """A worker for each set of GPUs that an engine needs, or for each node if it needs none."""

    def __init__(self, settings: Settings, has_backend: bool) -> None:
        self._gpus = 0 if has_backend or settings.is_remote else gpus_needed(settings.engine_args)
        self._may_use_cpus = settings.engine == "transformers"
        self._asked: Counter[tuple[str, float]] = Counter()

    def more(self, nodes: Sequence[Mapping[str, float]]) -> list[dict[str, float]]:
        """The resources of each worker that these nodes can hold, beyond those already asked for."""
        sets = sum(int(node.get("GPU", 0) // self._gpus) for node in nodes) if self._gpus else 0
        if self._gpus and not (sets or self._asked):
            if self._may_use_cpus:
                self._gpus = 0
            else:  # a worker that waits for its GPUs is what makes an autoscaler start their node
                notice = "waiting for a Ray node with %d GPU(s); to run on CPUs, give --engine transformers"
                logging.getLogger("treadle").warning(notice, self._gpus)
        on_cpus = [("num_cpus", node["CPU"]) for node in nodes if node.get("CPU")]
        new = Counter([("num_gpus", float(self._gpus))] * max(sets, 1) if self._gpus else on_cpus) - self._asked
        self._asked += new
        return [{name: amount} for name, amount in new.elements()]
