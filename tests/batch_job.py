"""Batch jobs on scripted engines, for processes that tests start and kill."""

import fcntl
import json
import os
import socket
import struct
import sys
import time
from pathlib import Path

from helpers import call, leaf, ret, var

from treadle import Runtime, tool
from treadle.testing import ScriptedEngine

_SET_FLAGS = 0x8914
PROGRAM = [call("note", n=var("n")), leaf("Odd or even?", ["n"], ["odd", "even"], into="kind"), ret("[n, kind]")]


def parity(prompt):
    return ["even", "odd"][int(prompt.rpartition("Text: ")[2].split()[0]) % 2]


def noting(folder, seconds=0.0):
    @tool(repeatable=True)
    def note(n: int) -> int:
        with open(folder / "calls", "a") as file:
            print(n, os.getpid(), file=file)
        time.sleep(seconds)
        return n

    return note


def main(folder, output, stored):
    with Runtime(engine=ScriptedEngine(answers=parity), tools=[noting(folder)], concurrency=8) as runtime:
        store = {} if stored else {"store": False}
        runtime.batch(folder / "rows.csv", folder / output, program=PROGRAM, **store)


class Lazy:
    """Stands for a scripted engine, which cannot be pickled, and becomes one in the worker."""

    def __reduce__(self):
        return ScriptedEngine, ((), parity)


def on_a_cluster(folder):
    """Runs a job on two nodes, and takes one of them away in the middle."""
    with socket.socket() as handle:  # a new network namespace starts with its loopback down
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH14x", b"lo", 1))
    import ray
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 80 * 2**20}
    nodes = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
    spare, lost = nodes.add_node(**small), []

    def lose_a_node(progress):
        workers = {line.split()[1] for line in (folder / "calls").read_text().splitlines()}
        if len(workers) == 2 and not lost:
            lost.append(progress.finished)
            nodes.remove_node(spare, allow_graceful=False)

    try:
        with Runtime(engine=Lazy(), tools=[noting(folder, 0.1)], concurrency=4) as runtime:
            summary = runtime.batch(
                folder / "rows.csv", folder / "out.jsonl", program=PROGRAM, ray=nodes.address, on_progress=lose_a_node
            )
        print(json.dumps({"lost_at": lost, "statuses": summary.statuses}))
    finally:
        ray.shutdown()
        nodes.shutdown()


if __name__ == "__main__":
    import batch_job  # so that workers find its functions under this name

    batch_job.on_a_cluster(Path(sys.argv[1]))
