"""The command that runs many rows."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from treadle.engine.core import collector
from treadle.serving import options
from treadle.serving.options import Common, Granted

if TYPE_CHECKING:
    from treadle.engine.batch.file_job import Progress


def batch(
    rows: Annotated[Path, Argument(metavar="IN", help="Requests in .jsonl, a table file, or a folder of documents.")],
    *,
    target: Annotated[Path, Option("--output", "-o", metavar="OUT", help="A .jsonl, .csv, .tsv or .parquet file.")],
    task: Annotated[str | None, Option("--task", metavar="TASK", help="What to do with each row.")] = None,
    evidence: options.Evidence = False,
    program: options.ProgramFile = None,
    returns: options.Returns = None,
    labels: options.Labels = None,
    examples: options.Examples = None,
    inputs: options.Inputs = None,
    column: Annotated[options.Pairs, Option(metavar="NAME", help="Give the model only this column.")] = None,
    requests: Annotated[bool, Option("--requests", help="Let each JSON row bring its own task or program.")] = False,
    plan: Annotated[bool, Option("--plan", help="Let the model write steps for each row.")] = False,
    reason: Annotated[bool, Option("--reason", help="Run a chain for each row.")] = False,
    expected: Annotated[options.Pairs, Option(metavar="COLUMN", help="Known answers, to print the accuracy.")] = None,
    agreement: Annotated[
        float | None, Option(metavar="SHARE", help="Let a classifier answer rows, with this share as the model would.")
    ] = None,
    first: Annotated[int | None, Option(metavar="N", min=1, help="Only the first rows, to estimate the rest.")] = None,
    deadline: Annotated[float | None, Option(metavar="SECONDS", help="For each row; the limit `seconds`.")] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Run the rows again that are not done.")] = False,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    reading: options.Reading,
    granted: Granted,
    common: Common,
    no_store: options.NoStore = False,
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Run each row of a file, or each document in a folder. Run it again to finish a job that was stopped."""
    with collector.lasting():
        from treadle.engine.api import Runtime
        from treadle.serving import arguments, output, summaries

    others = arguments.for_other_files(inputs, reading)
    given: Any = {"task": task, "program": program, "returns": arguments.returns(returns), "plan": plan}
    given |= {"requests": requests, "evidence": evidence, "columns": column, "reading": others}
    given |= {"labels": arguments.labels(labels, examples, others, column or (), expected or ())}
    given |= {"inputs": arguments.inputs(inputs, reading), "agreement": agreement}
    given |= {"mode": "reason" if reason else "run", "expected": expected, "first": first, "ray": ray}
    settings = granted.keywords() | common.keywords(no_store)
    settings["limits"] |= {} if deadline is None else {"seconds": deadline}
    with output.private_stdout() as stdout, Runtime(reading=others, **settings) as runtime:
        with _bar() as report:
            summary = runtime.batch(rows, target, **given, retry_failed=retry_failed, on_progress=report)
        if as_json:
            output.say(summary.model_dump_json(), stdout)
        print(*summaries.lines(summary), sep="\n", file=sys.stderr)
    raise Exit(0 if summary.ok else 1)


@contextmanager
def _bar() -> Iterator[Callable[[Progress], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.description}",
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def report(now: Progress) -> None:
            if now.finished == now.earlier:  # rows from before must not count towards the rate
                bar.reset(task, total=now.total, completed=now.finished)
            rate = f"{bar.tasks[0].speed or 0:.1f} rows/s" + f", {now.failed} failed" * bool(now.failed)
            bar.update(task, total=now.total, completed=now.finished, description=rate)

        yield report
