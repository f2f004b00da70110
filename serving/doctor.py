"""What `treadle doctor` looks at. It fetches nothing."""

import os
import platform
from collections.abc import Callable, Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from treadle.engine.api import Runtime
from treadle.engine.core.settings import CPU_MODEL, GPU_MODEL
from treadle.engine.llm.backends import models, start
from treadle.grammars.errors import TreadleError, UsageError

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


class _Checks:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.resources.settings
        self._folder = Path()

    def store(self) -> str:
        self._runtime.store.check()
        return str(self._runtime.store.path)

    def files(self) -> str:
        from safetensors import SafetensorError, safe_open

        self._folder = models.locate(self._settings.model or (GPU_MODEL if start.gpus() else CPU_MODEL))
        if not models.is_complete(self._folder, weights=True):
            raise UsageError(f"{self._folder} lacks its tokenizer_config.json, or some of its .safetensors files")
        for shard in self._folder.glob("*.safetensors"):
            try:
                safe_open(shard, "numpy")
            except SafetensorError as error:
                raise UsageError(f"{shard} is damaged: {error}") from None
        return str(self._folder)

    def template(self) -> str:
        chat = models.make_chat(models.load_tokenizer(self._folder))
        return f"a reply starts with {chat.vocabulary.decode(chat.reply)!r}"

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


def examine(arguments: dict[str, Any]) -> Iterator[Finding]:
    os.environ["HF_HUB_OFFLINE"] = "1"
    yield _tried("versions", _versions)
    yield _tried("GPU", _gpu)
    with Runtime(**arguments) as runtime:
        checks = _Checks(runtime)
        yield _tried("store", checks.store)
        local = [("model files", checks.files), ("chat template", checks.template)]
        for name, check in [
            *([] if runtime.resources.settings.is_remote else local),
            ("constraints", checks.constraints),
        ]:
            yield (finding := _tried(name, check))
            if not finding.ok:
                return
