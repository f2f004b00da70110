"""What a stored run has already done, by path, for an interpreter that starts again from the top."""

from collections.abc import Iterable
from typing import Any

from treadle.engine.core import events, paths
from treadle.engine.core.previews import describe
from treadle.engine.journal.history import History
from treadle.engine.tools.call_cache import CachedCall, call_key
from treadle.grammars.errors import Paused, TreadleError
from treadle.grammars.instructions import Assert, Closed, Return

_COMPARED: dict[type, tuple[str, ...]] = {
    events.FrameOpened: ("variables",),
    events.StepStarted: ("instruction",),
    events.Approved: ("name", "arguments"),
    events.ToolStarted: ("name", "arguments"),
    events.LoopStarted: ("items", "lengths"),
    events.StepFinished: ("error", "changed"),
    events.ItemFinished: ("value",),
    events.RoundFinished: ("state",),
    events.FrameClosed: ("error", "value"),
}


class Difference(TreadleError):
    """Executing the run again gives something other than what was recorded."""

    def __init__(self, path: str, what: str, recorded: Any, now: Any) -> None:
        recorded, now = (side.as_json() if isinstance(side, Closed) else side for side in (recorded, now))
        recorded, now, where = _narrowed(recorded, now)
        shown = f"was {describe(recorded, 400)} and is now {describe(now, 400)}"
        super().__init__(f"{f'step {path}' if path else 'the run'} differs from its record: {what}{where} {shown}")
        self.path = path


class ValueDifference(Difference):
    """The instructions and the tool calls are as recorded, but a value that they gave is not."""


def _narrowed(recorded: Any, now: Any, where: str = "") -> tuple[Any, Any, str]:
    """The first parts in which two values differ."""
    if isinstance(recorded, dict) and isinstance(now, dict) and recorded.keys() == now.keys():
        keys: Iterable[Any] = recorded
    elif isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
        keys = range(len(now))
    else:
        return recorded, now, where
    key = next((key for key in keys if recorded[key] != now[key]), None)
    return (recorded, now, where) if key is None else _narrowed(recorded[key], now[key], f"{where}[{key!r}]")


class Unrecorded(Paused):
    """A replay has come to something that the record does not hold."""


class ReplayCache:
    """A run's recorded events, looked up by path. With `replaying`, work that they do not hold is refused."""

    def __init__(self, history: History, replaying: bool = False) -> None:
        self.history = history
        self.get = history.get
        self.replaying = replaying
        start = history.get(events.RunStarted)
        self.is_foreign = bool(start and start.setup and not start.setup.is_of_this_release)
        self._calls: dict[str, tuple[events.ToolStarted, events.ToolFinished]] = {}
        started: dict[str, events.ToolStarted] = {}
        for _, _, event in history.everything:
            if isinstance(event, events.ToolStarted):
                started[event.path] = event
            elif isinstance(event, events.ToolFinished) and event.path in started:
                self._calls[event.path] = (started[event.path], event)

    def holds(self, event: events.Event) -> bool:
        """Whether the record has this event already. Raises Difference if it has another in its place."""
        if not (recorded := self.get(type(event), event.path)):
            return False
        for name in _COMPARED.get(type(event), ()):
            then, now = getattr(recorded, name), getattr(event, name)
            if (then is None) != (now is None) if name == "error" else then != now and (then or now):
                kind = Difference if name in ("instruction", "name", "arguments") else ValueDifference
                raise kind(event.path, name, then, now)
        return True

    def check_new_work(self, path: str, what: str) -> None:
        """Refuses unrecorded work in a replay, or within a step whose outcome is settled, by raising Unrecorded."""
        if self.replaying or (self.is_foreign and any(map(self.is_settled, paths.steps_around(path)))):
            raise Unrecorded(f"step {path} needs {what} that the record does not hold")

    def is_settled(self, step: str) -> bool:
        """Whether another release finished this step. Its outcome then stands, whatever today's rules would give."""
        return self.is_foreign and self.get(events.StepFinished, step) is not None

    def value_of(self, step: str) -> tuple[Any] | None:
        """What a finished step gave, if it was put in a variable or was its frame's result."""
        end, frame = self.get(events.StepFinished, step), paths.frame_of(step)
        if not end or isinstance(end.instruction, Assert):
            return None
        if end.changed:
            return (next(iter(end.changed.values())),)
        if not isinstance(end.instruction, Return) and self.get(events.StepStarted, paths.following(step)):
            return None
        closed = self.get(events.FrameClosed, frame)
        result = closed or self.get(events.ItemFinished, paths.first_attempt(frame))
        return (result.value,) if result and not (closed and closed.error) else None

    def tool_call(self, path: str) -> CachedCall:
        """The finished call at this path."""
        started, finished = self._calls[path]
        key = call_key(started.name, started.arguments)
        return CachedCall(path, key, started.repeatable, finished.value, finished.error)
