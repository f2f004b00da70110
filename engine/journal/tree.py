"""A run's events as its call tree, with the variables that each step saw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Literal

from treadle.engine.core import collector, events, paths
from treadle.engine.core.items import loop_item, loop_rows
from treadle.engine.journal.history import History
from treadle.grammars.errors import UsageError
from treadle.grammars.instructions import Assert, Instruction, Loop

State = Literal["done", "failed", "skipped", "running", "paused", "stopped"]
"""How a node stands. A paused one waits for a person, and a stopped one was cut off before it could end."""


@dataclass(slots=True)
class Node:
    """A step, a round of a chain, an item of a loop, or the run itself."""

    path: str
    start: float
    end: float
    item: int | None = None
    row: tuple[Any, ...] = ()
    """For an item of a loop, its whole row, of which the loop's body may see only one field."""
    begun: float | None = None
    """When the instruction or the round began. The time before that is the model's, which wrote it."""
    waited: float = 0.0
    """How long the instruction then waited for a free worker."""
    instruction: Instruction | None = None
    is_round: bool = False
    stack: Sequence[str] = ()
    before: Mapping[str, Any] = field(default_factory=dict)
    changed: Mapping[str, Any] = field(default_factory=dict)
    result: tuple[Any, ...] = ()
    """The value of a return or an item, once it has one."""
    state: State = "stopped"
    error: str | None = None
    skipped: str | None = None
    """For an item that was skipped, and for the assert that skipped it, the reason."""
    own: list[events.Event] = field(default_factory=list)
    """The node's model outputs, tool calls, approvals, retries and the like."""
    times: list[float] = field(default_factory=list)
    """When each of those happened."""
    children: list[Node] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed", "skipped")

    def of[E](self, kind: type[E]) -> list[E]:
        return [event for event in self.own if isinstance(event, kind)]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


class Tree:
    """A stored run's nodes, looked up by path."""

    @collector.paused()
    def __init__(self, history: History, quiet_seconds: float = 0.0) -> None:
        """`quiet_seconds` is how long a run that is in progress has gone on since its last event."""
        self._history = history
        self.root = Node("", 0.0, history.seconds + quiet_seconds)
        self._nodes: dict[str, Node] = {}
        self._places: dict[str, Node] = {}
        self._frames: dict[str, Mapping[str, Any]] = {}
        self._latest: dict[str, Node] = {}
        self._writing: dict[str, float] = {}
        self._restarts: dict[tuple[str, int], Mapping[str, Any]] = {}
        self._rows: dict[str, list[Any]] = {}
        for _, at, event in history.standing:
            if isinstance(event, events.Decoded):  # it is noted when it ends
                self._node(event.path, max(at - event.output.seconds, 0.0))
                if not paths.steps_around(event.path):
                    self._add_quoting(event, at)
                    continue
            node = self._places[event.path] = self._node(event.path, at)
            self._take(node, event, at)
        if not (pending := history.result.pending):
            self._add_unwritten()
        for call in pending:
            for node in self.lineage(call.step):
                node.state = "paused"
        self._settle(self.root, is_cut_off=True)

    def __getitem__(self, path: str) -> Node:
        """The node with this path, or the one that an event with this path belongs to, as `3w@1` belongs to 3."""
        if (node := self._nodes.get(path) or self._places.get(path, self.root)) is self.root:
            name = self._history.name
            raise UsageError(f"the run {name} has no step {path}; `treadle show {name}` lists its steps")
        return node

    def lineage(self, path: str) -> list[Node]:
        """The nodes that a path lies within, from the outermost to its own."""
        return [self._nodes[place] for place, _ in _places_around(path) if place in self._nodes]

    def stopping_point(self) -> Node | None:
        """The innermost node at which a run that is not done has failed, has paused or was cut off."""
        node = self.root
        while children := node.children:
            is_loop = children[0].item is not None
            failed = [child for child in (children if is_loop else children[-1:]) if child.state == "failed"]
            unfinished = [child for child in children if not child.finished]
            if not (found := failed + unfinished if node.state == "failed" else unfinished + failed):
                break
            node = found[0]
        return None if node is self.root else node

    def _node(self, path: str, at: float) -> Node:
        """The node that a path belongs to. That node and those around it are extended to last until `at` or later."""
        node = self.root
        for place, index in _places_around(path):
            if place not in self._nodes:
                self._nodes[place] = Node(place, at, at, index)
                node.children.append(self._nodes[place])
            node = self._nodes[place]
            node.end = max(node.end, at)
        return node

    def _take(self, node: Node, event: events.Event, at: float) -> None:
        frame = paths.frame_of(event.path)
        match event:
            case events.FrameOpened():
                self._frames[event.path] = event.variables
                if event.by_model:
                    self._writing[event.path] = at
                return
            case events.FrameClosed():
                self._close(event)
                return
            case events.VariablesSet():
                self._frames[frame] = {**self._variables(frame), **event.variables}
            case events.StepStarted():
                node.instruction, node.stack, node.before = event.instruction, event.stack, self._variables(frame)
                self._restarts[frame, paths.counter_of(event.path)] = node.before
                self._latest[frame], node.begun = node, at
                return
            case events.StepFinished():
                node.state, node.changed, node.error = "failed" if event.error else "done", event.changed, event.error
                self._frames[frame], node.waited = {**self._variables(frame), **event.changed}, event.waited or 0.0
                if event.error and isinstance(step := event.instruction, Assert) and step.restart is not None:
                    self._frames[frame] = self._restarts[frame, step.restart]
                return
            case events.RoundStarted():
                node.is_round, node.stack, node.before = True, event.stack, event.state
                self._latest[frame], node.begun = node, at
                return
            case events.RoundFinished():
                node.state, node.error = "failed" if event.problem else "done", event.problem
                node.changed = {name: value for name, value in event.state.items() if value != node.before[name]}
            case events.ItemFinished() if node.item is not None:
                node.state, node.result = "done", (event.value,)
                if event.skipped is not None:
                    for part in (node, *node.children[-1:]):  # the assert that skipped the item has not failed
                        part.state, part.skipped, part.error = "skipped", event.skipped, None
        if node is not self.root:
            node.own.append(event)
            node.times.append(at)

    def _next_step(self, frame: str) -> str:
        latest = self._latest.get(frame)
        return paths.following(latest.path) if latest else f"{frame}/0".removeprefix("/")

    def _close(self, event: events.FrameClosed) -> None:
        self._writing.pop(event.path, None)
        if not event.error and event.path in self._latest:
            self._latest[event.path].result = (event.value,)
        elif event.error and (unwritten := self._nodes.get(self._next_step(event.path))):
            unwritten.state, unwritten.error = "failed", event.error

    def _add_quoting(self, event: events.Decoded, at: float) -> None:
        """Adds an output that belongs to no step, which is the model's search for evidence for the finished answer."""
        node = Node(event.path, max(at - event.output.seconds, 0.0), at, state="done", own=[event], times=[at])
        self._nodes[event.path] = node
        self.root.children.append(node)

    def _add_unwritten(self) -> None:
        """Adds the steps that the model was still writing, of which there is no event yet."""
        for frame, opened in self._writing.items():
            if not (latest := self._latest.get(frame)) or latest.finished:
                self._node(self._next_step(frame), latest.end if latest else opened)

    def _settle(self, parent: Node, is_cut_off: bool) -> None:
        """Puts items in order, and gives each node that no event has ended its state and its end.

        What was in progress when the run stopped has lasted until then, unless a step around it had ended before.
        """
        if parent.children and parent.children[0].item is not None:
            parent.children.sort(key=lambda child: child.item or 0)
        for node in parent.children:
            if node.state == "stopped" and node.item is not None and node.children and node.children[-1].error:
                node.state, node.error = "failed", node.children[-1].error
            if is_cut_off and node.state == "stopped":
                node.end, node.state = self.root.end, "running" if self._history.live else "stopped"
            if node.children:
                self._settle(node, is_cut_off and not node.finished)

    def _variables(self, frame: str) -> Mapping[str, Any]:
        """A frame's variables at this point in the events.

        A loop's body has no event of its own to open it: it sees the loop's variables, and its item.
        """
        if frame not in self._frames:
            loop, item = self.lineage(frame)[-2:]
            assert isinstance(loop.instruction, Loop)
            if loop.path not in self._rows:
                self._rows[loop.path] = _rows(loop, loop.before[loop.instruction.over])
            item.row = (row := self._rows[loop.path][item.item or 0],)
            self._frames[frame] = {**loop.before, "item": loop_item(row, loop.instruction.field)}
        return self._frames[frame]


def _places_around(path: str) -> Iterator[tuple[str, int | None]]:
    """The path of each step and item that a path lies within, with the number of each item."""
    for step in paths.steps_around(path):
        yield step, None
        if (item := paths.item_of(path, step)) is not None:
            yield f"{step}:{item}", item


def _rows(loop: Node, source: Any) -> list[Any]:
    if isinstance(source, str):
        ends = [0, *accumulate(loop.of(events.LoopStarted)[0].lengths)]
        return [source[begin:end] for begin, end in pairwise(ends)]
    return loop_rows(source)
