"""Runtime's batch methods: their options, and the job that those describe."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

from treadle.engine.batch import sources
from treadle.engine.batch.job import Batch
from treadle.engine.batch.ledger import Identity
from treadle.engine.batch.orders import Brief
from treadle.engine.batch.restarting import Progress, write
from treadle.engine.batch.summary import BatchSummary
from treadle.engine.batch.workers import LocalWorker
from treadle.engine.data.options import ReadOptions
from treadle.engine.interpreter.check import Checker
from treadle.engine.job import with_program
from treadle.engine.requests import plain_inputs
from treadle.engine.results import RowResult
from treadle.engine.session import Caller, Session
from treadle.engine.threads import in_thread
from treadle.engine.tools.grants import File, ProgramSpec, Routine, load_program
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError

Rows: TypeAlias = File | Iterable[Mapping[str, Any] | str]


class BatchOptions(TypedDict, total=False):
    task: str | None
    program: ProgramSpec | None
    returns: Any
    labels: Mapping[str, Any] | None
    inputs: Mapping[str, Any] | None
    """Values that every row gets."""
    mode: Literal["run", "reason"]
    requests: bool
    """Take each row as a request, which can replace the task or the program."""
    plan: bool
    """Let the model write steps for each row of data. It does so anyway if the runtime has grants."""
    columns: Sequence[str] | None
    """The only ones that the model gets."""
    expected: str | None
    """The column of known answers, which the model never gets."""
    reading: Mapping[str, Any] | None
    """How to read the file of rows: the options of `load`."""
    first: int | None
    store: bool
    ray: str | None


class FileOptions(BatchOptions, total=False):
    retry_failed: bool
    on_progress: Callable[[Progress], None] | None


def _brief(session: Session, options: Mapping[str, Any]) -> Brief:
    if unknown := options.keys() - FileOptions.__optional_keys__:
        raise UsageError(f"there is no option named {min(unknown)}")
    given = {key: value for key, value in options.items() if value is not None}
    return Brief(
        **{key: given[key] for key in ("task", "returns", "labels", "mode", "expected", "requests") if key in given},
        program=load_program(given["program"]) if "program" in given else None,
        inputs=plain_inputs(given),
        plan=bool(given.get("plan") or session.grants.callables or session.grants.folders),
        shown=tuple(given.get("columns", ())),
    )


@asynccontextmanager
async def _batch(
    session: Session, source: sources.Source, options: Mapping[str, Any], caller: Caller
) -> AsyncIterator[Batch]:
    """What would be wrong for every row is refused here."""
    await session.connect()
    brief, first = _brief(session, options), options.get("first")
    program = brief.shared.program
    if source.columns:
        brief.check_columns(source.columns)
        if program:
            columns = dict.fromkeys(name for name in brief.shown or source.columns if name != brief.expected)
            try:
                known = {**brief.inputs, **brief.variables(columns)}
            except ValueError as error:
                raise UsageError(str(error)) from None
            checker = Checker("the program", with_program(session.grants.callables, program), session.grants.folders)
            checker.check(program.instructions, known)
    if address := options.get("ray"):
        from treadle.engine.batch.cluster import cluster

        async with cluster(address, session) as workers:
            yield Batch(source, brief, workers, first)
    else:
        yield Batch(source, brief, LocalWorker(session, replace(caller, in_bulk=True)), first)


def _source(rows: Rows, options: Mapping[str, Any], again: bool) -> sources.Source:
    if isinstance(rows, str | PathLike):
        return sources.from_file(Path(rows), ReadOptions.of(options.get("reading")))
    return sources.from_python(list(rows) if again and isinstance(rows, Iterator) else rows)


async def to_file(
    session: Session, rows: Rows, output: File, options: Mapping[str, Any], caller: Caller
) -> BatchSummary:
    async with _batch(session, await in_thread(_source, rows, options, True), options, caller) as batch:
        routines = {name: target for name, target in session.grants.callables.items() if isinstance(target, Routine)}
        parts = {f"the routine {name}": routine.spec for name, routine in routines.items()}
        parts |= {"--requests": batch.brief.requests, "--decimal": (options.get("reading") or {}).get("decimal")}
        model = session.settings.portable()["model"]
        now, formerly = (jsontext.fingerprint([own, model]) for own in batch.brief.fingerprints())
        identity = Identity(now, formerly, parts)
        retry, stored = bool(options.get("retry_failed")), bool(session.store and caller.stored)
        summary = await write(batch, Path(output), identity, retry, stored, options.get("on_progress"))
    return summary.model_copy(update={"notes": [*batch.source.notes, *caller.notes]})


async def to_results(session: Session, rows: Rows, options: Mapping[str, Any], caller: Caller) -> list[RowResult]:
    async with _batch(session, await in_thread(_source, rows, options, False), options, caller) as batch:
        found = [
            RowResult.model_validate(data) async for group in batch.results(batch.orders()) for _, data, _ in group
        ]
    for result in found:
        result.notes.extend(batch.source.notes)
        result._returns = batch.brief.shared.returns
    return found
