"""A run's events as its call tree, with the variables that each step saw."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from treadle.engine.core import collector, events, paths
from treadle.engine.core.items import loop_item, loop_rows
from treadle.engine.journal.history import History
from treadle.grammars.errors import UsageError
from treadle.grammars.instructions import Assert, Instruction, Loop

E = TypeVar("E")


@dataclass(slots=True)
class Node:
    """A step, a round of a chain, an item of a loop, or the run itself."""

    path: str
    start: float
    end: float
    item: int | None = None
    written: float | None = None
    """When the model had finished writing the instruction."""
    instruction: Instruction | None = None
    is_round: bool = False
    stack: Sequence[str] = ()
    before: Mapping[str, Any] = field(default_factory=dict)
    changed: Mapping[str, Any] = field(default_factory=dict)
    result: tuple[Any, ...] = ()
    """The value of a return or an item, once it has one."""
    finished: bool = False
    error: str | None = None
    own: list[events.Event] = field(default_factory=list)
    """The node's model outputs, tool calls, approvals, retries and the like."""
    children: list[Node] = field(default_factory=list)

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self.own if isinstance(event, kind)]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


class Tree:
    """A stored run's nodes, looked up by path."""

    @collector.paused()
    def __init__(self, history: History) -> None:
        self._history = history
        self.root = Node("", 0.0, history.seconds)
        self._nodes = {"": self.root}
        self._frames: dict[str, Mapping[str, Any]] = {}
        self._latest: dict[str, Node] = {}
        self._restarts: dict[tuple[str, int], Mapping[str, Any]] = {}
        self._entries: dict[str, list[Any]] = {}
        for _, at, event in history.standing:
            if isinstance(event, events.Decoded):  # it is noted when it ends
                self._node(event.path, max(at - event.output.seconds, 0.0))
            self._take(node := self._node(event.path, at), event)
            if isinstance(event, events.StepStarted) and node.of(events.Decoded):
                node.written = at
        for node in self._nodes.values():
            if node.children and node.children[0].item is not None:
                node.children.sort(key=lambda child: child.item or 0)

    def __getitem__(self, path: str) -> Node:
        if not path or path not in self._nodes:
            name = self._history.name
            raise UsageError(f"the run {name} has no step {path}; `treadle show {name}` lists its steps")
        return self._nodes[path]

    def _node(self, path: str, at: float) -> Node:
        """The node that a path belongs to. That node and those around it are extended to last until `at` or later."""
        node = self.root
        for step in paths.steps_around(path):
            item = paths.item_of(path, step)
            for place, index in [(step, None), *([] if item is None else [(f"{step}:{item}", item)])]:
                if place not in self._nodes:
                    self._nodes[place] = Node(place, at, at, index)
                    node.children.append(self._nodes[place])
                node = self._nodes[place]
                node.end = max(node.end, at)
        return node

    def _take(self, node: Node, event: events.Event) -> None:
        frame = paths.frame_of(event.path)
        match event:
            case events.FrameOpened():
                self._frames[event.path] = event.variables
            case events.VariablesSet():
                self._frames[frame] = {**self._variables(frame), **event.variables}
                node.own.append(event)
            case events.StepStarted():
                node.instruction, node.stack, node.before = event.instruction, event.stack, self._variables(frame)
                self._restarts[frame, paths.counter_of(event.path)] = node.before
                self._latest[frame] = node
            case events.StepFinished():
                node.finished, node.changed, node.error = True, event.changed, event.error
                self._frames[frame] = {**node.before, **event.changed}
                if event.error and isinstance(step := event.instruction, Assert) and step.restart is not None:
                    self._frames[frame] = self._restarts[frame, step.restart]
            case events.RoundStarted():
                node.is_round, node.stack, node.before = True, event.stack, event.state
                self._latest[frame] = node
            case events.RoundFinished():
                node.finished, node.error = True, event.problem
                node.changed = {name: value for name, value in event.state.items() if value != node.before[name]}
                node.own.append(event)
            case events.FrameClosed() if not event.error and event.path in self._latest:
                self._latest[event.path].result = (event.value,)
            case events.ItemFinished() if node.item is not None:
                node.finished, node.result = True, (event.value,)
                node.own.append(event)
            case _ if node is not self.root:
                node.own.append(event)

    def _variables(self, frame: str) -> Mapping[str, Any]:
        """A frame's variables at this point in the events.

        A loop's body has no event of its own to open it: it sees the loop's variables, and its item.
        """
        if frame not in self._frames:
            loop = self._nodes[paths.steps_around(frame)[-1]]
            if loop.path not in self._entries:
                self._entries[loop.path] = _items(loop)
            self._frames[frame] = {
                **loop.before,
                "item": self._entries[loop.path][paths.item_of(frame, loop.path) or 0],
            }
        return self._frames[frame]


def _items(node: Node) -> list[Any]:
    loop = node.instruction
    assert isinstance(loop, Loop)
    if isinstance(source := node.before[loop.over], str):
        ends = [0, *accumulate(node.of(events.LoopStarted)[0].lengths)]
        return [source[begin:end] for begin, end in pairwise(ends)]
    return [loop_item(row, loop.field) for row in loop_rows(source)]
