"""Which of a run's events no longer hold when it is resumed after a failure, or forked."""

from collections.abc import Sequence

from treadle.engine.core import events, paths
from treadle.engine.journal.history import History, Stored
from treadle.grammars.instructions import Return

_OF_THE_RUN = (events.RunStarted, events.RunResumed, events.RunFinished, events.Undone)


def ending(history: History) -> list[int]:
    """The numbers of the events to undo on resume: the failures that ended a run, and what followed from them.

    Failures that the run got over still stand.
    """
    if not ((end := history.get(events.FrameClosed)) and end.error):
        return []
    open_ended = _after_the_last_success(history)
    reopened: dict[str, tuple[int, events.StepFinished]] = {}
    for number, _, event in open_ended:
        if isinstance(event, events.StepFinished) and event.error:
            # A frame goes back to the first step that a limit stopped, or else to the first that failed.
            earlier = reopened.get(frame := paths.frame_of(event.path))
            if not earlier or (event.limit and not earlier[1].limit):
                reopened[frame] = (number, event)
    outputs = {paths.first_attempt(e.path): e for _, _, e in open_ended if isinstance(e, events.Decoded)}

    def is_undone(number: int, event: events.Event) -> bool:
        steps = paths.steps_around(event.path)
        cuts = [(step, *reopened[frame]) for step in steps if (frame := paths.frame_of(step)) in reopened]
        if any(number >= cut or (s == end.path and isinstance(end.instruction, Return)) for s, cut, end in cuts):
            return True
        if isinstance(event, events.ToolFinished):
            return bool(event.error) and any(step == end.path == steps[-1] for step, _, end in cuts)
        if isinstance(event, events.Decoded | events.RoundFinished):
            return bool((output := outputs.get(paths.first_attempt(event.path))) and output.discarded)
        return isinstance(event, events.FrameClosed) and bool(event.error)

    kept = (*_OF_THE_RUN, events.VariablesSet)
    return [number for number, _, event in open_ended if not isinstance(event, kept) and is_undone(number, event)]


def _after_the_last_success(history: History) -> list[Stored]:
    """The events that no success has followed, in their own frame or in one around it."""
    succeeded = {
        paths.frame_of(event.path): number
        for number, _, event in history.standing
        if isinstance(event, events.StepFinished) and not event.error
    }

    def is_open(number: int, path: str) -> bool:
        frames = [paths.frame_of(step) for step in paths.steps_around(path)]
        return all(
            succeeded.get(frame, -1) < number and not history.get(events.ItemFinished, paths.first_attempt(frame))
            for frame in frames
        )

    return [stored for stored in history.standing if is_open(stored.number, stored.event.path)]


def before(history: History, step: str) -> Sequence[Stored]:
    """What a fork at `step` keeps: all that came before it, and the other items of the loops around it."""
    own = (s for s in history.standing if s.event.path.startswith(step) and step in paths.steps_around(s.event.path))
    first = next(stored.number for stored in own if not isinstance(stored.event, events.VariablesSet))
    items = [(loop, item) for loop in paths.steps_around(step) if (item := paths.item_of(step, loop)) is not None]
    return [
        stored
        for stored in history.standing
        if not isinstance(stored.event, _OF_THE_RUN)
        and (
            stored.number < first
            or any(paths.item_of(stored.event.path, loop) not in (None, item) for loop, item in items)
        )
    ]
