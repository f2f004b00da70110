"""The step figures that `treadle doctor --bench` takes on the user's own engine."""

import asyncio
import time

from treadle.engine.core.requests import RunRequest
from treadle.engine.runtime.resources import Resources
from treadle.engine.tools.marks import tool
from treadle.grammars.errors import UsageError
from treadle.serving.step_bench import Metered, Step, record, replay

_SECONDS, _LONE, _LOAD = 10.0, 4, 32
_ITEMS = ("desk", "lamp", "chair", "shelf", "stool", "mirror", "bench", "rug")
_TASKS = (
    "What does one {} cost?",
    "What do seven of the product {} cost?",
    "Who makes the {}?",
    "How many days does the maker of the {} need to deliver?",
)


@tool(repeatable=True)
def price(product: str) -> float:
    """A product's price in euros."""
    return 10.0 * len(product)


@tool(repeatable=True)
def maker(product: str) -> str:
    """The company that makes a product."""
    return f"{product.title()}works"


@tool(repeatable=True)
def delivery_days(company: str) -> int:
    """The days that a company needs to deliver."""
    return len(company)


async def measure(resources: Resources) -> str:
    """Times the steps of small tasks alone, and under load unless the engine is too slow for that."""
    decoder = Metered((await resources.engine()).backend, resources.settings.concurrency)

    async def started() -> Metered:
        return decoder

    async def run(task: str) -> list[Step]:
        request = RunRequest(task=task, limits={"instructions": 4})
        return await record(resources.with_engine(started, 0), request, [price, maker, delivery_days])

    tasks = [task.format(item) for item in _ITEMS for task in _TASKS]
    runs, deadline = list[list[Step]](), time.monotonic() + _SECONDS
    while len(runs) < 2 or (len(runs) < _LONE and time.monotonic() < deadline):
        runs.append(await run(tasks[len(runs)]))
    is_quick, figures = time.monotonic() < deadline, [f"alone, {await _compared(decoder, runs, 1)}"]
    if is_quick:
        runs += await asyncio.gather(*map(run, tasks[len(runs) : _LOAD]))
        figures.append(f"{_LOAD} at once, {await _compared(decoder, runs, _LOAD)}")
    return "; ".join(figures)


async def _compared(decoder: Metered, runs: list[list[Step]], load: int) -> str:
    if not (runs := [run for run in runs if run]):
        raise UsageError("the model wrote no step that could be timed")
    stock, ours = [await replay(decoder, runs, load, is_stock) for is_stock in (True, False)]
    return (
        f"{len(ours.steps) / ours.seconds:.2f} steps/s, {stock.seconds / ours.seconds:.1f}x a stock request, with "
        f"{ours.mean('passes'):.1f} passes a step for its {stock.mean('passes'):.1f}, and "
        f"{ours.mean('twice'):.1f} tokens computed twice for its {stock.mean('twice'):.1f}"
    )
