"""What all the frames of one run share."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from treadle.engine.core import events
from treadle.engine.core.results import Pending
from treadle.engine.core.settings import Limits
from treadle.engine.data.folders import Folder
from treadle.engine.data.table import TableCache
from treadle.engine.interpreter.budget import Budget
from treadle.engine.interpreter.model import ModelClient
from treadle.engine.interpreter.retries import Retries
from treadle.engine.journal.effects import EarlierEffects
from treadle.engine.journal.log import RunLog
from treadle.engine.tools.functions import Tool
from treadle.engine.tools.grants import Routine
from treadle.engine.tools.sandbox import Sandbox
from treadle.engine.tools.sql.pool import SqlPool
from treadle.engine.tools.turns import Turn
from treadle.grammars.instructions import LabelSet


@dataclass(frozen=True)
class RunContext:
    """A run's grants, limits, model and log."""

    limits: Limits
    concurrency: int
    """The most items of one loop that are worked on at once."""
    callables: Mapping[str, Tool | Routine]
    folders: Mapping[str, Folder]
    labels: Mapping[str, LabelSet]
    system: str
    """The standing instructions for the model."""
    sandbox: Sandbox
    sql: SqlPool
    model: ModelClient
    log: RunLog
    budget: Budget
    retries: Retries
    tool_loop: Callable[[], asyncio.AbstractEventLoop]
    """Gives the event loop that async tools run on."""
    turns: Mapping[str, Turn]
    """Whose turn it is to call each tool, in the whole runtime."""
    earlier: EarlierEffects
    cites: bool
    """Sources are looked for even where the answer is a choice."""
    can_pause: bool
    """The run is stored, so it can wait for a person."""
    tables: TableCache = field(default_factory=TableCache)
    pending: list[Pending] = field(default_factory=list)
    """The calls that wait for a person."""

    def start_loop(self, path: str, items: int, lengths: Sequence[int] = ()) -> None:
        self.log.emit_paid(events.LoopStarted(path, items, lengths), lambda: self.budget.take_items(items))
