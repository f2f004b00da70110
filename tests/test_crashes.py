"""Runs that are killed outright, and then resumed by another process."""

import json
import multiprocessing
import random
import signal
import subprocess
import time
from collections import Counter

import nested_job
import psutil
import pytest
from helpers import SMALL_MODEL, TREADLE, call, leaf, loop, ret, treadle, var
from test_processes import assert_gone

from treadle import Store
from treadle.engine import events

KILLS = 50


def logged(folder):
    return (folder / "log").read_text().splitlines() if (folder / "log").exists() else []


def test_fifty_kills_at_random_moments_repeat_no_finished_call(tmp_path):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["nested_job"])

    def sit(folder, seed, lines=None, delay=0.0):
        """Runs the job, and kills it shortly after it has logged so many more lines. Says whether that was in time."""
        begun = len(logged(folder))
        process = processes.Process(target=nested_job.main, args=(folder, seed))
        process.start()
        while lines and process.is_alive() and len(logged(folder)) < begun + lines:
            time.sleep(0.001)
        if lines:
            time.sleep(delay)
            process.kill()
        process.join(60)
        assert process.exitcode in (0, -signal.SIGKILL)
        return not (folder / "result").exists()

    (whole := tmp_path / "whole").mkdir()
    sit(whole, 0)
    expected, calls = json.loads((whole / "result").read_text()), logged(whole)
    assert expected[:2] == ["done", [2, 2, 3, 4]]
    chance, kills, seed = random.Random(0), 0, 0
    while kills < KILLS:
        (folder := tmp_path / str(seed := seed + 1)).mkdir()
        for _ in range(2):
            if not (folder / "result").exists():
                kills += sit(folder, seed, chance.randrange(1, len(calls) * 2 // 3), chance.random() * 0.005)
        sit(folder, seed)
        assert json.loads((folder / "result").read_text()) == expected
        lines = logged(folder)
        assert sorted(line for line in lines if line.startswith("note")) == sorted(
            c for c in calls if c.startswith("note")
        )
        assert max(Counter(line for line in lines if line.startswith("decoded")).values()) == 1
        for shelf in nested_job.SHELVES:
            assert f"listed {shelf}" not in lines or f"boxes {shelf}" not in lines[lines.index(f"listed {shelf}") :]
        with Store(folder / "runs.db") as store:
            outputs = [
                event.path for _, _, event in store.history("job").everything if isinstance(event, events.Decoded)
            ]
        assert sorted(outputs) == sorted(line.split()[1] for line in calls if line.startswith("decoded"))


def finished(store, kind):
    with Store(store) as runs:
        return (
            [event for _, _, event in runs.history("job").everything if isinstance(event, kind)] if runs.runs() else []
        )


def start(store, arguments, kind, count):
    process = subprocess.Popen([TREADLE, "run", "--id", "job", *map(str, arguments)], stderr=subprocess.PIPE, text=True)
    while len(finished(store, kind)) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    return process


GATED = """
import pathlib, time, treadle
HERE = pathlib.Path(__file__).parent

@treadle.tool(repeatable=True)
def fetch(n: int) -> str:
    while n >= 3 and not (HERE / "open").exists():
        time.sleep(0.01)
    with open(HERE / "fetched", "a") as file:
        print(n, file=file)
    return ["A wonderful film.", "A dull, dreadful film."][n % 2]
"""


def gated_job(folder, body):
    (folder / "tools.py").write_text(GATED)
    (folder / "xs.json").write_text(json.dumps(list(range(6))))
    program = [loop("xs", [call("fetch", "text", n=var("item")), *body], "out"), ret("out")]
    (folder / "program.json").write_text(json.dumps({"instructions": program}))
    return ["--program", folder / "program.json", "--tools", folder / "tools.py", "--input", f"xs={folder / 'xs.json'}"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_only_one_process_has_a_run_and_resume_needs_no_flags(tmp_path, store, how):
    with start(store, gated_job(tmp_path, []), events.ToolFinished, 3) as process:
        for command in ("resume", "delete"):
            refused = treadle(command, "job")
            assert (refused.returncode, refused.stderr) == (2, "treadle: the run job is still running\n")
        assert " running " in treadle("runs").stdout
        process.send_signal(how)
        assert process.wait() == (130 if how == signal.SIGINT else -how)
    assert " cancelled " in treadle("runs").stdout
    (tmp_path / "open").touch()
    (tmp_path / "xs.json").unlink()
    resumed = treadle("resume", "job", cwd="/")
    assert (resumed.stderr, len(json.loads(resumed.stdout))) == ("", 6)
    assert sorted((tmp_path / "fetched").read_text().split()) == list("012345")


def test_a_kill_on_real_vllm(tmp_path, store, has_vllm):
    body = [leaf("Is it positive or negative?", ["text"], ["positive", "negative"])]
    arguments = [*gated_job(tmp_path, body), "--model", SMALL_MODEL, "--engine", "vllm", "--limit", "tool_seconds=500"]
    with start(store, arguments, events.Decoded, 3) as process:
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert_gone(children)
    early = finished(store, events.Decoded)
    (tmp_path / "open").touch()
    result = json.loads(treadle("resume", "job", "--json").stdout)
    outputs = finished(store, events.Decoded)
    assert len(early) == 3 and outputs[:3] == early and len(outputs) == 6
    assert result["status"] == "done" and result["answer"] == result["answer"][:2] * 3
    assert sorted((tmp_path / "fetched").read_text().split()) == list("012345")
    assert treadle("replay", "job").stdout == "no difference in 14 steps\n"
