"""The tools of MCP servers, over stdio or HTTP, through the official SDK."""

import asyncio
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from typing import IO, Any, Literal, Self

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import ValidationError, model_validator

from treadle.engine.tools.functions import Tool
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.instructions import Closed
from treadle.grammars.signatures import Signature
from treadle.grammars.types import ValueType


class Server(Closed):
    type: Literal["stdio", "http", "streamable-http"] | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    disabled: bool = False
    tools: list[str] | None = None
    """The tools to grant, if not all."""
    repeatable: list[str] = []
    """The tools that are safe to retry. A server's own hints are not trusted with that."""
    approval: list[str] = []
    start_seconds: float = 30

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        return self


def read_servers(config: Any) -> dict[str, Server]:
    entries = config.get("mcpServers", config.get("servers")) if isinstance(config, Mapping) else None
    if not entries or not isinstance(entries, Mapping):
        raise UsageError('the MCP configuration needs {"mcpServers": {NAME: {"command": ...} or {"url": ...}}}')
    servers = {}
    for name, entry in entries.items():
        try:
            servers[name] = Server.model_validate(entry)
        except ValidationError as error:
            raise UsageError(f"the MCP server {name}: {one_line(error)}") from None
    return {name: server for name, server in servers.items() if not server.disabled}


class Connection:
    """One server. A task of its own holds it open, since the SDK must be closed by the task that opened it."""

    def __init__(self, name: str, server: Server) -> None:
        self._name = name
        self._server = server
        self.tools: asyncio.Future[list[Tool]] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with asyncio.timeout(self._server.start_seconds) as starting, AsyncExitStack() as stack:
                    client = await stack.enter_async_context(Client(await self._transport(stack, log)))
                    self.tools.set_result(await self._list(client))
                    starting.reschedule(None)
                    await self._closing.wait()
            except Exception as error:
                log.seek(0)
                last = log.read().strip().rpartition("\n")[2][:300]
                cause = "it did not answer in time" if isinstance(error, TimeoutError) else one_line(error)
                if not self.tools.done():
                    said = f"; its last words: {last}" if last else ""
                    self.tools.set_exception(UsageError(f"the MCP server {self._name} did not start: {cause}{said}"))

    async def _transport(self, stack: AsyncExitStack, log: IO[str]) -> Any:
        server = self._server
        if server.command:
            process = StdioServerParameters(command=server.command, args=server.args, env=server.env, cwd=server.cwd)
            return stdio_client(process, errlog=log)  # type: ignore[arg-type]
        http = httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(None, connect=10), trust_env=False)
        return streamable_http_client(str(server.url), http_client=await stack.enter_async_context(http))

    async def _list(self, client: Client) -> list[Tool]:
        page = await client.list_tools()
        offered = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            offered += page.tools
        granted = self._server.tools
        if missing := {*(granted or ()), *self._server.repeatable, *self._server.approval} - {
            entry.name for entry in offered
        }:
            raise ValueError(f"it has no tool named {min(missing)}")
        return [self._tool(client, entry) for entry in offered if granted is None or entry.name in granted]

    def _tool(self, client: Client, entry: types.Tool) -> Tool:
        home = asyncio.get_running_loop()

        async def call(**arguments: Any) -> Any:
            pending = asyncio.run_coroutine_threadsafe(client.call_tool(entry.name, arguments), home)
            return _value(await asyncio.wrap_future(pending))

        signature = Signature(entry.name, entry.description or "", ValueType.of(entry.input_schema).schema)
        return Tool(
            signature, call, entry.name in self._server.repeatable, approval=entry.name in self._server.approval
        )

    async def close(self) -> None:
        self._closing.set()
        if not self.tools.done() or self.tools.cancelled():
            self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)


def _value(result: types.CallToolResult) -> Any:
    blocks = [getattr(block, "resource", block) for block in result.content]
    text = "\n".join(block.text for block in blocks if hasattr(block, "text"))
    if result.is_error:
        raise RuntimeError(text)
    if (data := result.structured_content) is not None:
        return data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    if other := [block for block in blocks if not hasattr(block, "text")]:
        raise RuntimeError(f"it returned {type(other[0]).__name__}, and only text and JSON can be used")
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            return jsontext.parse(text)
    return text
