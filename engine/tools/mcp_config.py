"""The configuration of MCP servers, in the form that other MCP clients use too."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.instructions import Closed

_FOR_OTHER_CLIENTS = {"description", "name", "icon", "timeout", "autoApprove", "alwaysAllow", "trust", "source"}
"""Keys that mean nothing here. Any other unknown key is refused, since it may be a mistyped `approval`."""
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?}")


class Server(Closed):
    """How to reach one MCP server, and which of its tools to grant."""

    type: Literal["stdio", "local", "sse", "http", "streamable-http", "streamable_http", "streamableHttp"] | None = (
        Field(None, validation_alias=AliasChoices("type", "transport", "transportType"))
    )
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    tools: list[str] = Field(["*"], validation_alias=AliasChoices("tools", "includeTools"))
    excluded: list[str] = Field([], validation_alias=AliasChoices("excludeTools", "disabledTools"))
    repeatable: list[str] = []
    """The tools that are safe to retry. A server's own hints are not trusted with that."""
    concurrent: list[str] = []
    approval: list[str] = []
    start_seconds: float = 30

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        return self

    def grants(self, tool: str) -> bool:
        return (self.tools == ["*"] or tool in self.tools) and tool not in self.excluded


def read_servers(config: Any) -> dict[str, Server]:
    """The servers that are switched on, by name. Raises UsageError."""
    entries = config.get("mcpServers", config.get("servers")) if isinstance(config, Mapping) else None
    if not entries or not isinstance(entries, Mapping) or not all(isinstance(e, Mapping) for e in entries.values()):
        raise UsageError('the MCP configuration needs {"mcpServers": {NAME: {"command": ...} or {"url": ...}}}')
    servers = {}
    for name, entry in entries.items():
        own = {key: value for key, value in entry.items() if key not in _FOR_OTHER_CLIENTS and value is not None}
        try:
            if not own.pop("disabled", False) and own.pop("enabled", True):
                servers[name] = Server.model_validate(_expanded(own))
        except ValueError as error:
            raise UsageError(f"the MCP server {name}: {one_line(error)}") from None
    return servers


def _expanded(value: Any) -> Any:
    """The value with each `${NAME}`, `${env:NAME}` and `${NAME:-default}` taken from the environment."""
    if isinstance(value, Mapping):
        return {key: _expanded(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_expanded, value))
    return _VARIABLE.sub(_looked_up, value) if isinstance(value, str) else value


def _looked_up(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    if default is None and name not in os.environ:
        raise ValueError(f"it uses {reference[0]}, and the environment has no variable {name}")
    return os.environ.get(name) or default or ""
