"""The server's own settings, and the file that can hold all of its options."""

import ipaddress
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from treadle.engine.data import files
from treadle.engine.settings import Settings
from treadle.grammars.errors import UsageError, one_line

_PATHS = ("tools", "routines", "read", "mcp", "store")
_OF_THE_RUNTIME = {*Settings.model_fields, *_PATHS, "allow_code", "limits", "reading"}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TREADLE_", frozen=True, extra="forbid", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_key: Annotated[list[SecretStr], NoDecode] = []
    queue: int = Field(1024, ge=1)
    """The most runs in progress that clients wait for, and as many again in the background."""
    max_body: int = Field(32_000_000, ge=1)
    drain_seconds: float = Field(30, ge=0)

    @field_validator("api_key", mode="before")
    @classmethod
    def _split(cls, keys: Any) -> Any:
        keys = keys.split(",") if isinstance(keys, str) else keys
        if not (kept := [key.strip() for key in keys if key.strip()]) and keys:
            raise ValueError("it is blank")
        return kept

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if not self.api_key and not is_loopback(self.host):
            raise ValueError(f"anyone who can reach {self.host} could use the server: set TREADLE_API_KEY")
        return self


def gather(config: Path | None, flags: dict[str, Any]) -> tuple[ServerSettings, dict[str, Any]]:
    """The server's settings and Runtime's arguments. Flags come first, then TREADLE_* variables, then the file."""
    filed = _read(config) if config else {}
    chosen = {
        name: value
        for name, value in filed.items()
        if not os.environ.get(f"TREADLE_{name.upper()}") or name not in _FROM_ENVIRONMENT
    }
    for name, value in flags.items():
        if value is not None:
            chosen[name] = chosen.get(name, {}) | value if isinstance(value, dict) else value
    try:
        server = ServerSettings(**{name: chosen.pop(name) for name in ServerSettings.model_fields if name in chosen})
    except ValueError as error:
        raise UsageError(f"bad setting: {one_line(error)}") from None
    return server, chosen


_FROM_ENVIRONMENT = {*Settings.model_fields, *ServerSettings.model_fields}


def _read(config: Path) -> dict[str, Any]:
    text = files.read_text(config)
    with files.reading(config):
        filed = tomllib.loads(text)
        if unknown := filed.keys() - _OF_THE_RUNTIME - ServerSettings.model_fields.keys():
            raise ValueError(f"there is no setting named {min(unknown)}")
        for name in filed.keys() & _PATHS:
            paths = filed[name]
            filed[name] = [config.parent / path for path in paths] if isinstance(paths, list) else config.parent / paths
    return filed
