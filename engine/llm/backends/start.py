"""Chooses a back end, starts it and proves that it obeys a grammar."""

import asyncio
import logging
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec

from treadle.engine.core.settings import Settings
from treadle.engine.core.threads import in_thread
from treadle.engine.llm.backends.protocol import Backend, Request
from treadle.grammars.errors import BackendError, UsageError
from treadle.grammars.lark import to_lark
from treadle.grammars.schemas import json_hole

_UNLIKELY = "qz7 k"
_SILENT_SECONDS = 3.0


def gpus() -> list[str]:
    """The NVIDIA GPUs' names, found without loading torch."""
    if not (smi := shutil.which("nvidia-smi")):
        return []
    listed = subprocess.run([smi, "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    return [] if listed.returncode else listed.stdout.strip().splitlines()


def default_engine() -> str:
    return "vllm" if find_spec("vllm") and gpus() else "transformers"


def _installed(module: str, engine: str) -> None:
    if find_spec(module) is None:
        raise UsageError(f"the {engine} engine is not installed: install Treadle with its `{engine}` extra")


@contextmanager
def _saying(sentence: str) -> Iterator[None]:
    """Says what is waited for, if that takes long."""
    notice = asyncio.get_running_loop().call_later(
        _SILENT_SECONDS, logging.getLogger("treadle").warning, "%s", sentence
    )
    try:
        yield
    finally:
        notice.cancel()


async def start_backend(settings: Settings) -> Backend:
    engine = settings.engine or await in_thread(default_engine)
    if settings.engine_args and engine != "vllm":
        raise UsageError("engine arguments are for the in-process vLLM engine: add --engine vllm")
    backend: Backend
    where = f"the server at {settings.portable()['engine']}"
    if engine == "vllm":
        _installed("vllm", engine)
        from treadle.engine.llm.backends.vllm import VllmBackend

        backend = await VllmBackend.start(settings)
    elif engine == "transformers":
        _installed("outlines", engine)
        module = await in_thread(import_module, "treadle.engine.llm.backends.transformers")
        backend = await module.TransformersBackend.start(settings)
    else:
        from treadle.engine.llm.backends.remote import RemoteBackend

        with _saying(f"waiting for {where} to name its model and tokenizer"):
            backend = await RemoteBackend.start(settings)
    try:
        notice = _saying(f"waiting for {where} to answer a first request; it may be busy with others")
        with notice if settings.is_remote else nullcontext():
            await check_constraints(backend)
        if settings.thinking and not backend.chat.can_think:
            raise UsageError("this model has no thinking mode: leave out --thinking")
    except BaseException:
        await backend.close()
        raise
    return backend


async def check_constraints(backend: Backend) -> None:
    """Asks for a text that no model would write unless it had to. This also warms up the engine's grammar library."""
    vocabulary = backend.chat.vocabulary
    grammar = to_lark([(json_hole({"const": _UNLIKELY}, {}),)])
    request = Request([*vocabulary.encode("Hello"), *backend.chat.reply], max_tokens=3, grammar=grammar)
    advice = "a server needs --structured-outputs-config.backend guidance, and no reasoning parser"
    try:
        written = vocabulary.decode([token async for chunk in backend.generate(request) for token in chunk.tokens])
    except BackendError as error:
        await backend.check()  # an engine that has died is no matter of settings
        raise BackendError(f"the engine takes no grammar ({advice}): {error}") from error
    if len(written) < 3 or not f' "{_UNLIKELY}"'.startswith(written):
        raise BackendError(f"the engine does not enforce grammars: {advice}")
