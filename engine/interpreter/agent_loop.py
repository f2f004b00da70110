"""The agent loop: a frame whose instructions the model writes, one step at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from treadle.engine.core import paths
from treadle.engine.data.table import Table
from treadle.engine.interpreter import operations, recorded
from treadle.engine.interpreter.chunks import concurrently
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.model import Form
from treadle.engine.interpreter.pairing import explained, pairing
from treadle.engine.interpreter.retries import Attempt, Discarded
from treadle.engine.interpreter.shaping import is_blank
from treadle.engine.interpreter.step_policy import StepPolicy
from treadle.engine.interpreter.tool_fit import weigh_tools
from treadle.engine.interpreter.values import Value
from treadle.engine.prompts.steps import FrameView, PromptBuilder
from treadle.engine.prompts.wording import say
from treadle.engine.tools.functions import Tool
from treadle.grammars.errors import StepError, past_limit
from treadle.grammars.instructions import Call, Instruction, Return
from treadle.grammars.shorthand import Step, is_picking
from treadle.grammars.steps import step_template
from treadle.grammars.template import Template


async def run_agent_loop(frame: Frame, task: str) -> Value:
    """Builds the prompt, decodes a step, executes its instructions and records them, until the model returns."""
    frame.request = frame.request or task
    builder = PromptBuilder(_view(frame, task), await frame.run.model.decoder(), frame.run.model.thinking)
    policy = StepPolicy(frame, builder.shown)
    await weigh_tools(frame, task, builder, policy)
    step = Step(())
    while True:
        if recorded.apply_fork(frame):
            builder.fold()
            policy.forget()
            step = Step(())
        last = _check_room(frame)
        step, tokens = (step, []) if step.instructions else await _propose(frame, builder, policy)
        frame.is_at_result = step.final
        together = step.instructions[: _concurrent(frame, step)]
        step = replace(step, instructions=step.instructions[len(together) :])
        for instruction, outcome in zip(together, await _execute(frame, together), strict=True):
            if isinstance(outcome, StepError):
                _note_failure(frame, policy, instruction, outcome, last)
                # Shown its own failed query or condition, a model mostly writes the same one again.
                is_hidden = getattr(instruction, "sql", None) or is_picking(instruction)
                builder.note(explained(frame, instruction, outcome), [] if is_hidden else tokens)
                if skipped := [later.name for later in step.instructions if isinstance(later, Call) and later.name]:
                    builder.note(say("skipped", names=", ".join(skipped)), [])
                step = Step(())
            elif isinstance(instruction, Return):
                return outcome
            else:
                policy.succeeded(instruction, outcome)
                builder.record(instruction, tokens, outcome.data)
                if step.final and not (_is_fruitless(outcome) or _leaves_a_choice(frame, outcome)):
                    step = Step([Return(op="return", expr=getattr(instruction, "into", None))])
                elif paired := pairing(frame, instruction):
                    step = Step(paired)
            if getattr(instruction, "sql", None) and not policy.material.rows_shown and _is_fruitless(outcome):
                policy.material.rows_shown = builder.show_rows()
            frame.counter, tokens = frame.counter + 1, []


def _is_fruitless(outcome: Value | StepError) -> bool:
    """Whether a query failed or found nothing, as it does over cells that are not what they seemed to be."""
    return isinstance(outcome, StepError) or (isinstance(outcome.data, Table) and is_blank(outcome.data))


def _leaves_a_choice(frame: Frame, outcome: Value) -> bool:
    """Whether a text is asked for and a query gave one row of several cells, such as a name and its count."""
    rows = outcome.data
    return frame.returns.kinds == {"string"} and isinstance(rows, Table) and len(rows) == 1 < len(rows.names)


def _concurrent(frame: Frame, step: Step) -> int:
    """How many of a step's instructions run at once: all if they are calls without effects, and else one."""
    for index, instruction in enumerate(step.instructions):
        target = frame.run.callables.get(getattr(instruction, "name", None) or "")
        is_forked = index and recorded.fork_changes(replace(frame, counter=frame.counter + index))
        if is_forked or not (isinstance(target, Tool) and target.repeatable):
            return 1
    return len(step.instructions)


async def _execute(frame: Frame, instructions: Sequence[Instruction]) -> list[Value | StepError]:
    calls = len(frame.call_cache.entries)

    async def one(index: int) -> Value | StepError:
        try:
            return await operations.step(replace(frame, counter=frame.counter + index), instructions[index])
        except StepError as error:
            return error

    if len(instructions) == 1:
        outcomes = [await one(0)]
    else:
        outcomes = await concurrently(frame.run, len(instructions), one)
        for name in (getattr(instruction, "into", "") for instruction in instructions):
            if name in frame.variables:  # so that their order does not depend on which call ended first
                frame.variables[name] = frame.variables.pop(name)
    if any(isinstance(outcome, StepError) for outcome in outcomes):
        frame.call_cache.release(calls, failures=False)
    return outcomes


def _note_failure(frame: Frame, policy: StepPolicy, instruction: Instruction, error: StepError, last: bool) -> None:
    """Raises StepError if the frame cannot go on after it."""
    earlier = policy.error
    policy.failed(instruction, error)
    gave_up = isinstance(instruction, Return) and instruction.error is not None
    goes_on = recorded.instruction_at(frame, paths.following(frame.step))
    if last or gave_up or (policy.is_lost and not goes_on):
        raise _ending(frame, error, earlier, last)


def _view(frame: Frame, task: str) -> FrameView:
    run, error = frame.run, frame.attempt.error
    signatures = {name: target.signature for name, target in run.callables.items()}
    folders = {name: folder.names for name, folder in run.folders.items()}
    return FrameView(task, frame.returns, frame.data, signatures, folders, run.labels, run.system, error, run.tables.of)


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


async def _propose(frame: Frame, builder: PromptBuilder, policy: StepPolicy) -> tuple[Step, list[int]]:
    """The model's next step, and the tokens that it was written in."""
    model, begun = frame.run.model, recorded.instruction_at(frame, frame.step)

    async def prompt(path: str, attempt: Attempt) -> tuple[list[int], Template]:
        if attempt.number > first.number:
            builder.note(attempt.error, [])
        tokens = await builder.prompt(frame.data, partial(model.reply_to, path, frame.attempt))
        return tokens, step_template(policy.scope())

    # Only the first step of a retried frame is sampled: that is enough to take another route.
    first = frame.attempt if not frame.counter else replace(frame.attempt, number=0)
    form = Form(policy.accept, recorded=partial(_as_recorded, policy, begun) if begun else None)
    try:
        step, output = await model.ask(frame.step + paths.WRITING, first, prompt, form)
    except Discarded as error:
        raise _ending(frame, error.within("the model wrote no usable instruction"), policy.error, False) from None
    return step, output.tokens


def _as_recorded(policy: StepPolicy, begun: Instruction, text: str) -> Step:
    """A step that began with a recorded instruction, which stands even if the text is now read otherwise."""
    try:
        step = policy.parse(text)
    except ValueError:
        return Step([begun])
    return replace(step, instructions=[begun, *step.instructions[1:]])
