"""The commands that execute one run."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from treadle.serving import options
from treadle.serving.options import Common, Granted, Reporting, RunId

if TYPE_CHECKING:
    from treadle.engine.results import Result
    from treadle.engine.runtime import Runtime

Step = Option("--at", "--step", metavar="STEP", help="A step's path, as `treadle show` prints it.")


def execute(open_runtime: Callable[[], "Runtime"], work: Callable[["Runtime", Any], "Result"], how: Reporting) -> None:
    """`work` gets the runtime and a listener for events."""
    from treadle.serving import output
    from treadle.serving.progress import Progress

    output.check_targets(how.save_items, how.save_program)
    with output.private_stdout() as stdout, open_runtime() as runtime:
        with Progress(how.verbose) as progress:
            try:
                result = work(runtime, progress)
            except KeyboardInterrupt:
                if progress.stored_as:
                    output.note(f"`treadle resume {progress.stored_as}` goes on from here")
                raise
        for change in result.changes[len(progress.changes) :]:
            output.note(change)
        output.report(result, stdout, how.as_json, progress.stored_as)
    if result.status != "done":
        raise Exit(1)
    output.save(result, how.save_items, how.save_program)


def run(
    task: Annotated[str | None, Argument(metavar="TASK", help="What to do. Optional with --program.")] = None,
    *,
    inputs: options.Inputs = None,
    returns: options.Returns = None,
    program: options.ProgramFile = None,
    labels: options.Labels = None,
    examples: options.Examples = None,
    granted: Granted,
    common: Common,
    no_store: options.NoStore = False,
    run_id: options.NewId = None,
    reporting: Reporting,
) -> None:
    """Run a task or a program, and print its answer."""
    from treadle.engine.runtime import Runtime
    from treadle.serving import arguments

    request = {"inputs": arguments.inputs(inputs), "labels": arguments.labels(labels, examples)}
    given: Any = {**request, "returns": arguments.returns(returns), "program": program, "id": run_id}
    execute(
        lambda: Runtime(**granted.keywords(), **common.keywords(no_store)),
        lambda runtime, listener: runtime.run(task, **given, on_event=listener),
        reporting,
    )


def _as_recorded(run_id: str, granted: Granted, common: Common) -> Callable[[], "Runtime"]:
    from treadle.engine.runtime import Runtime

    return lambda: Runtime.for_run(run_id, **granted.keywords(), **common.keywords())


def resume(run_id: RunId, *, granted: Granted, common: Common, reporting: Reporting) -> None:
    """Go on with a run that did not finish."""
    execute(
        _as_recorded(run_id, granted, common),
        lambda runtime, listener: runtime.resume(run_id, on_event=listener),
        reporting,
    )


def approve(
    run_id: RunId,
    *,
    at: Annotated[str | None, Step] = None,
    refuse: Annotated[bool, Option("--refuse", help="Make the call fail instead.")] = False,
    reason: Annotated[str, Option(metavar="TEXT", help="Why it is refused.")] = "",
    result: Annotated[
        str | None, Option(metavar="JSON", help="What an interrupted call gave, if it took effect.")
    ] = None,
    granted: Granted,
    common: Common,
    reporting: Reporting,
) -> None:
    """Allow or refuse the tool calls that a paused run waits for, and go on."""
    from treadle.serving import arguments

    decision: Any = {"at": at, "refuse": reason or refuse} | (
        {} if result is None else {"result": arguments.value(result)}
    )
    execute(
        _as_recorded(run_id, granted, common),
        lambda runtime, listener: runtime.approve(run_id, **decision, on_event=listener),
        reporting,
    )


def fork(
    origin: RunId,
    *,
    at: Annotated[str, Step],
    changes: Annotated[options.Pairs, Option("--set", metavar="NAME=VALUE", help="Change a variable there.")] = None,
    program: options.ProgramFile = None,
    granted: Granted,
    common: Common,
    run_id: options.NewId = None,
    reporting: Reporting,
) -> None:
    """Start a new run from a step of a stored one."""
    from treadle.serving import arguments

    given: Any = {"set": arguments.values("--set", changes), "program": program, "id": run_id}
    execute(
        _as_recorded(origin, granted, common),
        lambda runtime, listener: runtime.fork(origin, at, **given, on_event=listener),
        reporting,
    )


def replay(
    run_id: RunId, program: options.ProgramFile = None, store: options.StoreFile = None, as_json: options.Json = False
) -> None:
    """Execute a run again without its model or tools, and report the first difference."""
    from treadle.engine.journal.store import Store
    from treadle.engine.runtime import Runtime
    from treadle.serving import output

    with Store(store) as runs:
        granted = runs.setup(run_id).grants
    routines = [path for path in granted["routines"] if Path(path).exists()]
    with Runtime(routines=routines, read=granted["read"], store=runs.path) as runtime:
        found = runtime.replay(run_id, program=program)
    for change in found.changes:
        output.note(change)
    output.say(found.model_dump_json() if as_json else found.difference or f"no difference in {found.steps} steps")
    raise Exit(0 if found.same else 1)
