"""What the benchmarks share: options, an engine that counts its work, and saved progress."""

import argparse
import hashlib
import json
import os
import platform
import sys
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treadle.engine.core.settings import CPU_MODEL, Settings
from treadle.engine.llm.backends.protocol import Backend, Chunk, Request
from treadle.engine.llm.backends.start import gpus
from treadle.serving.arguments import values

ROOT = Path(__file__).resolve().parents[4]
PRODUCT = [
    path for part in ("grammars", "engine") for kind in ("py", "toml") for path in ROOT.glob(f"{part}/**/*.{kind}")
]


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--model", default=CPU_MODEL)
    options.add_argument("--engine", default="vllm", help="vllm, transformers or a URL")
    options.add_argument("--engine-arg", action="append", metavar="NAME=VALUE")
    options.add_argument("--fresh", action="store_true", help="ignore the progress saved in .bench/")
    options.add_argument("--json", action="store_true", help="print the figures as JSON")
    return options


def check_server(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """For a benchmark that runs on a vLLM server: ends the program if --engine names one without what that needs."""
    if options.engine != "vllm":
        if not options.engine.startswith(("http://", "https://")) or options.engine_arg:
            parser.error("--engine takes a vLLM server's URL, and then no --engine-arg")
        if not options.model:
            parser.error("give --model too: results are saved under it, and Treadle needs its tokenizer")


def settings_of(options: argparse.Namespace) -> Settings:
    return Settings(model=options.model, engine=options.engine, engine_args=values("--engine-arg", options.engine_arg))


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def hardware() -> str:
    return ", ".join(gpus()) or f"{os.cpu_count()} {platform.machine()} cores, no GPU"


def table(rows: Iterable[Iterable[Any]]) -> str:
    lines = [[f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]])


class Saved:
    """Finished measurements. They are reused only while the code and the settings that made them are unchanged."""

    def __init__(self, name: str, sources: Iterable[Path], settings: Settings, fresh: bool) -> None:
        made_by = [repr(settings).encode(), hardware().encode(), *(path.read_bytes() for path in sorted(sources))]
        self.path = ROOT / ".bench" / f"{name}-{hashlib.sha256(b''.join(made_by)).hexdigest()[:12]}.json"
        self.entries: dict[str, Any] = json.loads(self.path.read_text()) if self.path.exists() and not fresh else {}

    def put(self, key: str, value: Any) -> None:
        self.entries[key] = value
        self.path.parent.mkdir(exist_ok=True)
        (draft := self.path.with_suffix(".tmp")).write_text(json.dumps(self.entries))
        draft.replace(self.path)


@dataclass
class Sent:
    request: Request
    cached: int = 0
    passes: int = 0
    """Forward passes that gave a token, with the one that is lost when a request is dropped."""
    seconds: float = 0.0


class Metered:
    """A back end that notes every request."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.chat, self.profile = backend, backend.chat, backend.profile
        self.sent: list[Sent] = []

    async def generate(self, request: Request) -> AsyncGenerator[Chunk]:
        self.sent.append(sent := Sent(request, passes=1))
        began = time.perf_counter()
        async with aclosing(self.backend.generate(request)) as chunks:
            async for chunk in chunks:
                sent.seconds += time.perf_counter() - began
                sent.cached, sent.passes = chunk.cached, sent.passes + len(chunk.tokens) - chunk.last
                yield chunk
                began = time.perf_counter()

    async def check(self) -> None:
        await self.backend.check()

    async def close(self) -> None:
        await self.backend.close()
