"""The tools of MCP servers, over stdio or HTTP, through the official SDK."""

import asyncio
import tempfile
from contextlib import AsyncExitStack, suppress
from typing import IO, Any

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from treadle.engine.tools.functions import OutcomeUnknown, Tool
from treadle.engine.tools.mcp_config import Server
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.signatures import Signature
from treadle.grammars.types import ValueType


class Connection:
    """The link to one server, which is made again whenever it is found to be broken."""

    def __init__(self, name: str, server: Server) -> None:
        self.name = name
        self._server = server
        self._home = asyncio.get_running_loop()
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Client] = self._home.create_future()
        self._closing = asyncio.Event()
        self._checking = asyncio.Lock()
        self._in_doubt = False

    async def offered(self) -> list[types.Tool]:
        """The tools that are granted. Raises UsageError."""
        server, client = self._server, await self._client()
        try:
            page = await client.list_tools()
            offered = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                offered += page.tools
        except Exception as error:
            raise UsageError(f"the MCP server {self.name} does not list its tools: {one_line(error)}") from None
        named = {*server.tools, *server.repeatable, *server.concurrent, *server.approval} - {"*"}
        if missing := named - {entry.name for entry in offered}:
            raise UsageError(f"the MCP server {self.name} has no tool named {min(missing)}")
        return [entry for entry in offered if server.grants(entry.name)]

    def tool(self, entry: types.Tool, name: str) -> Tool:
        """One of the offered tools, under the name that runs know it by."""
        server = self._server

        async def call(**arguments: Any) -> Any:
            pending = asyncio.run_coroutine_threadsafe(
                self._call(entry.name, arguments, marks["repeatable"]), self._home
            )
            return _value(await asyncio.wrap_future(pending))

        try:
            signature = Signature(name, entry.description or "", ValueType.of(entry.input_schema).schema)
        except ValueError as error:
            raise UsageError(f"the tool {entry.name} of the MCP server {self.name}: {error}") from None
        marks = {mark: entry.name in getattr(server, mark) for mark in ("repeatable", "concurrent", "approval")}
        return Tool(signature, call, **marks)  # type: ignore[arg-type]

    async def _call(self, name: str, arguments: dict[str, Any], repeatable: bool) -> types.CallToolResult:
        """Calls a tool on the server.

        Unless the tool is repeatable, the connection is checked first, since a lost call may have taken effect.
        """
        client = await self._client(check=not repeatable)
        try:
            return await client.call_tool(name, arguments)
        except Exception as error:
            self._in_doubt = True
            if isinstance(error, ConnectionClosedError):
                raise OutcomeUnknown(f"the connection to the MCP server {self.name} was lost") from None
            raise

    async def _client(self, check: bool = True) -> Client:
        """The open client, or a new one if the server no longer answers."""
        async with self._checking:
            if self._holder and not self._holder.done():
                with suppress(Exception):
                    client = await asyncio.shield(self._opened)
                    if check or self._in_doubt:
                        await client.session.list_tools()
                    self._in_doubt = False
                    return client
            await self.close()
            self._opened, self._closing = self._home.create_future(), asyncio.Event()
            self._holder = asyncio.create_task(self._hold(self._opened))
            return await asyncio.shield(self._opened)

    async def _hold(self, opened: asyncio.Future[Client]) -> None:
        """Keeps the connection open, since the SDK must be closed by the task that opened it."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with asyncio.timeout(self._server.start_seconds) as starting, AsyncExitStack() as stack:
                    opened.set_result(await stack.enter_async_context(Client(await self._transport(stack, log))))
                    starting.reschedule(None)
                    await self._closing.wait()
            except Exception as error:
                log.seek(0)
                last = log.read().strip().rpartition("\n")[2][:300]
                cause = "it did not answer in time" if isinstance(error, TimeoutError) else _cause(error)
                if not opened.done():
                    said = f"; its last words: {last}" if last else ""
                    opened.set_exception(UsageError(f"the MCP server {self.name} did not start: {cause}{said}"))

    async def _transport(self, stack: AsyncExitStack, log: IO[str]) -> Any:
        server = self._server
        if server.command:
            process = StdioServerParameters(command=server.command, args=server.args, env=server.env, cwd=server.cwd)
            return stdio_client(process, errlog=log)  # type: ignore[arg-type]

        def http(*_: Any, **__: Any) -> httpx2.AsyncClient:
            return httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(None, connect=10), trust_env=False)

        if server.type == "sse":
            return sse_client(str(server.url), httpx_client_factory=http)
        client = await stack.enter_async_context(http())
        return streamable_http_client(str(server.url), http_client=client, keep_open_on_network_error=True)

    async def close(self) -> None:
        if self._holder:
            self._closing.set()
            if not self._opened.done():
                self._holder.cancel()
            await asyncio.wait([self._holder])


def _cause(error: BaseException) -> str:
    """The network's own error, where the SDK has wrapped one."""
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    return one_line(error.__cause__ or error)


def _value(result: types.CallToolResult) -> Any:
    """The structured result if there is one, else the only block's value, else the list of all the blocks' values."""
    blocks = [getattr(block, "resource", block) for block in result.content]
    if result.is_error:
        raise RuntimeError("\n".join(block.text for block in blocks if hasattr(block, "text")))
    if (data := result.structured_content) is not None:
        return data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    values = list(map(_block_value, blocks))
    return values[0] if len(values) == 1 else values


def _block_value(block: Any) -> Any:
    if not hasattr(block, "text"):
        return block.model_dump(mode="json", exclude_none=True, exclude={"annotations", "meta"})
    if block.text.startswith(("{", "[")):
        with suppress(ValueError):
            return jsontext.parse(block.text)
    return block.text
