"""Shows a run on stderr while it goes."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

from treadle.engine.core import events, paths
from treadle.engine.core.previews import describe
from treadle.grammars import jsontext
from treadle.serving import rounds
from treadle.serving.terminal import printable


class Progress:
    """A live line and loop bars on a terminal, and with `verbose` a line for everything that happens."""

    def __init__(self, verbose: bool, asking: bool = False) -> None:
        """Sets up the display.

        With `asking`, a person is asked about rounds, so nothing is drawn over the questions.
        """
        self._asking = asking
        self._state: Mapping[str, Any] = {}
        self._verbose = verbose
        self.stored_as: str | None = None
        self.changes: Sequence[str] = ()
        self._bars: Any = None
        self._loop: tuple[str, Any] | None = None
        if sys.stderr.isatty() and not asking:
            from rich import progress
            from rich.console import Console

            columns = (
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TimeElapsedColumn(),
            )
            self._bars = progress.Progress(*columns, console=Console(stderr=True), transient=True)
            self._status = self._bars.add_task("working", total=None)

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bars:
            self._bars.stop()

    def _say(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted() if event.setup:
                self.stored_as = event.id
                if sys.stderr.isatty():
                    self._say(f"run {event.id}")
            case events.RunResumed():
                self.stored_as, self.changes = event.name, event.changes
                for change in event.changes:
                    self._say(f"treadle: {change}")
            case events.EngineStarting() if self._bars:
                self._bars.stop()  # a download draws its own bar
                self._say("Loading the model...")
            case events.EngineReady() if self._bars:
                self._bars.start()
            case events.StepStarted() if self._verbose:
                self._say(f"[{event.path}] stack: {' > '.join(title[:40] for title in event.stack)}")
                self._say(f"[{event.path}] {jsontext.dump(event.instruction.as_json())[:600]}")
            case events.StepStarted() if self._bars and event.path.isdigit():
                self._say(f"[{event.path}] {jsontext.dump(event.instruction.as_json())[:200]}")
            case events.StepFinished() if self._verbose:
                for name, value in event.changed.items():
                    self._say(f"[{event.path}]   {name} = {describe(value)}")
                if event.error:
                    self._say(f"[{event.path}]   error: {event.error}")
            case events.RoundStarted() if "/" not in event.path:
                self._state = event.state
            case events.RoundFinished() if "/" not in event.path and (event.problem or not self._asking):
                number = int(paths.first_attempt(event.path)) + 1
                self._say(f"round {number}{f' is undone: {event.problem}' if event.problem else ':'}")
                for line in rounds.changes(self._state, event.state):
                    self._say(f"  {line}")
            case events.Retried() if self._verbose:
                self._say(f"[{event.path}]   retry: {event.reason}")
            case events.LoopStarted() if self._bars and ":" not in event.path:
                self._loop = (event.path, event.items)
                self._bars.reset(self._status, total=event.items, description=f"{event.items} items")
            case events.ItemFinished() if self._loop and event.path.rpartition(":")[0] == self._loop[0]:
                self._bars.advance(self._status)
