"""Short ways to write instructions, and engines with a behaviour of their own."""

import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy

from treadle.testing import ScriptedEngine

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


def treadle(*arguments, **options):
    return subprocess.run([TREADLE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process, seconds=240):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise RuntimeError("the test server did not start")


class RandomEngine(ScriptedEngine):
    """Picks any legal token. With probability `closing` it picks one that closes something, if one is legal."""

    def __init__(self, seed, closing, **options):
        super().__init__(**options)
        self.random, self.closing = random.Random(seed), closing
        self.closers = [self.chat.vocabulary.encode(mark)[0] for mark in "\"')]},"]

    def choose(self, request, written, matcher):
        if request.allowed:
            return self.random.choice(request.allowed)
        legal = numpy.frombuffer(matcher.compute_logit_bias(), dtype=numpy.uint8)
        closers = [token for token in self.closers if legal[token]]
        if closers and self.random.random() < self.closing:
            return closers[0]
        return int(self.random.choice(numpy.flatnonzero(legal)))
