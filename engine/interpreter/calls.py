"""The `call` instruction: a tool, a routine or a sub-task."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from treadle.engine.interpreter import agent_loop, leaves, programs
from treadle.engine.interpreter.chain.driver import Chain
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.reach import uses_model
from treadle.engine.interpreter.retries import Attempt
from treadle.engine.interpreter.tool_calls import call_tool
from treadle.engine.interpreter.values import Value, sources_of
from treadle.engine.tools.call_cache import ToolCallCache
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Routine
from treadle.grammars.errors import StepError, Unconverged
from treadle.grammars.instructions import Call
from treadle.grammars.types import ValueType


async def call(frame: Frame, instruction: Call) -> Value:
    if instruction.name is None:
        return await _sub_task(frame, instruction)
    target = frame.run.callables[instruction.name]
    arguments = {key: Value(literal) for key, literal in instruction.args.items()}
    arguments |= {key: frame.referred(name) for key, name in instruction.references.items()}
    if isinstance(target, Tool):
        data = await call_tool(frame, target, {key: value.data for key, value in arguments.items()})
        return Value(data, sources=sources_of(arguments.values()))
    return await _routine(frame, target, arguments)


async def _routine(frame: Frame, routine: Routine, arguments: dict[str, Value]) -> Value:
    name, instructions = routine.signature.name, routine.program.instructions
    for key, kind in routine.parameters.items():
        try:
            arguments[key] = replace(arguments[key], data=kind.check(arguments[key].data))
        except ValueError as error:
            raise StepError(f"bad argument {key} for {name}: {error}") from None
    retry = uses_model(frame.run, instructions)
    return await _nested(
        frame, name, arguments, routine.returns, lambda new: programs.run_program(new, instructions), retry
    )


async def _sub_task(frame: Frame, instruction: Call) -> Value:
    task, written = str(instruction.task), instruction.do
    # A batch's row is an item too: it comes last in the prompt, after what all rows share.
    has_item = frame.is_body or (not frame.path and not frame.by_model and instruction.with_[-1:] == ["item"])
    given = {name: frame.get(name) for name in instruction.with_ if not (has_item and name == "item")}
    item = {"item": frame.get("item")} if has_item else {}
    if written:
        retry = uses_model(frame.run, written)
        return await _nested(
            frame, task, given | item, instruction.type, lambda new: programs.run_program(new, written), retry
        )
    if instruction.reason:
        return await _nested(frame, task, given | item, instruction.type, _chain, retry=False)
    if instruction.steps:
        return await _nested(frame, task, given | item, instruction.type, None, retry=True)
    frame.run.budget.check_depth(frame.depth)
    return await leaves.answer(frame, instruction, given, item.get("item"))


async def _chain(frame: Frame) -> Value:
    try:
        return await Chain(frame).finish()
    except Unconverged as error:
        raise StepError(str(error), retryable=False, limit=error.diagnosis == "rounds") from None


async def _nested(
    frame: Frame,
    title: str,
    variables: dict[str, Value],
    returns: ValueType,
    work: Callable[[Frame], Awaitable[Value]] | None,
    retry: bool,
) -> Value:
    """Runs `work` in a new frame. If `work` is None, an agent loop works on the task `title` there."""
    frame.run.budget.check_depth(frame.depth)
    call_cache = ToolCallCache(frame.call_cache)

    async def once(path: str, attempt: Attempt) -> Value:
        call_cache.release(0)
        new = frame.child(path, dict(variables), returns, attempt, call_cache)
        new.stack, new.by_model = (*frame.stack, title), work is None
        return await programs.in_frame(new, lambda: work(new) if work else agent_loop.run_agent_loop(new, title))

    try:
        return await (
            frame.run.retries.attempt(frame.step, frame.attempt, once) if retry else once(frame.step, frame.attempt)
        )
    except StepError as error:
        raise error if str(error).startswith(f"in {title[:40]!r}") else error.within(f"in {title[:40]!r}") from None
