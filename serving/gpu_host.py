"""What vLLM needs of a GPU host beside its Python packages. Each check says what it found, or raises UsageError."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from treadle.engine.llm.backends.vllm_arguments import gpus_needed
from treadle.engine.llm.backends.vllm_process import search_path
from treadle.grammars.errors import UsageError

SHARED_MEMORY = "/dev/shm"
_GIB = 2**30


def compiler() -> str:
    """Triton builds a Python extension when the engine starts."""
    if not (program := os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise UsageError("Triton needs a C compiler when vLLM starts: install gcc, or name one in CC")
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "probe.c")).write_text("#include <Python.h>\n")
        headers = sysconfig.get_path("include")
        command = [program, "-shared", "-fPIC", f"-I{headers}", str(source), "-o", f"{folder}/probe.so"]
        try:
            built = subprocess.run(command, capture_output=True, text=True)
        except OSError as error:
            raise UsageError(f"the C compiler {program} does not run: {error.strerror}") from None
    if built.returncode:
        cause = " ".join(built.stderr.split())[:200]
        raise UsageError(f"Triton needs Python's headers (python3.14-dev) and the C library's: {cause}")
    return f"{program} builds against Python's headers"


def kernels() -> str:
    if not find_spec("flashinfer"):
        return "FlashInfer is not installed, so vLLM uses its other kernels"
    if find_spec("flashinfer_cubin"):
        return "FlashInfer's are installed"
    cuda = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    if all(shutil.which(name, path=f"{search_path()}{os.pathsep}{cuda}/bin") for name in ("nvcc", "ninja")):
        return "FlashInfer builds or fetches its own at the first start; `vllm download-kernels` installs them now"
    return "FlashInfer is off, which some models need: `vllm download-kernels` turns it on"


def memory(cards: list[tuple[int, int]], weights: int, arguments: Mapping[str, Any]) -> str:
    """`cards` has the free and the total bytes of each GPU, and `weights` is the size of the model's files."""
    if len(cards) < (needed := gpus_needed(arguments)) and arguments.get("nnodes", 1) == 1:
        raise UsageError(f"the engine arguments ask for {needed} GPUs, and this process sees {len(cards)}")
    share = arguments.get("gpu_memory_utilization") or 1.0
    each = weights * arguments.get("data_parallel_size", 1) / needed
    may_shrink = arguments.keys() & {"quantization", "cpu_offload_gb", "dtype", "enable_expert_parallel"}
    for number, (free, total) in enumerate(cards[:needed]):
        if each > (room := min(free, share * total)) and not may_shrink:
            raise UsageError(
                f"the weights take {each / _GIB:.1f} GiB, and GPU {number} has {room / _GIB:.1f} of {total / _GIB:.1f} "
                "for vLLM: free it, use a smaller or quantised model, or give --engine-arg tensor_parallel_size=N"
            )
    return f"the weights' files take {each / _GIB:.1f} GiB a GPU, of {min(free for free, _ in cards) / _GIB:.1f} free"


def shared_memory(arguments: Mapping[str, Any]) -> str:
    free = shutil.disk_usage(SHARED_MEMORY).free
    if gpus_needed(arguments) > 1 and free < _GIB:
        raise UsageError(f"several GPUs talk through {SHARED_MEMORY}, which has {free >> 20} MiB: use --ipc host")
    return f"{free / _GIB:.1f} GiB free in {SHARED_MEMORY}"
