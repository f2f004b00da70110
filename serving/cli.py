"""The `treadle` command. It imports the runtime only once a command has work for it."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Option = typer.Option
Pairs = list[str] | None
Paths = list[Path] | None


@app.callback()
def _treadle() -> None:
    """Multi-step tasks on local models."""


@app.command()
def run(
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="What to do. Optional with --program.")] = None,
    inputs: Annotated[Pairs, Option("--input", metavar="NAME=PATH", help="A file or folder, as a variable.")] = None,
    returns: Annotated[
        str | None, Option(metavar="TYPE", help="text, integer, number, boolean, list, a,b,c or SCHEMA.json.")
    ] = None,
    program: Annotated[Path | None, Option(metavar="FILE", help="Written instructions to run.")] = None,
    labels: Annotated[Pairs, Option(metavar="NAME=A,B|FILE", help="A label set, or its JSON file.")] = None,
    examples: Annotated[Pairs, Option(metavar="NAME=FILE", help="Rows of input and answer for a label set.")] = None,
    tools: Annotated[Paths, Option(metavar="FILE.py", help="Grant the file's functions as tools.")] = None,
    routines: Annotated[Paths, Option(metavar="DIR", help="Grant the folder's programs as routines.")] = None,
    mcp: Annotated[Path | None, Option(metavar="FILE.json", help="Grant the tools of these MCP servers.")] = None,
    read: Annotated[Paths, Option(metavar="DIR", help="Grant reading of this folder.")] = None,
    allow_code: Annotated[bool, Option("--allow-code", help="Grant testing of code in the sandbox.")] = False,
    model: Annotated[str | None, Option(metavar="NAME|DIR", help="A Hugging Face model or a folder.")] = None,
    engine: Annotated[str | None, Option(metavar="vllm|transformers|URL", help="What runs the model.")] = None,
    engine_arg: Annotated[Pairs, Option(metavar="NAME=VALUE", help="Any vLLM engine argument.")] = None,
    context: Annotated[int | None, Option(metavar="TOKENS", help="The longest prompt and output.")] = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="The most requests in the engine at once.")] = None,
    thinking: Annotated[int | None, Option(metavar="TOKENS", help="Let a thinking model think this long.")] = None,
    limit: Annotated[Pairs, Option(metavar="NAME=VALUE", help="Change a limit of the run.")] = None,
    run_id: Annotated[str | None, Option("--id", metavar="ID", help="The result's id.")] = None,
    save_items: Annotated[Path | None, Option(metavar="FILE", help="Save a loop's rows and results.")] = None,
    save_program: Annotated[Path | None, Option(metavar="FILE", help="Save the run's steps as a program.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show each step's counter, stack and changes.")] = False,
) -> None:
    """Run a task or a program, and print its answer."""
    from treadle.engine.runtime import Runtime
    from treadle.serving import arguments, output
    from treadle.serving.progress import Progress

    output.check_targets(save_items, save_program)
    values, declared = arguments.inputs(inputs), arguments.labels(labels, examples)
    limits, wanted = arguments.values("--limit", limit), arguments.returns(returns)
    with (
        output.private_stdout() as stdout,
        Runtime(
            model,
            engine=engine,
            tools=tools or (),
            routines=routines or (),
            read=read or (),
            mcp=mcp,
            allow_code=allow_code,
            limits=limits,
            engine_args=arguments.values("--engine-arg", engine_arg) or None,
            context=context,
            concurrency=concurrency,
            thinking=thinking,
        ) as runtime,
    ):
        with Progress(verbose) as progress:
            result = runtime.run(
                task, inputs=values, returns=wanted, program=program, labels=declared, id=run_id, on_event=progress
            )
        output.report(result, stdout, as_json)
    if result.status != "done":
        raise typer.Exit(1)
    output.save(result, save_items, save_program)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    command = typer.main.get_command(app)
    try:
        with command.make_context("treadle", sys.argv[1:]) as context:
            command.invoke(context)
    except KeyboardInterrupt:
        print("treadle: interrupted", file=sys.stderr, flush=True)
        os._exit(130)  # everything is closed, but a thread may be deep in loading a model
    except typer.Exit as end:
        sys.exit(end.exit_code)
    except Exception as error:
        from treadle.grammars.errors import TreadleError, UsageError

        if hasattr(error, "format_message"):  # the argument parser's own errors
            message = error.format_message()
            print(message if "\n" in message else f"treadle: {message} See --help.", file=sys.stderr)
            sys.exit(2)
        if not isinstance(error, TreadleError):
            raise
        print(f"treadle: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
