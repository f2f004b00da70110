"""The options that several commands share. It imports nothing heavy, so that --help answers at once."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Pairs = list[str] | None
Paths = list[Path] | None

RunId = Annotated[str, Argument(metavar="ID", help="A stored run.")]
NewId = Annotated[str | None, Option("--id", metavar="ID", help="The new run's id.")]
StoreFile = Annotated[Path | None, Option("--store", metavar="FILE", help="The store, if not the user's own.")]
NoStore = Annotated[bool, Option("--no-store", help="Store nothing.")]
Json = Annotated[bool, Option("--json", help="Print the whole result as JSON.")]
Inputs = Annotated[Pairs, Option("--input", metavar="NAME=PATH", help="A file or folder, as a variable.")]
Returns = Annotated[
    str | None, Option(metavar="TYPE", help="text, integer, number, boolean, list, a,b,c or SCHEMA.json.")
]
Evidence = Annotated[bool, Option("--evidence", help="Give each value an exact quote from the input.")]
ProgramFile = Annotated[Path | None, Option(metavar="FILE", help="Written instructions to run.")]
Labels = Annotated[Pairs, Option(metavar="NAME=A,B|FILE", help="A label set, or its JSON file.")]
Examples = Annotated[Pairs, Option(metavar="NAME=FILE", help="Rows of input and answer for a label set.")]


@dataclass
class Granted:
    """The options that grant tools, routines and folders."""

    tools: Annotated[Paths, Option(metavar="FILE.py", help="Grant the file's functions as tools.")] = None
    routines: Annotated[Paths, Option(metavar="DIR", help="Grant the folder's programs as routines.")] = None
    mcp: Annotated[Path | None, Option(metavar="FILE.json", help="Grant the tools of these MCP servers.")] = None
    read: Annotated[Paths, Option(metavar="DIR", help="Grant reading of this folder.")] = None
    allow_code: Annotated[bool, Option("--allow-code", help="Grant testing of code in the sandbox.")] = False

    def keywords(self) -> dict[str, Any]:
        """The options that were given, as Runtime's arguments."""
        return {name: value for name, value in vars(self).items() if value}


@dataclass
class Reading:
    """How files are read. Each option is for every file, or as NAME=VALUE for the input of that name."""

    header_row: Annotated[Pairs, Option(metavar="[NAME=]N", help="The line of a table's header; 0 if none.")] = None
    delimiter: Annotated[Pairs, Option(metavar="[NAME=]CHAR", help="What parts a table's cells, or tab.")] = None
    decimal: Annotated[Pairs, Option(metavar="[NAME=]MARK", help="A table's decimal mark: . or ,")] = None
    sheet: Annotated[Pairs, Option(metavar="[NAME=]TITLE", help="The one sheet of a workbook to read.")] = None
    totals: Annotated[Pairs, Option(metavar="[NAME=]keep|drop", help="What to do with rows of totals.")] = None
    encoding: Annotated[Pairs, Option(metavar="[NAME=]CODEC", help="A text file's encoding, if not UTF-8.")] = None
    allow_gaps: Annotated[bool, Option("--allow-gaps", help="Read a document whose pages lack text.")] = False

    def keywords(self, name: str = "", names: Collection[str] = ()) -> dict[str, Any]:
        """The options for the input `name`, which is one of `names`, or without it for any other file."""
        chosen: dict[str, Any] = {"allow_gaps": True} if self.allow_gaps else {}
        for option, given in vars(self).items():
            for text in given if isinstance(given, list) else ():
                owner, is_named, value = text.partition("=")
                if not (is_named and owner in names):
                    chosen.setdefault(option, text)
                elif owner == name:
                    chosen[option] = value
        return chosen


@dataclass
class Common:
    """The options that choose the model, the engine, the limits and the store."""

    model: Annotated[str | None, Option(metavar="NAME|DIR", help="A Hugging Face model or a folder.")] = None
    engine: Annotated[str | None, Option(metavar="vllm|transformers|URL", help="What runs the model.")] = None
    engine_arg: Annotated[Pairs, Option(metavar="NAME=VALUE", help="Any vLLM engine argument.")] = None
    context: Annotated[int | None, Option(metavar="TOKENS", help="The longest prompt and output.")] = None
    concurrency: Annotated[int | None, Option(metavar="N", help="The most requests in the engine at once.")] = None
    thinking: Annotated[int | None, Option(metavar="TOKENS", help="Let a thinking model think this long.")] = None
    system: Annotated[str | None, Option(metavar="TEXT", help="Standing instructions for the model.")] = None
    limit: Annotated[Pairs, Option(metavar="NAME=VALUE", help="Change a limit of the run.")] = None
    store: StoreFile = None

    def keywords(self, no_store: bool = False) -> dict[str, Any]:
        """The options that were given, as Runtime's arguments."""
        from treadle.serving.arguments import values

        given = {name: value for name, value in vars(self).items() if name not in ("engine_arg", "limit")}
        given |= {
            "engine_args": values("--engine-arg", self.engine_arg) or None,
            "limits": values("--limit", self.limit),
        }
        return {name: value for name, value in given.items() if value is not None} | (
            {"store": False} if no_store else {}
        )


@dataclass
class Chained:
    """The options of a chain."""

    rounds: Annotated[int | None, Option(metavar="N", help="A chain's most rounds; 5 by default.")] = None
    check: Annotated[Path | None, Option(metavar="FILE.py", help="Its function `check` judges each round.")] = None
    interactive: Annotated[bool, Option("--interactive", help="Judge each round at the terminal.")] = False

    def keywords(self, recorded: str | None = None) -> dict[str, Any]:
        """The options as arguments for Runtime's methods.

        `recorded` is the check that a stored run had, which it gets again if that is possible.
        """
        from treadle.grammars.errors import UsageError
        from treadle.serving.rounds import person

        if self.check and self.interactive:
            raise UsageError("give --check or --interactive, not both")
        self.interactive |= recorded == person.__name__ and not self.check
        again = recorded if recorded and Path(recorded).is_absolute() else None
        return {"rounds": self.rounds, "check": person if self.interactive else self.check or again}


@dataclass
class Reporting:
    """The options that say what to print and to save of a run."""

    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Save the answer as a table.")] = None
    save_items: Annotated[Path | None, Option(metavar="FILE", help="Save a loop's rows and results.")] = None
    save_program: Annotated[Path | None, Option(metavar="FILE", help="Save the run's steps as a program.")] = None
    as_json: Json = False
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show each step's counter, stack and changes.")] = False


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each field of a dataclass parameter as an option of its own."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(group := parameter.annotation):
            groups[name] = group
            flat += [parameter.replace(name=f.name, annotation=f.type, default=f.default) for f in fields(group)]
        else:
            flat.append(parameter)

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def gather(**given: Any) -> None:
        made = {name: group(**{f.name: given.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**given, **made)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat])
    vars(gather)["__signature__"] = signature
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gather
