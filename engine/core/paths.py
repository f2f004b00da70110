"""Paths, which say where in a run an event belongs.

In `3:7@1/0`, 3 is the top frame's counter, 7 the loop item, @1 that item's second attempt, and 0 the counter of the
frame inside it. `3~1` is instruction 3 after an assert's first restart, and `3w` is the model's writing of it. The top
frame's own path is empty.
"""

import re

WRITING = "w"
_STEP = re.compile(r"\d+(~\d+)?")
_ATTEMPT = re.compile(r"@\d+$")
_ITEM = re.compile(r":(\d+)")


def steps_around(path: str) -> list[str]:
    """The instructions that `path` lies within, from the outermost to its own."""
    steps, start = [], 0
    for part in path.split("/"):
        if found := _STEP.match(part):
            steps.append(path[: start + found.end()])
        start += len(part) + 1
    return steps


def frame_of(step: str) -> str:
    return step.rpartition("/")[0]


def first_attempt(path: str) -> str:
    return _ATTEMPT.sub("", path)


def item_of(path: str, loop: str) -> int | None:
    """The item of the instruction `loop` that `path` lies in, if it lies in one."""
    found = _ITEM.match(path, len(loop)) if path.startswith(loop) else None
    return int(found[1]) if found else None


def counter_of(step: str) -> int:
    return int(step.rpartition("/")[2].partition("~")[0])


def following(step: str) -> str:
    """The next instruction of the same frame."""
    frame, slash, own = step.rpartition("/")
    counter, tilde, restarts = own.partition("~")
    return f"{frame}{slash}{int(counter) + 1}{tilde}{restarts}"
