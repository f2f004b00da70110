"""The agent loop: a frame whose instructions the model writes, one at a time."""

from dataclasses import replace
from functools import partial

from treadle.engine.core import paths
from treadle.engine.core.outputs import Output
from treadle.engine.data.table import Table
from treadle.engine.interpreter import operations, recorded
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.model import Form
from treadle.engine.interpreter.retries import Attempt, Discarded
from treadle.engine.interpreter.shaping import is_blank
from treadle.engine.interpreter.step_policy import StepPolicy
from treadle.engine.interpreter.values import Value
from treadle.engine.prompts.steps import FrameView, PromptBuilder
from treadle.grammars.errors import StepError, past_limit
from treadle.grammars.instructions import Instruction, Return
from treadle.grammars.steps import is_final, step_template
from treadle.grammars.template import Template


async def run_agent_loop(frame: Frame, task: str) -> Value:
    """Builds the prompt, decodes an instruction, executes it and records it, until the model returns."""
    builder = PromptBuilder(_view(frame, task), await frame.run.model.decoder(), frame.run.model.thinking)
    policy = StepPolicy(frame)
    implied: Return | None = None
    while True:
        if recorded.apply_fork(frame):
            builder.fold()
            policy.forget()
            implied = None
        last = _check_room(frame)
        instruction, output = (implied, Output()) if implied else await _propose(frame, builder, policy)
        implied = None
        calls = len(frame.call_cache.entries)
        try:
            value = await operations.step(frame, instruction)
        except StepError as error:
            earlier = policy.error
            policy.failed(instruction, error)
            gave_up = isinstance(instruction, Return) and instruction.error is not None
            goes_on = recorded.instruction_at(frame, paths.following(frame.step))
            if last or gave_up or (policy.is_lost and not goes_on):
                raise _ending(frame, error, earlier, last) from None
            frame.call_cache.release(calls, failures=False)
            # Shown its own failed query, a model mostly writes the same one again.
            builder.record(instruction, [] if getattr(instruction, "sql", None) else output.tokens, error=str(error))
        else:
            if isinstance(instruction, Return):
                return value
            policy.succeeded(instruction, value)
            builder.record(instruction, output.tokens, value.data)
            if isinstance(value.data, Table) and is_final(output.text) and not is_blank(value.data):
                implied = Return(op="return", expr=getattr(instruction, "into", None))
        frame.counter += 1


def _view(frame: Frame, task: str) -> FrameView:
    run = frame.run
    signatures = {name: target.signature for name, target in run.callables.items()}
    folders = {name: folder.names for name, folder in run.folders.items()}
    in_item, error = frame.allowance is not None, frame.attempt.error
    return FrameView(task, frame.returns, frame.data, signatures, folders, run.labels, in_item, error, run.tables.of)


def _limit(frame: Frame) -> str:
    name = "item_instructions" if frame.allowance else "instructions"
    return past_limit(name, getattr(frame.run.limits, name))


def _check_room(frame: Frame) -> bool:
    """Whether the next instruction is the last that the limits allow. Raises StepError if they allow none."""
    if recorded.instruction_at(frame, frame.step):
        return False
    if (left := frame.instructions_left) < 1:
        raise StepError(_limit(frame), retryable=False, limit=True)
    return left == 1


def _ending(frame: Frame, error: StepError, earlier: StepError | None, last: bool) -> StepError:
    message = f"{error} (after: {earlier})" if earlier and str(earlier) != str(error) else str(error)
    if last:
        return StepError(f"{message}; {_limit(frame)}", retryable=False, limit=True)
    causes = [error, earlier] if earlier else [error]
    return StepError(
        message, retryable=all(e.retryable for e in causes), limit=any(e.status == "limit" for e in causes)
    )


async def _propose(frame: Frame, builder: PromptBuilder, policy: StepPolicy) -> tuple[Instruction, Output]:
    model, form = frame.run.model, Form(policy.accept, recorded=recorded.instruction_at(frame, frame.step))

    async def prompt(path: str, attempt: Attempt) -> tuple[list[int], Template]:
        if attempt.number > first.number:
            builder.note(attempt.error)
        return await builder.prompt(frame.data, partial(model.reply_to, path, frame.attempt)), step_template(
            policy.scope()
        )

    # Only the first step of a retried frame is sampled: that is enough to take another route.
    first = frame.attempt if not frame.counter else replace(frame.attempt, number=0)
    try:
        return await model.ask(frame.step + paths.WRITING, first, prompt, form)
    except Discarded as error:
        raise _ending(frame, error.within("the model wrote no usable instruction"), policy.error, False) from None
