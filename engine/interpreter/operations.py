"""One instruction, from counting it to recording what it changed."""

from dataclasses import replace

from treadle.engine import events
from treadle.engine.interpreter import calls, loops, reading
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.previews import describe
from treadle.engine.interpreter.values import Value, sources_of
from treadle.engine.journal.past import Unrecorded, ValueDifference
from treadle.engine.sandbox import too_large
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError
from treadle.grammars.expressions import variables_in
from treadle.grammars.instructions import Assert, Call, Instruction, Loop, Read, Return, Write


class AssertionFailed(StepError):
    """An assert's condition is false, which is not the same as its expression failing."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(message)
        self.detail = detail


async def step(frame: Frame, instruction: Instruction) -> Value:
    """Raises StepError, having changed no variable."""
    run, path = frame.run, frame.step
    run.emit(events.StepStarted(path, instruction, frame.stack, run.budget.take_instruction(frame)))
    made = len(frame.ledger.entries)
    try:
        _restore_failure(frame)
        value = await (_as_recorded if run.past.is_settled(path) else _execute)(frame, instruction)
        if not isinstance(instruction, Return) and jsontext.size(value.data) > run.limits.value_bytes:
            raise too_large(run.limits)
    except StepError as error:
        run.emit(
            events.StepFinished(
                path, instruction, {}, str(error), error.final, error.status == "limit", frame.ledger.paths(made)
            )
        )
        raise
    changed = {}
    if not isinstance(instruction, Assert | Return):
        frame.loops += value.loops
        if instruction.into:
            frame.variables[instruction.into] = value
            changed[instruction.into] = value.data
    run.emit(events.StepFinished(path, instruction, changed, None))
    return value


def _restore_failure(frame: Frame) -> None:
    """Raises a recorded failure that would not come again by itself: one of a limit, or of items racing each other."""
    past = frame.run.past
    if (end := past.get(events.StepFinished, frame.step)) and end.error:
        if end.limit or past.get(events.LoopStarted, end.path) or past.is_settled(end.path):
            for call in end.calls:
                frame.ledger.restore(past.entry(call))
            raise StepError(end.error, final=end.final, limit=end.limit)


async def _as_recorded(frame: Frame, instruction: Instruction) -> Value:
    """A step that another release finished keeps its value. Executing it only recovers its sources and its calls."""
    past = frame.run.past
    try:
        value = await _execute(frame, instruction)
    except (StepError, Unrecorded, ValueDifference):
        value = Value(None)
    if not (recorded := past.value_of(frame.step)) or (recorded[0] is not None and recorded[0] == value.data):
        return value
    missed = recorded[0] is None and (value.missed or "null" not in frame.returns.kinds)
    return Value(recorded[0], sources=value.sources, missed=missed, loops=value.loops)


async def _execute(frame: Frame, instruction: Instruction) -> Value:
    match instruction:
        case Read():
            return await reading.read(frame, instruction)
        case Write():
            return await _evaluate(frame, instruction.expr)
        case Call():
            return await calls.call(frame, instruction)
        case Loop():
            return await loops.loop(frame, instruction)
        case Assert():
            if not (await _evaluate(frame, f"bool(\n{instruction.expr}\n)")).data:
                seen = (f"{name} = {describe(frame.get(name).data, 600)}" for name in variables_in(instruction.expr))
                raise AssertionFailed(instruction.message or f"{instruction.expr} is false", "; ".join(seen))
            return Value(True)
        case Return():
            return frame.result(await _returned(frame, instruction))


async def _returned(frame: Frame, instruction: Return) -> Value:
    if instruction.error is not None:
        raise StepError(instruction.error)
    if instruction.expr is not None:
        return await _evaluate(frame, instruction.expr)
    return Value(instruction.value, sources=sources_of(frame.variables.values()), missed=frame.found_nothing)


async def _evaluate(frame: Frame, expr: str) -> Value:
    used = {name: frame.get(name) for name in variables_in(expr)}
    if expr in used:
        return replace(used[expr], loops=())
    variables = {name: value.data for name, value in used.items()}
    data = await frame.run.sandbox.evaluate(expr, variables, frame.run.limits)
    missed = data is None and any(value.missed for value in used.values())
    return Value(data, sources=sources_of(used.values()), missed=missed)
