"""Runs a frame whose instructions the model writes, one at a time."""

from dataclasses import replace
from functools import partial

from treadle.engine import events, paths
from treadle.engine.decoder import Output
from treadle.engine.interpreter import operations
from treadle.engine.interpreter.frame import Attempt, Frame
from treadle.engine.interpreter.options import Options
from treadle.engine.interpreter.run import Discarded
from treadle.engine.interpreter.summary import Summary
from treadle.engine.interpreter.values import Value
from treadle.grammars.errors import StepError, past_limit
from treadle.grammars.instructions import Instruction, Return
from treadle.grammars.steps import step_template


async def improvise(frame: Frame, task: str) -> Value:
    """Summarise, decode, execute, record, until the model returns."""
    summary = Summary(frame, task, await frame.run.decoder())
    options = Options(frame)
    while True:
        if frame.take_changes():
            summary.fold()
            options.forget()
        last = _check_room(frame)
        instruction, output = await _propose(frame, summary, options)
        calls = len(frame.ledger.entries)
        try:
            value = await operations.step(frame, instruction)
        except StepError as error:
            earlier = options.error
            options.failed(instruction, error)
            gave_up = isinstance(instruction, Return) and instruction.error is not None
            goes_on = frame.run.past.get(events.StepStarted, paths.following(frame.step))
            if last or gave_up or (options.is_lost and not goes_on):
                raise _ending(frame, error, earlier, last) from None
            frame.ledger.release(calls, failures=False)
            summary.record(instruction, output.tokens, error=str(error))
        else:
            if isinstance(instruction, Return):
                return value
            options.succeeded(instruction, value)
            summary.record(instruction, output.tokens, value.data)
        frame.counter += 1


def _limit(frame: Frame) -> str:
    name = "item_instructions" if frame.allowance else "instructions"
    return past_limit(name, getattr(frame.run.limits, name))


def _check_room(frame: Frame) -> bool:
    """Whether the next instruction is the last that the limits allow."""
    if frame.run.past.get(events.StepStarted, frame.step):
        return False
    if (left := frame.run.budget.instructions_left(frame)) < 1:
        raise StepError(_limit(frame), final=True, limit=True)
    return left == 1


def _ending(frame: Frame, error: StepError, earlier: StepError | None, last: bool) -> StepError:
    message = f"{error} (after: {earlier})" if earlier and str(earlier) != str(error) else str(error)
    if last:
        return StepError(f"{message}; {_limit(frame)}", final=True, limit=True)
    causes = [error, earlier] if earlier else [error]
    return StepError(message, final=any(e.final for e in causes), limit=any(e.status == "limit" for e in causes))


async def _propose(frame: Frame, summary: Summary, options: Options) -> tuple[Instruction, Output]:
    async def write(path: str, attempt: Attempt) -> tuple[Instruction, Output]:
        if attempt.number > first.number:
            summary.note(attempt.error)
        template = step_template(options.scope())
        recorded = frame.run.past.get(events.Decoded, path)
        accept = partial(options.accept, discarded=bool(recorded and recorded.discarded))
        return await frame.run.ask(path, await summary.prompt(path), template, attempt, accept)

    # Only the first step of a retried frame is sampled: that is enough to take another route.
    first = frame.attempt if not frame.counter else replace(frame.attempt, number=0)
    try:
        return await frame.run.retrying(frame.step + paths.WRITING, first, write)
    except Discarded as error:
        raise _ending(frame, error.within("the model wrote no usable instruction"), options.error, False) from None
