"""Holds Python's cycle collector back while a large structure is built, which it would go through again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    """Whoever paused it starts it again, so work that overlaps in several threads cannot keep it off."""
    if was_on := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
