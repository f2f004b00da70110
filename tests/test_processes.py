"""The real in-process vLLM engine, from outside: however a run ends, it says one line and leaves no process."""

import json
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import SMALL_MODEL, TREADLE, call, leaf, loop, treadle

VLLM = ["--engine", "vllm", "--model", SMALL_MODEL]
pytestmark = pytest.mark.usefixtures("has_vllm")


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def assert_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(alive, processes)), seconds=10)


@pytest.fixture
def long_run(tmp_path):
    """A command that leaves the file `busy` once the engine has answered, and then keeps it working."""
    (tmp_path / "tools.py").write_text(f"def mark():\n    open({str(tmp_path / 'busy')!r}, 'w').close()\n")
    (tmp_path / "xs.json").write_text(json.dumps([f"text number {n}" for n in range(9000)]))
    choose = leaf("Odd or even?", returns=["odd", "even"])
    (tmp_path / "program.json").write_text(json.dumps([choose, call("mark"), loop("xs", choose)]))
    command = [TREADLE, "run", "--program", "program.json", "--tools", "tools.py", "--input", "xs=xs.json", *VLLM]
    process = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    yield process
    if process.poll() is None:
        for leftover in [*process.children(recursive=True), process]:
            leftover.kill()


@pytest.mark.parametrize("when", ["starting", "working"])
def test_ctrl_c(long_run, tmp_path, when):
    wait_until((tmp_path / "busy").exists if when == "working" else lambda: len(long_run.children(recursive=True)) >= 3)
    children = long_run.children(recursive=True)
    long_run.send_signal(signal.SIGINT)
    assert long_run.communicate(timeout=60) == ("", "treadle: interrupted\n")
    assert long_run.returncode == 130
    assert_gone(children)


def test_an_engine_that_dies(long_run, tmp_path):
    wait_until((tmp_path / "busy").exists)
    children = long_run.children(recursive=True)
    next(child for child in children if "EngineCor" in child.name()).kill()
    out, err = long_run.communicate(timeout=60)
    assert (long_run.returncode, out, err.count("\n")) == (1, "", 2), err
    assert err.startswith("treadle: the vLLM engine died")
    assert err.endswith("called at step 1: mark({}): done\n")
    assert_gone(children)


def test_an_unknown_engine_argument():
    done = treadle("run", "Hello", *VLLM, "--engine-arg", "tensor-parallel=2")
    assert (done.returncode, done.stderr) == (2, "treadle: vLLM has no engine argument 'tensor_parallel'\n")


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    script = f"""
from treadle import Runtime
print("started")
with Runtime({SMALL_MODEL!r}, engine="vllm") as runtime:
    print(runtime.run(program=[{leaf("Is ice cold?", returns="boolean")!r}]).status)
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\ndone\n", "")
