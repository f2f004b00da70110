"""The server's own settings, and the file that can hold all of its options."""

import ipaddress
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, SecretStr, field_validator, model_validator
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, TomlConfigSettingsSource

from treadle.engine.core.settings import Settings
from treadle.engine.data import files
from treadle.grammars.errors import UsageError, one_line

_PATHS = ("tools", "routines", "read", "mcp", "store")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class ServerSettings(BaseSettings):
    """Where the server listens, whom it admits, and how much it takes on."""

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


class _Options(ServerSettings, Settings):
    """Every option of `treadle serve`. The grants and the limits cannot come from the environment."""

    tools: list[Path] | Path | None = None
    routines: list[Path] | Path | None = None
    read: list[Path] | Path | None = None
    mcp: Path | None = None
    allow_code: bool = False
    limits: dict[str, Any] = {}
    reading: dict[str, Any] = {}


class _Environment(EnvSettingsSource):
    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        is_setting = field_name in ServerSettings.model_fields or field_name in Settings.model_fields
        return super().get_field_value(field, field_name) if is_setting else (None, field_name, False)


class _ConfigFile(TomlConfigSettingsSource):
    """A TOML file, whose paths start from its own folder."""

    def _read_file(self, file_path: Any) -> dict[str, Any]:
        filed = tomllib.loads(files.read_text(file_path))
        if unknown := filed.keys() - _Options.model_fields.keys():
            raise ValueError(f"there is no setting named {min(unknown)}")
        for name in filed.keys() & _PATHS:
            paths, folder = filed[name], file_path.parent
            filed[name] = [folder / path for path in paths] if isinstance(paths, list) else folder / paths
        return filed


def gather(config: Path | None, flags: dict[str, Any]) -> tuple[ServerSettings, dict[str, Any]]:
    """The server's settings and Runtime's arguments. Flags come first, then TREADLE_* variables, then the file."""
    with files.reading(config or Path()):
        filed = _ConfigFile(_Options, config and config.resolve(strict=True))

    class Layered(_Options):
        @classmethod
        def settings_customise_sources(
            cls, settings_cls: Any, init_settings: Any, *_: Any, **__: Any
        ) -> tuple[Any, ...]:
            return init_settings, _Environment(settings_cls), filed

    try:
        chosen = Layered(**{name: value for name, value in flags.items() if value is not None})
    except ValueError as error:
        raise UsageError(f"bad setting: {one_line(error)}") from None
    named = chosen.model_fields_set & {*flags, *filed()} - ServerSettings.model_fields.keys()
    return chosen, {name: getattr(chosen, name) for name in named}
