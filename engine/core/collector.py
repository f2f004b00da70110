"""Holds Python's cycle collector back while a large structure is built, so that it is not scanned again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
