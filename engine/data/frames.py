"""Data frames and Arrow tables as the type of an answer or of a tool's parameter."""

from importlib import import_module
from typing import Any

from treadle.engine.data.table import Table
from treadle.grammars.types import ValueType

_FRAMES = {("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table")}


def is_frame_class(kind: object) -> bool:
    return isinstance(kind, type) and (kind.__module__.partition(".")[0], kind.__name__) in _FRAMES


def as_frame(rows: Table | list[Any], kind: type) -> Any:
    """Rows as an instance of a class for which `is_frame_class` holds, with their dates and decimals."""
    arrow = (rows if isinstance(rows, Table) else Table.of_rows(rows)).typed()
    library = kind.__module__.partition(".")[0]
    return (
        arrow.to_pandas()
        if library == "pandas"
        else import_module(library).DataFrame(arrow)
        if library == "polars"
        else arrow
    )


class FrameType(ValueType):
    """A list of rows, which is parsed as a data frame."""

    def __init__(self, kind: type) -> None:
        super().__init__({"type": "array", "items": {"type": "object"}})
        self._kind = kind

    def parse(self, value: Any) -> Any:
        return as_frame(value, self._kind)


def answer_type(spec: Any) -> ValueType:
    """`ValueType.of`, for the class of a data frame too. Raises ValueError."""
    return FrameType(spec) if is_frame_class(spec) else ValueType.of(spec)
