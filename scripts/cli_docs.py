"""Prints docs/cli.md from the command's own help. Run it with the Python of an environment that has Treadle."""

from dataclasses import fields
from typing import Any

import typer

from treadle.serving.cli import app
from treadle.serving.options import Common, Granted

SHARED = {"Grants": Granted, "Engine and limits": Common}


def table(parameters: list[Any]) -> str:
    def row(parameter: Any) -> str:
        names = ", ".join(parameter.opts) if parameter.param_type_name == "option" else ""
        usage = f"{names} {parameter.metavar or ''}".strip().replace("|", "\\|")
        return f"| `{usage}` | {parameter.help or ''}{' Required.' * parameter.required} |"

    return "\n".join(["| | |", "| --- | --- |", *map(row, parameters)])


def main() -> None:
    group: Any = typer.main.get_command(app)
    parts = ["# The command", "This page is made from `treadle --help`. See also [exit codes and inputs](usage.md)."]
    shared = {title: {field.name for field in fields(options)} for title, options in SHARED.items()}
    for name, command in group.commands.items():
        taken = [title for title, names in shared.items() if names <= {p.name for p in command.params}]
        parts += [f"## treadle {name}", command.help]
        parts += (
            [table(own)] if (own := [p for p in command.params if all(p.name not in shared[t] for t in taken)]) else []
        )
        links = (f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in taken)
        parts += [f"It also takes the options for {', and for '.join(links)}."] * bool(taken)
    for title, names in shared.items():
        parts += [f"## {title}", table([p for p in group.commands["run"].params if p.name in names])]
    print("\n\n".join(parts))


if __name__ == "__main__":
    main()
