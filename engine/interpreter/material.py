"""What the model has seen of an agent loop's variables, and which of them a reply is written from."""

from typing import Any

from treadle.engine.core.previews import is_shown_whole
from treadle.engine.data.passages import document
from treadle.engine.interpreter.frame import Frame
from treadle.engine.prompts.steps import visibility
from treadle.engine.prompts.tables import is_table
from treadle.engine.tools.sql.parsing import parse_query
from treadle.grammars import jsontext
from treadle.grammars.instructions import Read

_READABLE_BYTES = 20_000


def _is_text(data: Any) -> bool:
    return isinstance(data, str) or bool(isinstance(data, list) and data and document(data[0]))


def _is_readable(data: Any) -> bool:
    """Whether an input is for reading as it is, rather than for a query, a loop or an expression."""
    if is_table(data):
        return is_shown_whole(data)
    return _is_text(data) or jsontext.size(data) <= _READABLE_BYTES


class Material:
    """The inputs and results of one frame, as things to answer from."""

    def __init__(self, frame: Frame) -> None:
        self._frame, inputs = frame, frame.data
        self._inputs = set(inputs)
        self._hides_some = not all(map(visibility(inputs, bool(frame.run.callables)), inputs.values()))
        self._unreadable = {name for name, data in inputs.items() if not _is_readable(data)}
        self._searched: set[str] = set()
        """The variables, in lower case, that a read has taken what it wanted from."""
        self.is_hidden_text = self._hides_some and all(map(_is_text, inputs.values()))
        """The inputs are texts alone, and the model has not been shown all of them."""
        self.is_short_text = self.is_hidden_text and jsontext.size(inputs) <= _READABLE_BYTES
        """They are also short enough for one reading."""
        self.rows_shown = False
        """The model has been shown the rows of its tables, and may work an answer out from them."""

    @property
    def is_fresh(self) -> bool:
        """Whether there is no result yet."""
        return self._frame.variables.keys() == self._inputs

    @property
    def is_unseen(self) -> bool:
        """Whether the model lacks some of an input that it has not worked on, or the passages that it just found."""
        return self._hides_some if self.is_fresh else bool(next(reversed(self._frame.variables.values())).passages)

    @property
    def needs_work(self) -> bool:
        """Whether a reply would leave out an input that nothing has been taken from."""
        return self.is_fresh and bool(self._unreadable)

    @property
    def names(self) -> list[str]:
        """What a reply is written from: the results, and the inputs that are for reading and were not searched."""
        return [
            name for name in self._frame.variables if not (name.lower() in self._searched or name in self._unreadable)
        ]

    def note(self, read: Read) -> None:
        self._searched.update(map(str.lower, parse_query(read.sql).tables if read.sql else [read.source]))
