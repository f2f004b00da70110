"""Settings and limits. Each default is written here, once."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.instructions import Closed

GPU_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
CPU_MODEL = "HuggingFaceTB/SmolLM3-3B"
DEFAULT_CONTEXT = 16_384


class Limits(Closed):
    """What one run may spend."""

    instructions: int = Field(200, ge=1)
    item_instructions: int = Field(20, ge=1)
    items: int = Field(10_000, ge=0)
    depth: int = Field(10, ge=0, le=100)
    rounds: int = Field(5, ge=1)
    tool_calls: int = Field(10_000, ge=0)
    tokens: int = Field(20_000_000, ge=0)
    planned_tokens: int = Field(50_000, ge=0)
    seconds: float = Field(7200, gt=0, allow_inf_nan=False)
    retries: int = Field(200, ge=0)
    value_bytes: int = Field(100_000_000, ge=1)
    tool_seconds: float = Field(60, gt=0, allow_inf_nan=False)
    expr_seconds: float = Field(10, gt=0, le=3600)

    @property
    def memory_bytes(self) -> int:
        """The memory that one expression or query may take."""
        return max(10 * self.value_bytes, 2**26)

    def changed(self, changes: Limits | Mapping[str, Any] | None) -> Self:
        if not changes:
            return self
        changes = changes.as_json() if isinstance(changes, Limits) else changes
        if unknown := set(changes) - set(Limits.model_fields):
            raise UsageError(f"there is no limit named {min(unknown)!r}; there are {', '.join(Limits.model_fields)}")
        try:
            return self.model_validate({**self.as_json(), **changes})
        except ValidationError as error:
            raise UsageError(f"bad limit: {one_line(error)}") from None


class Settings(BaseSettings):
    """Which model runs, on what, and under which instructions. Each can also be TREADLE_<NAME> in the environment."""

    model_config = SettingsConfigDict(env_prefix="TREADLE_", frozen=True, extra="forbid", env_ignore_empty=True)

    model: str | None = None
    engine: str | None = None
    engine_key: SecretStr | None = None
    engine_args: dict[str, Any] = {}
    context: int | None = Field(None, ge=512)
    concurrency: int = Field(256, ge=1)
    thinking: int = Field(0, ge=0)
    system: str | None = None
    store: Path | None = None

    @property
    def is_remote(self) -> bool:
        return "://" in (self.engine or "")

    def portable(self) -> dict[str, Any]:
        """The settings that a later process needs to run the same model in the same way, without keys or passwords."""
        local = self.model and Path(self.model).is_dir()
        chosen = self.model_dump(exclude={"engine_key", "store", "engine_args"})
        chosen["engine"] = self.engine and re.sub(r"(?<=//)[^/]*@", "", self.engine)
        return chosen | {"model": str(Path(self.model or "").resolve())} if local else chosen

    @field_validator("engine")
    @classmethod
    def _known(cls, engine: str | None) -> str | None:
        if engine and engine not in ("vllm", "transformers") and not engine.startswith(("http://", "https://")):
            raise ValueError(f"use vllm, transformers or a server's http(s) URL, not {engine!r}")
        return engine
