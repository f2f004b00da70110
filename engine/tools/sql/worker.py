"""The process that runs queries. It imports nothing of Treadle, and its parent kills it when a limit is passed.

A request on stdin is a pickled dict and then an Arrow stream for each table in its `sent`. A reply on stdout is a
pickled dict and then, unless that has an `error` or `wanted`, the result as an Arrow stream.
"""

import os
import pickle
import sys
import threading
import time
from typing import Any, BinaryIO

_LOCKED_DOWN = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "ieee_floating_point_ops": False,
    "error_on_division_by_zero": False,
}


class Leaves:
    """The SQL functions `ask` and `label`. They give the answers that are known, and note the values that have none."""

    def __init__(self, answers: dict[tuple[str, ...], dict[str, Any]], most: int) -> None:
        self._answers, self._most = answers, most
        self.wanted: dict[tuple[str, ...], set[str]] = {}

    def register(self, connection: Any) -> None:
        for name, kind in (("ask", "BOOLEAN"), ("label", "VARCHAR")):
            connection.create_function(name, self._function(name), None, kind, type="arrow", null_handling="special")

    def _function(self, name: str) -> Any:
        import pyarrow as pa

        def look_up(*columns: Any) -> Any:
            leaf = (name, *(str(column[0].as_py()) for column in columns[1:])) if len(columns[0]) else ()
            texts = [None if cell is None else str(cell) for cell in columns[0].to_pylist()]
            known = self._answers.get(leaf, {})
            if unknown := {text for text in texts if text and text not in known}:
                self.wanted.setdefault(leaf, set()).update(unknown)
                if len(self.wanted[leaf]) > self._most:
                    raise OverflowError
            return pa.array([known.get(text or "") for text in texts], pa.bool_() if name == "ask" else pa.string())

        return look_up


def execute(request: dict[str, Any], tables: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """One pass over a query. If a leaf lacks answers, the reply names that leaf and its values, and has no result."""
    import duckdb

    leaves = Leaves(request["answers"], request["items"])
    # With one thread, the values that leaves meet do not depend on timing.
    config: Any = (
        _LOCKED_DOWN | {"memory_limit": f"{request['memory']}B"} | ({"threads": 1} if request["leaves"] else {})
    )
    with duckdb.connect(config=config) as connection:
        try:
            for name, table in tables.items():
                if request["numbered"]:  # only a table of DuckDB's own has a rowid
                    connection.from_arrow(table).create(f'"{name}"')
                else:
                    connection.register(name, table)
            if request["leaves"]:
                leaves.register(connection)
            connection.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
            result = connection.sql(request["sql"], params=request["parameters"] or None).to_arrow_table()
        except duckdb.OutOfMemoryException, MemoryError:
            return {"error": "out of memory", "memory": True}, None
        except Exception as error:  # Arrow's errors too; with answers missing, it may be one that they would avoid
            if not leaves.wanted:
                return {"error": str(error)}, None
    if leaves.wanted:
        leaf, values = next(iter(leaves.wanted.items()))
        return {"wanted": (leaf, sorted(values))}, None
    return {}, result


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    import duckdb  # noqa: F401  (before the first request, whose time is limited)
    import pyarrow as pa

    kept: dict[Any, Any] = {}
    while True:
        try:
            request = pickle.load(requests)
        except EOFError:
            return
        kept = {key: table for key, table in kept.items() if key in request["tables"].values()}
        kept |= {key: pa.ipc.open_stream(requests).read_all() for key in request["sent"]}
        pickle.dump("begun", replies)
        replies.flush()
        reply, result = execute(request, {name: kept[key] for name, key in request["tables"].items()})
        pickle.dump(reply, replies)
        if result is not None:
            with pa.ipc.new_stream(replies, result.schema) as stream:
                stream.write_table(result)
        replies.flush()
        del result


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


class _WithoutPandas:
    """Keeps DuckDB and Arrow from importing pandas, which takes longer than most queries."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


if __name__ == "__main__":
    sys.meta_path.insert(0, _WithoutPandas())
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    serve(sys.stdin.buffer, out)
    os._exit(0)
