"""Keeps Python's cycle collector away from large structures. Every thread stands still while it scans one."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


def exempt(data: Any) -> None:
    """Hides JSON data from the collector for good. It has no cycles, so counting references is enough to free it."""
    nodes = [data] if isinstance(data, list | dict) else []
    for node in nodes:
        _untrack(node)
        nodes += [one for one in (node.values() if isinstance(node, dict) else node) if isinstance(one, list | dict)]


@contextmanager
def paused() -> Iterator[None]:
    """Turns the cycle collector off within the block.

    Only the caller that turned it off turns it on again, so work that overlaps in several threads cannot keep it off.
    """
    if was_on := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def lasting() -> Iterator[None]:
    """For a command's imports, which stay until the process ends: the collector never scans them, not even at exit."""
    with paused():
        yield
        gc.freeze()
