"""Runs a frame whose instructions are written down."""

from collections.abc import Awaitable, Callable, Sequence

from treadle.engine.core import events
from treadle.engine.interpreter import operations, recorded
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.retries import MAX_ATTEMPTS
from treadle.engine.interpreter.values import Value
from treadle.grammars.errors import StepError
from treadle.grammars.instructions import Assert, Instruction, Return


class Skip(Exception):
    """A guard in a loop's body has passed over this item."""


async def in_frame(frame: Frame, work: Callable[[], Awaitable[Value]]) -> Value:
    """Records the start and the end of a frame's work."""
    frame.run.log.emit(events.FrameOpened(frame.path, frame.stack, frame.data, frame.by_model))
    try:
        value = await work()
    except StepError as error:
        frame.run.log.emit(events.FrameClosed(frame.path, None, str(error)))
        raise
    frame.run.log.emit(events.FrameClosed(frame.path, value.data, None))
    return value


def _gives_result(instruction: Instruction, following: Sequence[Instruction]) -> bool:
    into = getattr(instruction, "into", None)
    return all(isinstance(step, Return) and into and step.expr == into for step in following)


async def run_program(frame: Frame, instructions: Sequence[Instruction]) -> Value:
    """Executes written instructions, and gives the value that they return, or else the last value that one gave."""
    targets = {step.restart for step in instructions if isinstance(step, Assert)}
    saved: dict[int, tuple[dict[str, Value], int, int, Value]] = {}
    restarts: dict[int, int] = {}
    last, first_attempt = Value(None), frame.attempt
    while frame.counter < len(instructions):
        instruction = instructions[frame.counter]
        recorded.apply_fork(frame)
        frame.is_at_result = _gives_result(instruction, instructions[frame.counter + 1 : frame.counter + 2])
        if frame.counter in targets:
            saved[frame.counter] = (dict(frame.variables), len(frame.call_cache.entries), len(frame.loops), last)
        try:
            value = await operations.step(frame, instruction)
        except StepError as error:
            if not (isinstance(error, operations.AssertionFailed) and isinstance(instruction, Assert)):
                raise error.within(f"step {frame.step}") if not frame.path else error from None
            if instruction.restart is None and frame.is_body:
                raise Skip(str(error)) from None
            restarts[frame.counter] = restarts.get(frame.counter, 0) + 1
            failure = StepError(f"assert at step {frame.step} failed: {error}", retryable=instruction.restart is None)
            if instruction.restart is None or restarts[frame.counter] == MAX_ATTEMPTS:
                raise failure from None
            frame.run.retries.grant(frame.step, failure)
            frame.variables, calls, loops, last = saved[instruction.restart]
            # The assert has rejected what repeatable tools gave, so they run again. The others must not.
            frame.call_cache.release(calls, repeatable=False)
            del frame.loops[loops:]
            frame.attempt = frame.attempt.after(f"{error} ({error.detail})")
            frame.counter, frame.restarts = instruction.restart, frame.restarts + 1
            continue
        if isinstance(instruction, Return):
            return value
        if not isinstance(instruction, Assert):
            last = value
        elif frame.counter in restarts:
            frame.attempt = first_attempt
        frame.counter += 1
    return frame.result(last)
