"""Keeps vLLM's subprocesses in order: offline, quiet, independent of the user's script, and gone when we are."""

import atexit
import json
import logging
import multiprocessing.resource_tracker
import multiprocessing.spawn
import os
import re
import shutil
import site
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

OFFLINE = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
ONE_MACHINE = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
CPU_BUILD = {"VLLM_CPU_KVCACHE_SPACE": "4", "VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}
_WATCH_SECONDS = 0.5
_LOG_PREFIX = "treadle-vllm-"
_CAUSE = re.compile(r"\b[\w.]*(?:Error|Exception): .+")
_FATAL = re.compile(r"(?:EngineCore|WorkerProc) (?:failed to start|encountered a fatal error|hit an exception)")


def set_defaults(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def search_path() -> str:
    """PATH with this environment's programs. Without its `ninja`, vLLM quietly turns FlashInfer off."""
    return os.pathsep.join(dict.fromkeys([*os.get_exec_path(), sysconfig.get_path("scripts")]))


def prepare(engine_args: dict[str, Any]) -> None:
    """Sets up vLLM's environment and log. Call this before vLLM is imported."""
    set_defaults(OFFLINE)
    os.environ["PATH"] = search_path()
    backends = {engine_args.get("distributed_executor_backend"), engine_args.get("data_parallel_backend")}
    if "ray" not in backends and engine_args.get("nnodes", 1) == 1:
        set_defaults(ONE_MACHINE)
    log_file()
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns wherever there is no GPU
    # Python's tracker frees what a killed engine held, which is its job and nothing to warn about.
    filters = os.environ.pop("PYTHONWARNINGS", None)
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    try:
        multiprocessing.resource_tracker.ensure_running()
    finally:
        del os.environ["PYTHONWARNINGS"]
        set_defaults({} if filters is None else {"PYTHONWARNINGS": filters})


@cache
def log_file() -> Path | None:
    """Sends vLLM's log to a private file, unless the user has set up its logging. It is kept if an error names it."""
    if _LOG_PREFIX in os.environ.get("VLLM_LOGGING_CONFIG_PATH", ""):  # a parent process's log, not the user's choice
        del os.environ["VLLM_LOGGING_CONFIG_PATH"]
    if os.environ.keys() & {"VLLM_LOGGING_LEVEL", "VLLM_LOGGING_CONFIG_PATH", "VLLM_CONFIGURE_LOGGING"}:
        return None
    folder = Path(tempfile.mkdtemp(prefix=_LOG_PREFIX))
    handler = {"class": "logging.FileHandler", "filename": str(folder / "vllm.log"), "encoding": "utf-8"}
    logger = {"handlers": ["file"], "level": "INFO", "propagate": False}
    config = {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"file": handler},
        "loggers": {"vllm": logger},
    }
    (folder / "logging.json").write_text(json.dumps(config))
    logging.getLogger("vllm").addHandler(logging.FileHandler(folder / "vllm.log"))  # for what it says at import
    os.environ["VLLM_LOGGING_CONFIG_PATH"] = str(folder / "logging.json")
    atexit.register(_remove_log, folder)
    return folder / "vllm.log"


def _remove_log(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def cause() -> str | None:
    """The error that ended the engine, from the log: vLLM's own exception only says that a subprocess failed.

    Errors that are logged before the first fatal one are those that vLLM went on from.
    """
    text = log.read_text(errors="replace") if (log := log_file()) and log.exists() else ""
    causes = _CAUSE.findall(text, fatal.end()) if (fatal := _FATAL.search(text)) else []
    return next((found[:400] for found in causes if "EngineDead" not in found), None)


def explain(fallback: str) -> str:
    """The engine's fatal error, or else `fallback`, with the path of the log, which is then kept."""
    if (log := log_file()) is None:
        return fallback
    atexit.unregister(_remove_log)
    return f"{cause() or fallback} (log: {log})"


def clear_log() -> None:
    if log := log_file():
        log.write_text("")


class _InChild:
    """A call that is made when it is unpickled, which in a spawned process is before anything is imported."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _end_with(parent: int) -> None:
    """Makes a child process end when its parent does.

    Runs in a child. An engine that outlived a killed parent would keep the GPU from the next one.
    """

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        kill(set(psutil.Process().children(recursive=True)))
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def quiet_children() -> Iterator[None]:
    """Processes that this thread spawns print to the log, end with this one, and do not run the main script again.

    Running it again would start a second engine, unless the user had guarded it with `if __name__ == "__main__"`.
    """
    original, thread = multiprocessing.spawn.get_preparation_data, threading.current_thread()

    def preparation(name: str) -> dict[str, Any]:
        data = original(name)
        if threading.current_thread() is not thread:
            return data
        # The child has not got its import path yet, and must find this module.
        data["watch"] = [_InChild(site.addsitedir, str(Path(__file__).parents[4])), _InChild(_end_with, os.getpid())]
        if log := log_file():
            opened = _InChild(os.open, str(log), os.O_WRONLY | os.O_APPEND)
            data["output"] = [_InChild(os.dup2, opened, descriptor) for descriptor in (1, 2)]
        return {key: value for key, value in data.items() if not key.startswith("init_main")}

    multiprocessing.spawn.get_preparation_data = preparation
    try:
        yield
    finally:
        multiprocessing.spawn.get_preparation_data = original


def engine_processes() -> set[psutil.Process]:
    """Every engine core that this process has started, with its workers."""
    found: set[psutil.Process] = set()
    for child in multiprocessing.active_children():
        if child.name.startswith(("EngineCore", "VLLM")):
            with suppress(psutil.Error):
                core = psutil.Process(child.pid)
                found |= {core, *core.children(recursive=True)}
    return found


def kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
