"""A vLLM server of one's own, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from treadle.engine.llm.backends import models, vllm_process
from treadle.engine.llm.backends.start import gpus


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for_port(port: int, process: subprocess.Popen[bytes], seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise RuntimeError("the server did not start")


@contextmanager
def vllm_server(model: str, *options: str) -> Iterator[str]:
    """Gives its URL. It serves the model under the name `model`."""
    port, folder = free_port(), models.locate(model)
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", str(folder)]
    command += ["--served-model-name", "model", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--structured-outputs-config.backend", "guidance", "--enable-prompt-tokens-details"]
    command += ["--max-model-len", str(models.default_context(folder))]
    command += [] if gpus() else ["--enforce-eager", "--dtype", models.cpu_dtype(), "--block-size", "32"]
    environment = vllm_process.OFFLINE | vllm_process.ONE_MACHINE | vllm_process.CPU_BUILD | dict(os.environ)
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*command, *options], env=environment, stdout=log, stderr=log, process_group=0)
        try:
            wait_for_port(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            else:
                log.seek(0)
                sys.stderr.write(log.read().decode(errors="replace")[-4000:])
