"""The command that improves a labelling task from labelled rows."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from treadle.engine.core import collector
from treadle.serving import options
from treadle.serving.options import Common


def tune(
    rows: Annotated[Path, Argument(metavar="LABELLED", help="A table file or .jsonl, with the right labels.")],
    *,
    target: Annotated[Path, Option("--output", "-o", metavar="FILE.json", help="The program to write.")],
    task: Annotated[str, Option("--task", metavar="TASK", help="What to ask of each row.")],
    expected: Annotated[str, Option(metavar="COLUMN", help="The column of right labels.")],
    labels: Annotated[
        str | None, Option(metavar="A,B|FILE", help="The labels, or a label set's file; by default the column's.")
    ] = None,
    column: Annotated[options.Pairs, Option(metavar="NAME", help="Give the model only this column.")] = None,
    reading: options.Reading,
    common: Common,
    as_json: Annotated[bool, Option("--json", help="Print the trials and the program as JSON.")] = False,
) -> None:
    """Choose a labelling task's examples, descriptions, layout and thresholds, and save them as a program."""
    with collector.lasting():
        from treadle.engine.api import Runtime
        from treadle.serving import arguments, output, summaries

    given: Any = {"task": task, "expected": expected, "labels": arguments.returns(labels), "columns": column}
    given |= {"reading": reading.keywords(), "on_trial": lambda trial: _say(summaries.trial_line(trial))}
    with output.private_stdout() as stdout, Runtime(**common.keywords(no_store=True)) as runtime:
        tuned = runtime.tune(rows, target, **given)
        if as_json:
            output.say(tuned.model_dump_json(), stdout)
    _say(summaries.tuned_line(tuned))
    _say(f"use it with: treadle batch IN -o OUT --program {target}")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
