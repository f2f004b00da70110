"""Whether a task is for its tools, which the model is asked before its first step.

Within a step it would use the nearest tool, decline as an example does, or make an answer up.
"""

from collections.abc import Callable

from treadle.engine.core import events, paths
from treadle.engine.interpreter import recorded
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.step_policy import StepPolicy
from treadle.engine.prompts.check_texts import about_a_task, by_example
from treadle.engine.prompts.steps import PromptBuilder

_SURELY, _LIKELY, _FEW_TOOLS = 0.8, 0.5, 16


async def weigh_tools(frame: Frame, task: str, builder: PromptBuilder, policy: StepPolicy) -> None:
    """Has the frame's steps follow the model's answers.

    It is asked only where tools are all that the frame has, and are so few that it will not overlook one.
    """
    run, decoder = frame.run, await frame.run.model.decoder()
    if frame.variables or run.folders or all(target.signature.tests_code for target in run.callables.values()):
        return
    is_begun = recorded.has(run, events.Decoded, frame.step + paths.WRITING)

    async def asked(key: str, turn: Callable[[], list[int]], is_wanted: bool = True) -> float | None:
        """None if it is not asked, as in a step that was recorded without the question."""
        if (is_wanted and not is_begun) or recorded.has(run, events.Decoded, frame.step + key):
            return await run.model.check(frame.step + key, turn(), presumed=True)
        return None

    if (fit := await asked("f", builder.tools_check, len(run.callables) <= _FEW_TOOLS)) is None:
        return
    # Urged to call, a model would carry an order out with the wrong tool. A question can change nothing.
    is_order = await asked("q", lambda: by_example(decoder, "wants_change", task), _LIKELY < fit <= _SURELY)
    if fit > _SURELY or (is_order is not None and is_order < 1 - _SURELY):
        builder.advise("tools_fit")
    elif (needs_none := await asked("n", lambda: about_a_task(decoder, "needs_none", task, "tools_rules"))) is not None:
        policy.tools_fit, policy.needs_tool = fit >= 1 - _SURELY, needs_none <= _LIKELY
        if not (policy.needs_tool and policy.tools_fit):
            builder.advise("no_fitting_tool" if policy.needs_tool else "no_tool_needed")
