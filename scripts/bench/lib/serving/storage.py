"""The store's use of the disk: the bytes of a batch's row, and deleting when the disk is nearly full."""

import errno
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from lib.serving.hosted import runtime_for
from treadle import Runtime, Store
from treadle.testing import ScriptedEngine

FREE_BYTES = 4_000_000
_KEPT = 20
_ROW_BYTES = 100
_TASKS: dict[str, tuple[dict[str, Any], Any]] = {
    "a choice": ({"task": "Is the review good or bad?", "returns": ["good", "bad"]}, "good"),
    "an object": (
        {"task": "Rate the review.", "returns": {"stars": "integer", "topic": "text"}},
        {"stars": 4, "topic": "delivery"},
    ),
}


def text(seed: int, size: int) -> str:
    """Random letters and spaces, which compress worse than prose does."""
    return Random(seed).randbytes(size).translate(b"abcdefghijklmnopqrstuvwxyz      " * 8).decode()


def used(store: Path) -> int:
    """The bytes of the store's file and of SQLite's files beside it."""
    return sum(path.stat().st_size for path in store.parent.glob(f"{store.name}*") if path.is_file())


def fill(store: Path, megabytes: float) -> int:
    """Stores runs of this size in all, half of it in runs of 50 kB and half in runs of 10 MB. Says how many."""
    half = int(megabytes * 500_000)
    sizes = [min(size, half - at) for size in (50_000, 10_000_000) for at in range(0, half, size)]
    Random(0).shuffle(sizes)
    with runtime_for(store) as runtime:
        for seed, size in enumerate(sizes):
            runtime.run(program=[{"op": "return", "expr": "1"}], inputs={"text": text(seed, size)})
    return len(sizes)


@contextmanager
def nearly_full(store: Path, free: int) -> Iterator[SimpleNamespace]:
    """Simulates a disk with only `free` bytes left, and gives the most that the store has taken of them as `peak`.

    The files are measured before every statement, which is before each time that they can shrink.
    """
    before, disk, connect = used(store), SimpleNamespace(peak=0), sqlite3.connect

    def measure(_: object) -> SimpleNamespace:
        disk.peak = max(disk.peak, grown := used(store) - before)
        return SimpleNamespace(free=free - grown)

    def watched(*arguments: Any, **options: Any) -> Any:
        (connection := connect(*arguments, **options)).set_trace_callback(measure)
        return connection

    with patch.object(shutil, "disk_usage", measure), patch.object(sqlite3, "connect", watched):
        yield disk
    if disk.peak > free:
        raise OSError(errno.ENOSPC, f"the store took {disk.peak} more bytes, and only {free} were free")


def full_disk(store: Path, megabytes: float) -> dict[str, Any]:
    """Deletes all but the newest runs, which lie at the end of the file and so have to be moved."""
    count, filled = fill(store, megabytes), time.time()
    with runtime_for(store) as runtime:
        kept = {runtime.run("Work it out.", inputs={"text": text(-n, 9000)}).id: text(-n, 9000) for n in range(_KEPT)}
    before, began = used(store), time.perf_counter()
    with nearly_full(store, FREE_BYTES) as disk, Store(store) as runs:
        deleted = runs.delete(older_than=timedelta(seconds=time.time() - filled))
    seconds = time.perf_counter() - began
    with Store(store) as runs:
        runs.check()
        if deleted != count or {run.id: runs.history(run.id).request.inputs["text"] for run in runs.runs()} != kept:
            raise SystemExit("the wrong runs were deleted")
    sizes = {"free_mb": FREE_BYTES, "needed_mb": disk.peak, "store_mb_before": before, "store_mb_after": used(store)}
    return {"deleted_runs": deleted, "seconds": seconds, **{name: size / 1e6 for name, size in sizes.items()}}


def row_bytes(folder: Path, count: int) -> dict[str, int]:
    """The size of the whole store after a batch of hundred-byte rows, divided by their number."""
    rows, found = [text(seed, _ROW_BYTES) for seed in range(count)], {}
    for name, (options, answer) in _TASKS.items():
        with Runtime(engine=ScriptedEngine(answers=[answer] * count), store=(store := folder / name)) as runtime:
            if any(result.answer != answer for result in runtime.batch(rows, **options)):
                raise SystemExit("a row went wrong")
        found[name] = used(store) // count
    return found
