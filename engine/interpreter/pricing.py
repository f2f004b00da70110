"""Estimates the tokens of work that the model has planned, and holds it for a person if it is over the budget."""

from collections.abc import Sequence
from typing import Any

from treadle.engine.core import events
from treadle.engine.core.results import Pending
from treadle.engine.data.passages import as_text
from treadle.engine.interpreter import recorded
from treadle.engine.interpreter.frame import Frame
from treadle.grammars.errors import LimitError, Paused, StepError, past_limit

MODEL = "model"
"""What a waiting plan has in place of a tool's name."""
PER_LEAF = 16
"""The tokens of a leaf beside its material and its question: the turn's markers, the answer's form and the answer."""
PER_FRAME = 500
"""The tokens of a few steps that the model writes, beside the cached rules and examples."""
_SAMPLED_ITEMS, _SAMPLED_CHARS = 50, 2000


async def check(frame: Frame, path: str, materials: Sequence[Any], each: int, question: str) -> None:
    """Raises Paused if the model has planned to read `materials`, at `each` tokens more for each, over the budget."""
    run = frame.run
    if not frame.is_planned or recorded.has(run, events.LoopStarted, path) or recorded.has(run, events.Approved, path):
        return
    if refused := run.log.cache.get(events.ToolFinished, path):
        raise StepError(str(refused.error), retryable=False)
    run.budget.check_items(len(materials))
    encode = (await run.model.decoder()).vocabulary.encode
    texts = list(map(as_text, materials))
    sample = "".join(text[:_SAMPLED_CHARS] for text in texts[:: max(len(texts) // _SAMPLED_ITEMS, 1)])
    tokens = sum(map(len, texts)) * len(encode(sample)) // max(len(sample), 1) + len(texts) * (
        each + len(encode(question))
    )
    if tokens <= (most := run.limits.planned_tokens):
        return
    price = f"the model's plan at step {path} would take about {tokens:,} tokens for {len(texts):,} items"
    if not run.can_pause:
        raise LimitError(f"{price}: {past_limit('planned_tokens', most)}")
    plan = {"plan": frame.instruction and frame.instruction.as_json(), "items": len(texts), "tokens": tokens}
    run.pending.append(Pending(step=path, tool=MODEL, arguments=plan, reason="budget"))
    raise Paused(f"{price}, which is over the `planned_tokens` limit of {most}")
