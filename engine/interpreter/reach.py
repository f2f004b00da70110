"""What a list of instructions can do, through the loops, sub-tasks and routines within it."""

from collections.abc import Iterable, Iterator

from treadle.engine.interpreter.context import RunContext
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Routine
from treadle.engine.tools.sql.parsing import parse_query
from treadle.grammars.instructions import Call, Instruction, Loop, Read


def _reached(run: RunContext, instructions: Iterable[Instruction], seen: set[str]) -> Iterator[Instruction]:
    """The instructions that have no others within them. Each routine is entered once."""
    for instruction in instructions:
        name = instruction.name if isinstance(instruction, Call) else None
        if isinstance(instruction, Loop | Call) and instruction.do:
            yield from _reached(run, instruction.do, seen)
        elif not (name and isinstance(routine := run.callables[name], Routine)):
            yield instruction
        elif name not in seen:
            seen.add(name)
            yield from _reached(run, routine.program.instructions, seen)


def uses_model(run: RunContext, instructions: Iterable[Instruction]) -> bool:
    """Whether the instructions ask the model, and so could turn out differently on a retry.

    Tools have retries of their own.
    """
    return any(
        one.name is None if isinstance(one, Call) else isinstance(one, Read) and _has_leaves(one)
        for one in _reached(run, instructions, set())
    )


def _has_leaves(read: Read) -> bool:
    return bool(read.sql and parse_query(read.sql).has_leaves)


def may_have_effects(run: RunContext, instructions: Iterable[Instruction]) -> bool:
    """Whether the instructions call a tool that is not marked as repeatable."""
    names = {one.name for one in _reached(run, instructions, set()) if isinstance(one, Call) and one.name}
    return any(isinstance(tool := run.callables[name], Tool) and not tool.repeatable for name in names)
