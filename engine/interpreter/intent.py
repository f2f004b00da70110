"""Keeps a task that only asks a question from changing anything.

Among its steps a model reaches for whichever tool is at hand. Asked apart, it can tell a plain question from an order.
"""

from treadle.engine.interpreter import recorded
from treadle.engine.interpreter.call_checks import callee
from treadle.engine.interpreter.frame import Frame
from treadle.engine.interpreter.reach import may_have_effects
from treadle.engine.prompts.check_texts import by_example
from treadle.engine.prompts.wording import say
from treadle.grammars.errors import StepError
from treadle.grammars.instructions import Instruction

_SURELY = 0.8


class Unasked(StepError):
    """The model wrote a call that would change something, for a task that asks for no change."""


async def check_asked(frame: Frame, instruction: Instruction) -> None:
    """Raises Unasked for such a call of a tool or a routine, or a loop of them.

    Tools that are not marked may well be look-ups. A step that another release began is not checked.
    """
    run = frame.run
    if not ((name := callee(instruction)) and may_have_effects(run, [instruction])):
        return
    if run.log.cache.is_foreign and recorded.instruction_at(frame, frame.step):
        return
    decoder, signature = await run.model.decoder(), run.callables[name].signature
    if await run.model.check(f"{frame.step}c", by_example(decoder, "changes", signature.brief), False) < _SURELY:
        return
    # Put before an order, a paragraph of standing instructions makes it look like no order.
    for index, text in enumerate(filter(None, (frame.request, run.system))):
        turn = by_example(decoder, "wants_change", text)
        if await run.model.check(f"{frame.step}a{index}", turn, presumed=True) >= 1 - _SURELY:
            return
    raise Unasked(say("unasked", name=name), retryable=False)
