"""The words for a node of the call tree, which the text and the page share."""

from collections.abc import Iterator
from typing import Any

from treadle.engine.core import events, paths
from treadle.engine.core.previews import describe
from treadle.engine.journal.tree import Node
from treadle.grammars.instructions import Assert, Call, Instruction, Loop, Read, Return, Write

_SHORT = 80
_UNFINISHED = {"running": "running", "paused": "waits for a person", "stopped": "unfinished"}


def action(instruction: Instruction) -> str:
    match instruction:
        case Read(sql=str(sql)):
            return f"read {' '.join(sql.split())}"
        case Read(source=source, find=find):
            return f"read {source}" + (f" for {describe(find if isinstance(find, str) else find.var)}" if find else "")
        case Write(expr=expr) | Assert(expr=expr) | Return(expr=str(expr)):
            return f"{instruction.op} {expr}"
        case Call(name=str(name)):
            names = instruction.references
            given = (f"{key}={names.get(key) or describe(value, 40)}" for key, value in instruction.args.items())
            return f"call {name}({', '.join(given)})"
        case Call(task=task):
            verb = "reason" if instruction.reason else "sub-task" if instruction.steps or instruction.do else "ask"
            return f"{verb} {describe(task)}"
        case Loop(over=over, field=field):
            return f"loop over {over}" + (f"[{field!r}]" if field else "")
        case Return(error=error, value=value):
            return "give up" if error else f"return {describe(value, _SHORT)}"


def heading(node: Node) -> str:
    if node.instruction:
        return action(node.instruction)
    if node.is_round:
        return f"round {paths.counter_of(node.path) + 1}"
    if node.item is not None:
        return f"item {node.item}"
    return {"running": "the model is writing", "done": "find evidence"}.get(node.state, "(no instruction written)")


def outcome(node: Node) -> str:
    if node.error:
        return f"error: {node.error}"
    if node.skipped is not None:
        return f"skipped: {node.skipped}"
    if not node.finished and (loops := node.of(events.LoopStarted)) and isinstance(node.instruction, Loop):
        return f"{_UNFINISHED[node.state]}: {sum(i.finished for i in node.children)} of {loops[0].items} items ended"
    if not node.finished:
        return _UNFINISHED[node.state]
    if node.is_round:
        state = {**node.before, **node.changed}
        ending = "finished" if state["is_finished"] else f"open doubts: {len(state['remaining_doubts'])}"
        return f"{describe(state['stable_conclusion'], _SHORT)} ({ending})"
    if node.result:
        return describe(node.result[0], _SHORT)
    return ", ".join(f"{name} = {describe(value, _SHORT)}" for name, value in node.changed.items())


def remarks(node: Node) -> Iterator[tuple[Any, ...]]:
    """What happened within a node, apart from its model outputs: some words, and the value that they lead up to."""
    for event in node.own:
        match event:
            case events.VariablesSet():
                yield from ((f"a fork set {name} =", value) for name, value in event.variables.items())
            case events.Approved():
                yield (f"{event.name} was approved",)
            case events.ToolStarted():
                yield f"{event.name} was called with", event.arguments
            case events.ToolFinished():
                yield (event.error,) if event.error else (f"{event.name} gave", event.value)
            case events.Checked() if event.changes:
                yield f"the check said {event.action}", event.changes
            case events.Checked():
                yield (f"the check said {event.action} {event.note}",)
            case events.RoundFinished(problem=str(problem)):
                yield (f"{event.path} was rolled back: {problem}",)
            case events.Retried():
                yield (f"retry {event.path}: {event.reason}",)
            case events.ItemFinished(probability=float(probability)):
                yield "probability", round(probability, 4)
