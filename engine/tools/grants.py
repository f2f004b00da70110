"""All that the operator has granted, gathered and checked before any run starts."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from os.path import abspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from treadle.engine.data.files import read_json
from treadle.engine.data.folders import Folder
from treadle.engine.data.options import ReadOptions
from treadle.engine.tools.functions import Tool, from_function, load_functions
from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.instructions import Program
from treadle.grammars.signatures import Signature
from treadle.grammars.types import ValueType

if TYPE_CHECKING:
    from treadle.engine.tools.mcp import Connection

type File = str | PathLike[str]
type ToolSpec = Callable[..., Any] | Tool | File
type ProgramSpec = Program | Mapping[str, Any] | list[Any] | File


def load_program(spec: ProgramSpec) -> Program:
    where, data = (f" {spec}", read_json(Path(spec))) if isinstance(spec, str | PathLike) else ("", spec)
    try:
        return Program.model_validate({"instructions": data} if isinstance(data, list) else data)
    except ValidationError as error:
        raise UsageError(f"the program{where} is not valid: {one_line(error)}") from None


class Routine:
    """A named program that a run can call like a tool."""

    def __init__(self, program: Program) -> None:
        if not program.name:
            raise UsageError("a routine needs a `name`")
        self.program = program
        self.spec = program.as_json()
        self.returns = ValueType.of(program.returns)
        self.parameters = {name: ValueType.of(spec) for name, spec in program.parameters.items()}
        schemas = {name: kind.schema for name, kind in self.parameters.items()}
        shared = {key: {n: d for s in schemas.values() for n, d in s.get(key, {}).items()} for key in _DEFINITIONS}
        schema = {"type": "object", "properties": schemas, "required": list(schemas), "additionalProperties": False}
        returns = self.returns.description if program.returns else ""
        self.signature = Signature(program.name, program.description, schema | _filled(shared), returns)


_DEFINITIONS = ("$defs", "definitions")


def _filled(groups: dict[str, Any]) -> dict[str, Any]:
    return {key: group for key, group in groups.items() if group}


def _each(specs: Any) -> list[Any]:
    return [specs] if isinstance(specs, str | PathLike | Mapping | Program | Tool) or callable(specs) else list(specs)


class Grants:
    """The tools, routines, folders and MCP servers that runs may use."""

    def __init__(
        self,
        tools: Iterable[ToolSpec] | ToolSpec = (),
        routines: Iterable[ProgramSpec] | ProgramSpec = (),
        folders: Iterable[File] | File = (),
        mcp: Mapping[str, Any] | File | None = None,
        reading: Mapping[str, Any] | None = None,
    ) -> None:
        self.callables: dict[str, Tool | Routine] = {}
        self.folders: dict[str, Folder] = {}
        tools, routines, folders = _each(tools), _each(routines), _each(folders)
        self.files = {
            "tools": [abspath(spec) for spec in tools if isinstance(spec, str | PathLike)],
            "routines": [abspath(spec) for spec in routines if isinstance(spec, str | PathLike)],
            "read": list(map(abspath, folders)),
            "mcp": abspath(mcp) if isinstance(mcp, str | PathLike) else None,
        } | ({"reading": dict(reading)} if reading and folders else {})
        """What was granted by its path, as Runtime's arguments."""
        placed = [
            [abspath(s) if isinstance(s, str | PathLike) else s for s in specs] for specs in (tools, routines, folders)
        ]
        self.arguments = (*placed, self.files["mcp"] or mcp, reading)
        for spec in tools:
            for function in load_functions(Path(spec)) if isinstance(spec, str | PathLike) else [spec]:
                self.add(function if isinstance(function, Tool) else from_function(function))
        for spec in routines:
            self._add_routines(spec)
        for folder in (Folder(Path(path), ReadOptions.of(reading)) for path in folders):
            if self.folders.setdefault(folder.name, folder) is not folder:
                raise UsageError(f"two granted folders are both named {folder.name}")
        self._servers: Mapping[str, Any] = {}
        self._connections: list[Connection] = []
        if mcp is not None:
            from treadle.engine.tools.mcp_config import read_servers

            self._servers = read_servers(mcp if isinstance(mcp, Mapping) else read_json(Path(mcp)))

    def _add_routines(self, spec: ProgramSpec) -> None:
        if not isinstance(spec, str | PathLike):
            self.add(Routine(load_program(spec)))
            return
        files = sorted(Path(spec).glob("[!.]*.json")) if Path(spec).is_dir() else [Path(spec)]
        if not files:
            raise UsageError(f"there is no routine (*.json) in {spec}")
        for file in files:
            program = load_program(file)
            self.add(Routine(program.model_copy(update={"name": program.name or file.stem})))

    def add(self, target: Tool | Routine) -> None:
        if self.callables.setdefault(target.signature.name, target) is not target:
            raise UsageError(f"two tools or routines are both named {target.signature.name}")

    @property
    def routines(self) -> dict[str, Routine]:
        return {name: target for name, target in self.callables.items() if isinstance(target, Routine)}

    async def connect(self) -> None:
        """Adds the MCP servers' tools, or raises UsageError and adds none. A shared name gets its server's prefix."""
        if not self._servers:
            return
        from treadle.engine.tools.mcp import Connection

        self._connections = self._connections or [Connection(*entry) for entry in self._servers.items()]
        listings = await asyncio.gather(*(connection.offered() for connection in self._connections))
        uses = Counter([*self.callables, *(entry.name for listing in listings for entry in listing)])
        found = dict(self.callables)
        for connection, listing in zip(self._connections, listings, strict=True):
            for entry in listing:
                name = re.sub(r"\W", "_", f"{connection.name}_") * (uses[entry.name] > 1) + entry.name
                if name in found:
                    raise UsageError(f"two tools are both named {name}: rename the MCP server {connection.name}")
                found[name] = connection.tool(entry, name)
        self.callables, self._servers = found, {}

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))
