"""Calls a tool, within its quota and its time, and at most once unless it is safe to repeat."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any, NoReturn

from treadle.engine.core import events
from treadle.engine.core.results import Pending, PendingReason
from treadle.engine.data.table import Table
from treadle.engine.interpreter import recorded
from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.retries import Attempt
from treadle.engine.tools.call_cache import CachedCall, call_key
from treadle.engine.tools.functions import OutcomeUnknown, Tool
from treadle.engine.tools.turns import Turn
from treadle.grammars import jsontext
from treadle.grammars.errors import Paused, StepError, one_line, past_limit

_FIRST_PAUSE = 0.05
_STORABLE_BYTES = 900_000_000
_WAITS_BECAUSE = {
    "approval": "needs approval",
    "interrupted": "was begun, but it is not known whether it took effect",
    "repeat": "may repeat an effect that this row had before it was mended",
}


class DoNotRepeat(StepError):
    """The call was refused, or gave no usable result but may have taken effect."""


async def call_tool(frame: Frame, tool: Tool, given: Mapping[str, Any]) -> Any:
    run, name, step = frame.run, tool.signature.name, frame.step
    key, begun = call_key(name, given), recorded.has(run, events.ToolStarted, step)
    if not begun and (entry := frame.call_cache.reuse(key)):
        if entry.error is not None:
            raise StepError(entry.error, retryable=False)
        return entry.value
    carried = None if begun or tool.repeatable else run.earlier.take(name, given)
    is_decided = begun or carried or recorded.has(run, events.ToolFinished, step)
    prepared = [] if is_decided else [_admit(run, step, tool, given)]
    turn = Turn() if tool.repeatable or tool.concurrent else run.turns[name]

    async def once(path: str, attempt: Attempt) -> Any:
        intent = events.ToolStarted(path, name, given, tool.repeatable)

        async def make() -> events.ToolFinished:
            if carried:
                run.log.emit(intent)
                return events.ToolFinished(path, name, carried.result, None)
            if attempt.number:
                await asyncio.sleep(_FIRST_PAUSE * 4 ** (attempt.number - 1))
            # A tool may change its arguments, so each attempt gets its own.
            arguments = prepared.pop() if prepared else _arguments(tool, given)
            await held.enter_async_context(turn.lock)
            return await _invoke(frame, tool, intent, arguments, turn)

        if is_finished := recorded.has(run, events.ToolFinished, path) and recorded.has(run, events.ToolStarted, path):
            run.log.emit(intent)
        async with AsyncExitStack() as held:  # the next call's turn comes once this one's outcome is stored
            end = await run.log.memoize(events.ToolFinished, path, make)
        if is_finished:
            run.log.emit(end)
        was_made = end.fault not in ("arguments", "refused")
        if end.error is None or (was_made and not tool.repeatable):
            frame.call_cache.record(CachedCall(path, key, tool.repeatable, end.value, end.error))
        if end.error is None:
            return end.value
        kind = StepError if end.fault in ("arguments", "raised") else DoNotRepeat
        raise kind(
            end.error, retryable=end.fault == "arguments" or (tool.repeatable and was_made and end.fault != "result")
        )

    is_retried = tool.repeatable and (begun or not is_decided)
    return await (run.retries.attempt(step, Attempt(), once) if is_retried else once(step, Attempt()))


def _arguments(tool: Tool, given: Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        return tool.arguments(given)
    except ValueError as error:
        raise StepError(f"bad arguments for {tool.signature.name}: {error}") from None


def _admit(run: RunContext, path: str, tool: Tool, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arguments as the tool takes them, if they are valid and the call has the approval that it needs."""
    name = tool.signature.name
    try:
        arguments = _arguments(tool, given)
    except StepError as error:
        run.log.emit(events.ToolFinished(path, name, None, str(error), "arguments"))
        raise
    repeats = run.earlier.may_repeat(name, given)
    if (repeats or tool.approval) and not run.log.cache.holds(events.Approved(path, name, given)):
        _pause(run, path, name, given, "repeat" if repeats else "approval")
    return arguments


def _pause(run: RunContext, path: str, name: str, given: Mapping[str, Any], why: PendingReason) -> NoReturn:
    run.pending.append(Pending(step=path, tool=name, arguments=jsontext.plain(given), reason=why))
    raise Paused(f"the call of {name} at step {path} {_WAITS_BECAUSE[why]}")


async def _invoke(
    frame: Frame, tool: Tool, intent: events.ToolStarted, arguments: Mapping[str, Any], turn: Turn
) -> events.ToolFinished:
    run, path, name, seconds = frame.run, intent.path, intent.name, frame.run.limits.tool_seconds

    def failed(fault: events.Fault, error: str) -> events.ToolFinished:
        return events.ToolFinished(path, name, None, f"{name} {error}", fault)

    if run.log.cache.holds(intent) and not tool.repeatable:
        _pause(run, path, name, intent.arguments, "interrupted")
    if not tool.repeatable and not await turn.is_free():
        return failed("refused", "is still busy with a call that timed out")
    if frame.siblings:
        frame.siblings.check()
    await run.log.announce(intent, lambda: run.budget.take_call(name))
    turn.begin(running := tool.start(arguments, run.tool_loop), seconds)
    watched = asyncio.wrap_future(running)
    try:
        finished, _ = await asyncio.wait([watched], timeout=seconds)
    finally:
        watched.cancel()
    if not finished:
        return failed("timeout", f"timed out: {past_limit('tool_seconds', seconds)}")
    if watched.cancelled():
        return failed("raised", "was cancelled")
    if isinstance(error := watched.exception(), OutcomeUnknown):
        return failed("lost", f"gave no answer: {error}")
    if error:
        return failed("raised", f"failed: {type(error).__name__}: {one_line(error)}")
    try:
        if (table := Table.of_frame(watched.result())) is not None:
            return events.ToolFinished(path, name, table, None)
        value = jsontext.from_compact(data := jsontext.compact(watched.result()), nan_is_null=True)
    except ValueError as problem:
        return failed("result", f"returned what is not JSON: {one_line(problem)}")
    # A result past `value_bytes` is still recorded, so that a resume with a higher limit need not call again.
    if len(data) > _STORABLE_BYTES:
        return failed("result", f"returned more than {_STORABLE_BYTES:,} bytes")
    return events.ToolFinished(path, name, value, None)
