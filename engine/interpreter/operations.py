"""One instruction, from counting it to recording what it changed."""

from dataclasses import replace
from functools import partial

from treadle.engine.core import events, large, waits
from treadle.engine.core.previews import describe
from treadle.engine.interpreter import calls, intent, loops, queries, reading, recorded
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.values import Value, sources_of
from treadle.engine.tools.sandbox import too_large
from treadle.grammars.errors import StepError
from treadle.grammars.expressions import variables_in
from treadle.grammars.instructions import Assert, Call, Instruction, Loop, Read, Return, Write
from treadle.grammars.jsontext import Rows


class AssertionFailed(StepError):
    """An assert's condition is false, which is not the same as its expression failing."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(message)
        self.detail = detail


async def step(frame: Frame, instruction: Instruction) -> Value:
    """Counts, executes and records one instruction. On failure it raises StepError, having changed no variable."""
    run, path = frame.run, frame.step
    frame.start_step(partial(events.StepStarted, path, instruction, frame.stack))
    frame.instruction = instruction
    made = len(frame.call_cache.entries)
    try:
        with waits.counted() as waited:
            value = await recorded.outcome(frame, lambda: _execute(frame, instruction))
        most = run.limits.memory_bytes if isinstance(value.data, Rows) else run.limits.value_bytes
        if not isinstance(instruction, Return) and await large.size(value.data) > most:
            raise too_large(run.limits)
    except StepError as error:
        run.log.emit(
            events.StepFinished(
                path,
                instruction,
                {},
                str(error),
                not error.retryable,
                error.status == "limit",
                frame.call_cache.paths(made),
                waited(),
            )
        )
        raise
    changed = {}
    if not isinstance(instruction, Assert | Return):
        frame.loops += value.loops
        if instruction.into:
            frame.variables[instruction.into] = replace(value, origin=instruction)
            changed[instruction.into] = value.data
    run.log.emit(events.StepFinished(path, instruction, changed, None, waited=waited()))
    return value


async def _execute(frame: Frame, instruction: Instruction) -> Value:
    if frame.by_model:
        await intent.check_asked(frame, instruction)
    match instruction:
        case Read(sql=str(sql)):
            return await queries.query(frame, sql)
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
    return Value(instruction.value, sources=sources_of(frame.variables.values()), not_found=frame.found_nothing)


async def _evaluate(frame: Frame, expr: str) -> Value:
    used = {name: frame.get(name) for name in variables_in(expr)}
    if expr in used:
        return replace(used[expr], loops=())
    variables = {name: value.data for name, value in used.items()}
    data = await frame.run.sandbox.evaluate(
        expr, variables, frame.run.limits, frame.siblings.shared(used) if frame.siblings else ()
    )
    not_found = data is None and any(value.not_found for value in used.values())
    return Value(data, sources=sources_of(used.values()), not_found=not_found)
