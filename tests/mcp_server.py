"""A real MCP server for the tests: over stdio, or over HTTP on the loopback port that is given."""

import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def words(text: str) -> list[str]:
    return text.split()


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
def process() -> int:
    return os.getpid()


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool(structured_output=False)
def orders(count: int):
    return [{"id": n} for n in range(count)]


@server.tool(structured_output=False)
def chart():
    return ["Sales", Image(data=b"PNG", format="png")]


@server.tool()
def setting() -> str:
    return os.environ["SETTING"]


if len(sys.argv) > 1:
    server.run(sys.argv[2], host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
