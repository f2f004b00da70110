"""DuckDB's errors, in words that say what to change."""

import re
from collections.abc import Mapping, Sequence

from treadle.engine.data.table import Table
from treadle.grammars.errors import StepError

_HINTS = re.compile(r"\n\s*(LINE \d+:|Candidate (functions|bindings)).*", re.DOTALL)
_MISSING = re.compile(
    r'(?:Referenced column|does not have a column named|Column) "(.+?)"(?: not found| does not exist|$| *$)'
)


class NeedsJoin(StepError):
    """A query names a column that only another table than its own `table` has."""

    def __init__(self, message: str, table: str) -> None:
        super().__init__(message)
        self.table = table


class NoSuchColumn(StepError):
    """A query names a column that no table has."""


def explained(error: str, tables: Mapping[str, Table], used: Sequence[str]) -> StepError:
    """DuckDB's error on one line. For a column that it did not find, it names the tables that have one of that name."""
    message = " ".join(_HINTS.sub("", error).split())[:400]
    if not (missing := _MISSING.search(message)):
        return StepError(message)
    if owners := [name for name, table in tables.items() if missing[1].lower() in map(str.lower, table.names)]:
        message += f" {missing[1]} is a column of {' and '.join(owners)}"
        if set(owners) & set(used):
            return StepError(f"{message}.")
        return NeedsJoin(
            f"{message}, so JOIN {owners[0]}.", used[0] if len(used) == 1 and used[0].isidentifier() else ""
        )
    listed = (f"{name} has {', '.join(table.names[:60])}." for name, table in tables.items())
    return NoSuchColumn(" ".join([message, *listed])[:900])
