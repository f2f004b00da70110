"""What `treadle doctor` looks at. It fetches nothing."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from importlib import metadata
from importlib.util import find_spec
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from treadle.engine.api import Runtime
from treadle.engine.core.settings import CPU_MODEL, GPU_MODEL
from treadle.engine.llm.backends import models, start
from treadle.grammars.errors import TreadleError, UsageError
from treadle.serving import gpu_host, quick_bench

_CODE = {"type": "string", "pattern": "^zq[0-9]{4}-x$"}


class Finding(NamedTuple):
    """The outcome of one of the doctor's checks."""

    name: str
    ok: bool
    detail: str


def _versions() -> str:
    """Checks and lists the installed versions. A library that an extra asks for is checked only if it is there."""
    found = [f"treadle {metadata.version('treadle')}", f"Python {platform.python_version()}"]
    for requirement in map(Requirement, metadata.requires("treadle") or ()):
        try:
            installed = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            if requirement.marker:
                continue
            raise UsageError(f"{requirement} is not installed") from None
        if not requirement.specifier.contains(installed, prereleases=True):
            raise UsageError(f"{requirement.name} is {installed}, and Treadle needs {requirement.specifier}")
        if requirement.name in ("vllm", "torch", "transformers", "llguidance"):
            found.append(f"{requirement.name} {installed}")
    return ", ".join(found)


def _gpu() -> str:
    if not (names := start.gpus()):
        return "none, so a model in this process runs on the CPU"
    if find_spec("torch"):
        import torch

        if not torch.cuda.is_available():
            raise UsageError(
                f"there is {names[0]}, but torch {torch.__version__} cannot use it: check its build and the driver"
            )
    return ", ".join(names)


def _cards() -> list[tuple[int, int]]:
    """Each visible GPU's free and total bytes. Another process asks, since CUDA keeps memory until its user ends."""
    asked = "import torch; print([list(torch.cuda.mem_get_info(n)) for n in range(torch.cuda.device_count())])"
    answer = subprocess.run([sys.executable, "-P", "-c", asked], capture_output=True, text=True)
    if answer.returncode:
        raise UsageError(f"torch cannot read the GPUs' memory: {answer.stderr.strip()[-200:]}")
    return [(free, total) for free, total in json.loads(answer.stdout.splitlines()[-1])]


class _Checks:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.resources.settings

    @cached_property
    def _files(self) -> models.Files:
        model = self._settings.model or (GPU_MODEL if start.gpus() else CPU_MODEL)
        return models.Files.of(model, self._settings.engine_args)

    def store(self) -> str:
        self._runtime.store.check()
        return str(self._runtime.store.path)

    def files(self) -> str:
        from safetensors import SafetensorError, safe_open

        if not models.is_complete(folder := self._files.model, weights=True):
            raise UsageError(f"{folder} lacks its tokenizer_config.json, or some of its .safetensors files")
        for shard in folder.glob("*.safetensors"):
            try:
                safe_open(shard, "numpy")
            except SafetensorError as error:
                raise UsageError(f"{shard} is damaged: {error}") from None
        return str(folder)

    def template(self) -> str:
        chat = models.make_chat(models.load_tokenizer(self._files.tokenizer, self._files.trusted))
        thinks = f"thinks after {chat.markers.open.strip()}" if chat.can_think else "has no thinking mode"
        return f"a reply starts with {chat.vocabulary.decode(chat.reply)!r}, and the model {thinks}"

    def memory(self) -> str:
        shards = list(self._files.model.glob("model*.safetensors")) or self._files.model.glob("*.safetensors")
        return gpu_host.memory(_cards(), sum(shard.stat().st_size for shard in shards), self._settings.engine_args)

    def host(self) -> list[tuple[str, Callable[[], str]]]:
        """The checks for vLLM on a GPU, if that is what will run."""
        if not start.gpus() or (self._settings.engine or start.default_engine()) != "vllm":
            return []
        shared = partial(gpu_host.shared_memory, self._settings.engine_args)
        return [
            ("compiler", gpu_host.compiler),
            ("kernels", gpu_host.kernels),
            ("shared memory", shared),
            ("GPU memory", self.memory),
        ]

    def constraints(self) -> str:
        program = [{"op": "call", "task": "Say hello.", "returns": _CODE}, {"op": "assert", "expr": "1 + 1 == 2"}]
        result = self._runtime.run(program=program, store=False, limits={"retries": 0})
        if result.status != "done":
            raise UsageError(str(result.error))
        return f"asked to say hello under a grammar, the model wrote {result.answer}"


def _tried(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except TreadleError as error:
        return Finding(name, False, str(error))


def examine(arguments: dict[str, Any], bench: bool = False) -> Iterator[Finding]:
    os.environ["HF_HUB_OFFLINE"] = "1"
    yield _tried("versions", _versions)
    yield _tried("GPU", _gpu)
    with Runtime(**arguments) as runtime:
        checks = _Checks(runtime)
        yield _tried("store", checks.store)
        local = [("model files", checks.files), ("chat template", checks.template)]
        local = [] if runtime.resources.settings.is_remote else local + checks.host()
        for name, check in [*local, ("constraints", checks.constraints)]:
            yield (finding := _tried(name, check))
            if not finding.ok:
                return
        if bench:
            yield _tried("speed", lambda: runtime.on_own_loop(quick_bench.measure(runtime.resources)))
