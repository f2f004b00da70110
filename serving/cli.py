"""The `treadle` command."""

import os
import signal
import sys

import typer

from treadle.serving.commands import batch, operating, running, stored, tune
from treadle.serving.options import grouped

app = typer.Typer(
    help="Multi-step tasks on local models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(
        running.run,
        running.reason,
        batch.batch,
        tune.tune,
        operating.serve,
        stored.runs,
        stored.show,
        running.resume,
        running.approve,
        running.replay,
        running.fork,
    ),
    *(stored.export, stored.delete, operating.doctor),
):
    app.command()(grouped(_command))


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
    except BrokenPipeError:  # such as `treadle show ID | head`
        os._exit(1)
    except typer.Exit as end:
        sys.exit(end.exit_code)
    except Exception as error:
        from treadle.grammars.errors import TreadleError, UsageError
        from treadle.serving import output

        if hasattr(error, "format_message"):  # the argument parser's own errors
            message = error.format_message()
            print(message if "\n" in message else f"treadle: {message} See --help.", file=sys.stderr)
            sys.exit(2)
        if not isinstance(error, TreadleError):
            raise
        output.note(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
