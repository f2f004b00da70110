"""The seeded tasks. The tuning and test splits share no row of data."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

from lib.tasks import generated_tasks, public_tasks
from lib.tasks.public_tasks import Row
from lib.tasks.task import Task
from treadle import load

SIZES = {"test": 20, "tune": 5}


def suite(data: Path, split: str, seed: int) -> list[Task]:
    """The families take turns, so that any start of the list is balanced."""
    random = Random(f"{split} {seed}")

    def rows(name: str) -> list[Row]:
        """Every fourth row is for tuning."""
        kept = [row for n, row in enumerate(load(data / f"{name}.jsonl")) if (n % 4 == 0) == (split == "tune")]
        return random.sample(kept, len(kept))

    def taking(*names: str) -> Iterator[Row]:
        pools = {name: iter(rows(name)) for name in dict.fromkeys(names)}
        return (next(pools[names[n % len(names)]]) for n in range(SIZES[split]))

    sentiment, domains = rows("sentiment"), rows("clinc_domain")
    calls = taking("bfcl_simple", "bfcl_multiple", "bfcl_parallel")
    runnable = (row for row in rows("mbpp") if not row["setup"] and public_tasks.passes(row["gold"], row["tests"]))

    def table(n: int) -> Task:
        if n % 2:
            return public_tasks.domain_rows(f"rows-{n}", domains, random, most_common=n % 4 == 1)
        return public_tasks.sentiment_rows(f"rows-{n}", random.sample(sentiment, 12), random, filtered=n % 4 == 2)

    def tools(n: int) -> Task:
        if n % 3 == 2:
            return public_tasks.function_calls(next(calls))
        return generated_tasks.tool_task(f"tools-{n}", random, n - n // 3)

    count = range(SIZES[split])
    families = [
        [public_tasks.multi_hop(row) for row in taking("hotpotqa")],
        [public_tasks.word_problem(row) for row in taking("gsm8k", "svamp", "mgsm_zh", "gsm8k", "svamp")],
        [table(n) for n in count],
        [tools(n) for n in count],
        [public_tasks.programming(row) for row in islice(runnable, len(count))],
        [generated_tasks.nested_task(f"nested-{n}", random, n, sentiment) for n in count],
    ]
    return [task for turn in zip(*families, strict=True) for task in turn]
