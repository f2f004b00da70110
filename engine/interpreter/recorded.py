"""What a resumed, forked or replayed run takes from its record beyond the outputs that `RunLog.memoize` gives."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from treadle.engine.core import events
from treadle.engine.data.passages import Corpus
from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.values import Value
from treadle.engine.journal.replay_cache import Unrecorded, ValueDifference
from treadle.grammars.errors import StepError
from treadle.grammars.instructions import Instruction


def instruction_at(frame: Frame, step: str) -> Instruction | None:
    """The instruction that the record has at a step."""
    started = frame.run.log.cache.get(events.StepStarted, step)
    return started.instruction if started else None


def has(run: RunContext, kind: type[events.Event], path: str) -> bool:
    return run.log.cache.get(kind, path) is not None


def settled_round(run: RunContext, path: str) -> events.RoundFinished | None:
    """The end of a chain's round, if another release recorded it. It meets no test then that it did not meet."""
    return run.log.cache.get(events.RoundFinished, path) if run.log.cache.is_foreign else None


def fork_changes(frame: Frame) -> Mapping[str, Any]:
    """The values that a fork sets before the current step."""
    changes = frame.run.log.cache.get(events.VariablesSet, frame.step)
    return changes.variables if changes else {}


def apply_fork(frame: Frame) -> bool:
    """Sets the variables that a fork changes before the current step, and says whether there were any."""
    changes = fork_changes(frame)
    frame.variables |= {name: Value(data, Corpus(name, data)) for name, data in changes.items()}
    return bool(changes)


def finished_item(frame: Frame, path: str) -> events.ItemFinished | None:
    """A loop item that need not run again, with its tool calls put back in the cache. A replay runs every item."""
    log = frame.run.log
    if not (done := log.cache.get(events.ItemFinished, path)) or done.nested or log.cache.replaying:
        return None
    _restore_calls(frame, done.calls)
    log.sink(done, True)
    return done


async def outcome(frame: Frame, execute: Callable[[], Awaitable[Value]]) -> Value:
    """The current step's value: from `execute`, or from the record if executing would not give that outcome again.

    The record is used for a failure at a limit or among racing loop items, and for a step that another release ended.
    """
    cache, step = frame.run.log.cache, frame.step
    if (end := cache.get(events.StepFinished, step)) and end.error:
        if end.limit or cache.get(events.LoopStarted, step) or cache.is_settled(step):
            _restore_calls(frame, end.calls)
            raise StepError(end.error, retryable=not end.final, limit=end.limit)
    if not cache.is_settled(step):
        return await execute()
    try:
        value = await execute()  # only for its sources and its tool calls
    except StepError, Unrecorded, ValueDifference:
        value = Value(None)
    if not (stored := cache.value_of(step)) or (stored[0] is not None and stored[0] == value.data):
        return value
    not_found = stored[0] is None and (value.not_found or "null" not in frame.returns.kinds)
    return Value(stored[0], sources=value.sources, not_found=not_found, loops=value.loops)


def _restore_calls(frame: Frame, paths: Sequence[str]) -> None:
    for path in paths:
        frame.call_cache.restore(frame.run.log.cache.tool_call(path))
