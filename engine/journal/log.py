"""The one way in which a run records what it does, and looks up what it has already done."""

from collections.abc import Awaitable, Callable

from treadle.engine.core import events
from treadle.engine.journal.replay_cache import ReplayCache

_WORK = {events.Decoded: "an output of the model", events.ToolFinished: "a tool call", events.Queried: "a query"}


class RunLog:
    """Sends a run's events to `sink`, each with whether the replay cache already holds it.

    Those that cost a call go to `commit` instead, which returns once a crash can no longer lose them.
    """

    def __init__(
        self,
        cache: ReplayCache,
        sink: Callable[[events.Event, bool], None],
        commit: Callable[[events.Event], Awaitable[None]],
    ) -> None:
        self.cache, self.sink, self._commit = cache, sink, commit

    def emit(self, event: events.Event) -> None:
        """Sends an event to the sink. Raises Difference if the record has another event in its place."""
        self.sink(event, self.cache.holds(event))

    def emit_paid(self, event: events.Event, pay: Callable[[], None]) -> None:
        """Emits an event that takes something from the budget. `pay` is not called for one that is recorded."""
        if not (known := self.cache.holds(event)):
            pay()
        self.sink(event, known)

    async def announce(self, intent: events.ToolStarted, pay: Callable[[], None]) -> None:
        """Like `emit_paid`, for the intent to call a tool. The call may begin only when this has returned."""
        if self.cache.holds(intent):
            self.sink(intent, True)
        else:
            pay()
            await self._commit(intent)

    async def memoize[E: events.Event](self, kind: type[E], path: str, work: Callable[[], Awaitable[E]]) -> E:
        """The event that is recorded at `path`. If there is none, it does the work and records the event it gives."""
        if recorded := self.cache.get(kind, path):
            return recorded
        self.cache.check_new_work(path, _WORK.get(kind, "work"))
        await self._commit(event := await work())
        return event
