"""Calls a tool, within its quota and its time, and at most once unless it is safe to repeat."""

import asyncio
from collections.abc import Mapping
from typing import Any

from treadle.engine import events
from treadle.engine.interpreter.frame import Attempt, Frame
from treadle.engine.interpreter.ledger import Entry
from treadle.engine.interpreter.run import Run
from treadle.engine.tools.functions import Tool
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError, one_line, past_limit

_FIRST_PAUSE = 0.05


class ToolTimeout(StepError):
    """The call was given up on, but may still take effect."""


async def call_tool(frame: Frame, tool: Tool, given: Mapping[str, Any]) -> Any:
    run, name = frame.run, tool.signature.name
    key = (name, jsontext.fingerprint(given))
    if entry := frame.ledger.reuse(key):
        if entry.error is not None:
            raise StepError(entry.error, final=True)
        return entry.value

    async def once(path: str, attempt: Attempt) -> Any:
        if attempt.number:
            await asyncio.sleep(_FIRST_PAUSE * 4 ** (attempt.number - 1))
        return await _invoke(run, path, tool, given)

    try:
        tool.arguments(given)
    except ValueError as error:
        raise StepError(f"bad arguments for {name}: {error}") from None
    if tool.repeatable:
        value = await run.retrying(frame.step, Attempt(), once)
    else:
        try:
            async with run.tool_turns[name]:
                value = await once(frame.step, Attempt())
        except StepError as error:
            frame.ledger.record(Entry(key, False, None, str(error)))
            error.final = True
            raise
    frame.ledger.record(Entry(key, tool.repeatable, value, None))
    return value


async def _invoke(run: Run, path: str, tool: Tool, given: Mapping[str, Any]) -> Any:
    name = tool.signature.name
    if (earlier := run.unfinished_calls.get(name)) and not earlier.done():
        raise StepError(f"{name} is still busy with a call that timed out")
    run.budget.take_call(name)
    run.emit(events.ToolStarted(path, name, given, tool.repeatable))
    try:
        value = await _outcome(run, tool, given)
    except StepError as error:
        run.emit(events.ToolFinished(path, name, None, str(error)))
        raise
    run.emit(events.ToolFinished(path, name, value, None))
    return value


async def _outcome(run: Run, tool: Tool, given: Mapping[str, Any]) -> Any:
    name, seconds = tool.signature.name, run.limits.tool_seconds
    running = tool.start(tool.arguments(given), run.tool_loop)
    watched = asyncio.wrap_future(running)
    try:
        finished, _ = await asyncio.wait([watched], timeout=seconds)
    finally:
        watched.cancel()
    if not finished:
        if not tool.repeatable:
            run.unfinished_calls[name] = running
        raise ToolTimeout(f"{name} timed out: {past_limit('tool_seconds', seconds)}")
    if watched.cancelled():
        raise StepError(f"{name} was cancelled")
    if error := watched.exception():
        raise StepError(f"{name} failed: {type(error).__name__}: {one_line(error)}")
    try:
        return jsontext.plain(watched.result())
    except ValueError as problem:
        raise StepError(f"{name} returned what is not JSON: {one_line(problem)}", final=True) from None
