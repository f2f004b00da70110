"""Short ways to write instructions, and engines with a behaviour of their own."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TREADLE = str(Path(sys.executable).with_name("treadle"))


def _step(op, fields):
    return {"op": op, **{key.rstrip("_"): value for key, value in fields.items() if value is not None}}


def write(expr, into=None):
    return _step("write", {"expr": expr, "into": into})


def ret(expr):
    return {"op": "return", "expr": expr}


def value(literal):
    return {"op": "return", "value": literal}


def call(name, into=None, /, **args):
    return _step("call", {"name": name, "args": args, "into": into})


def leaf(task, with_=None, returns="text", **fields):
    return _step("call", {"task": task, "with": with_, "returns": returns, **fields})


def loop(over, do, into=None, **fields):
    return _step("loop", {"over": over, "do": do, "into": into, **fields})


def check(expr, message="check failed", **fields):
    return _step("assert", {"expr": expr, "message": message, **fields})


def read(source, **fields):
    return _step("read", {"from": source, **fields})


def var(name):
    return {"var": name}


def was_cut(output):
    """Whether the decoder ended it for its length or its repeats, as it must with a model that rambles."""
    return output.capped or "circles" in str(output.problem)


def small_disk():
    """For a child process, none of whose files can then pass 600 kB."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))


def treadle(*arguments, **options):
    return subprocess.run([TREADLE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
