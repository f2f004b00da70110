"""The commands that execute one run."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from treadle.engine.core import collector
from treadle.serving import options
from treadle.serving.options import Chained, Common, Granted, Reporting, RunId

if TYPE_CHECKING:
    from treadle.engine.api import Runtime
    from treadle.engine.core.results import Result

Step = Option("--at", "--step", metavar="STEP", help="A step's path, as `treadle show` prints it.")


def execute(
    open_runtime: Callable[[], Runtime],
    work: Callable[[Runtime, Any], Result],
    how: Reporting,
    asking: bool = False,
) -> None:
    """Does one run for a command, shows its progress and reports its result.

    `work` gets the runtime and a listener for events.
    """
    from treadle.serving import output
    from treadle.serving.progress import Progress

    output.check_targets(how.save_items, how.save_program, how.output)
    with output.private_stdout() as stdout, open_runtime() as runtime:
        with Progress(how.verbose, asking) as progress:
            try:
                result = work(runtime, progress)
            except KeyboardInterrupt:
                if progress.stored_as and sys.stderr.isatty():
                    output.note(f"`treadle resume {progress.stored_as}` goes on from here")
                raise
        for change in result.changes[len(progress.changes) :]:
            output.note(change)
        output.report(result, stdout, how.as_json, progress.stored_as, bool(how.output))
    if result.status != "done":
        raise Exit(1)
    output.save(result, how.save_items, how.save_program, how.output)


def run(
    task: Annotated[str | None, Argument(metavar="TASK", help="What to do. Optional with --program.")] = None,
    *,
    inputs: options.Inputs = None,
    returns: options.Returns = None,
    evidence: options.Evidence = False,
    program: options.ProgramFile = None,
    labels: options.Labels = None,
    examples: options.Examples = None,
    reading: options.Reading,
    granted: Granted,
    common: Common,
    no_store: options.NoStore = False,
    run_id: options.NewId = None,
    reporting: Reporting,
) -> None:
    """Run a task or a program, and print its answer."""
    with collector.lasting():
        from treadle.engine.api import Runtime
        from treadle.serving import arguments

    others = arguments.for_other_files(inputs, reading)
    request = {"inputs": arguments.inputs(inputs, reading), "labels": arguments.labels(labels, examples, others)}
    given: Any = {**request, "returns": arguments.returns(returns), "program": program, "id": run_id}
    given |= {"evidence": evidence or None}
    execute(
        lambda: Runtime(reading=others, **granted.keywords(), **common.keywords(no_store)),
        lambda runtime, listener: runtime.run(task, **given, on_event=listener),
        reporting,
    )


def reason(
    question: Annotated[str, Argument(metavar="QUESTION")],
    *,
    inputs: options.Inputs = None,
    returns: options.Returns = None,
    reading: options.Reading,
    chained: Chained,
    field: Annotated[options.Pairs, Option(metavar="NAME=TYPE", help="A further field of the state.")] = None,
    temperature: Annotated[float | None, Option(metavar="T", help="0.2 by default.")] = None,
    common: Common,
    no_store: options.NoStore = False,
    run_id: options.NewId = None,
    as_json: options.Json = False,
) -> None:
    """Let the model refine a conclusion in rounds, and print it."""
    from treadle.engine.api import Runtime
    from treadle.serving import arguments

    fields = {name: arguments.returns(kind) for name, kind in arguments.pairs("--field", field).items()}
    given: Any = {
        "inputs": arguments.inputs(inputs, reading),
        "returns": arguments.returns(returns),
        **chained.keywords(),
    }
    execute(
        lambda: Runtime(**common.keywords(no_store)),
        lambda runtime, listener: runtime.reason(
            question, **given, fields=fields, temperature=temperature, id=run_id, on_event=listener
        ),
        Reporting(as_json=as_json),
        chained.interactive,
    )


def _go_on(
    method: str, run_id: str, granted: Granted, common: Common, chained: Chained, how: Reporting, **given: Any
) -> None:
    """Calls one of Runtime's methods on a stored run, with the settings and grants that the run had."""
    from treadle.engine.api import Runtime
    from treadle.engine.journal.store import Store

    with Store(common.store) as stored:
        given |= chained.keywords(stored.setup(run_id).check)
    execute(
        lambda: Runtime.for_run(run_id, **granted.keywords(), **common.keywords()),
        lambda runtime, listener: getattr(runtime, method)(run_id, **given, on_event=listener),
        how,
        chained.interactive,
    )


def resume(run_id: RunId, *, granted: Granted, common: Common, chained: Chained, reporting: Reporting) -> None:
    """Go on with a run that did not finish."""
    _go_on("resume", run_id, granted, common, chained, reporting)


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
    _go_on("approve", run_id, granted, common, Chained(), reporting, **decision)


def fork(
    origin: RunId,
    *,
    at: Annotated[str, Step],
    changes: Annotated[options.Pairs, Option("--set", metavar="NAME=VALUE", help="Change a variable there.")] = None,
    program: options.ProgramFile = None,
    granted: Granted,
    common: Common,
    chained: Chained,
    run_id: options.NewId = None,
    reporting: Reporting,
) -> None:
    """Start a new run from a step of a stored one."""
    from treadle.serving import arguments

    given: Any = {"set": arguments.values("--set", changes), "program": program, "id": run_id}
    _go_on("fork", origin, granted, common, chained, reporting, at=at, **given)


def replay(
    run_id: RunId, program: options.ProgramFile = None, store: options.StoreFile = None, as_json: options.Json = False
) -> None:
    """Execute a run again without its model or tools, and report the first difference."""
    from treadle.engine.api import Runtime
    from treadle.engine.journal.store import Store
    from treadle.serving import output

    with Store(store) as runs:
        granted = runs.setup(run_id).grants
    routines = [path for path in granted["routines"] if Path(path).exists()]
    with Runtime(routines=routines, read=granted["read"], reading=granted.get("reading"), store=runs.path) as runtime:
        found = runtime.replay(run_id, program=program)
    for change in found.changes:
        output.note(change)
    output.say(found.model_dump_json() if as_json else found.difference or f"no difference in {found.steps} steps")
    raise Exit(0 if found.same else 1)
