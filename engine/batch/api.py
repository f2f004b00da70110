"""Runtime's batch methods: their options, and the batch job that the options describe."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

from treadle.engine.batch import sources
from treadle.engine.batch.ahead import Ahead
from treadle.engine.batch.checkpoint import Identity, new_scope
from treadle.engine.batch.documents import TEXT
from treadle.engine.batch.file_job import Progress, write
from treadle.engine.batch.items import BatchConfig
from treadle.engine.batch.job import Batch
from treadle.engine.batch.summary import BatchSummary
from treadle.engine.batch.workers import LocalWorker
from treadle.engine.core.results import RowResult
from treadle.engine.core.threads import in_thread
from treadle.engine.data.options import ReadOptions
from treadle.engine.interpreter.checker import Checker
from treadle.engine.runtime.options import files_of, plain_inputs
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.spec import Caller, with_program
from treadle.engine.tools.grants import File, ProgramSpec, load_program
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError

type Rows = File | Iterable[Mapping[str, Any] | str]


class BatchOptions(TypedDict, total=False):
    """The options of `Runtime.batch`."""

    task: str | None
    program: ProgramSpec | None
    returns: Any
    evidence: bool
    """Give each part of each answer a source that is an exact slice of its row or document."""
    labels: Mapping[str, Any] | None
    inputs: Mapping[str, Any] | None
    """Values that every row gets."""
    mode: Literal["run", "reason"]
    requests: bool
    """Take each row as a request, which can replace the task or the program."""
    plan: bool
    """Let the model write steps for each row of data. It does so anyway if the runtime has grants."""
    columns: Sequence[str] | None
    """The only columns that the model gets."""
    expected: str | Sequence[str] | None
    """The column of known answers, which the model never gets, or several that are named as the answer's fields."""
    agreement: float | None
    """Let a classifier answer rows, as long as this share of all answers provably equals the model's."""
    reading: Mapping[str, Any] | None
    """How to read the file of rows: the options of `load`."""
    first: int | None
    store: bool
    ray: str | None


class FileOptions(BatchOptions, total=False):
    """The options of `Runtime.batch` when it writes to an output file."""

    retry_failed: bool
    on_progress: Callable[[Progress], None] | None


def config_of(resources: Resources, options: Mapping[str, Any]) -> BatchConfig:
    if unknown := options.keys() - FileOptions.__optional_keys__:
        raise UsageError(f"there is no option named {min(unknown)}")
    given = {key: value for key, value in options.items() if value is not None}
    known = (named,) if isinstance(named := given.get("expected", ()), str) else tuple(named)
    config = BatchConfig(
        **{key: given[key] for key in ("task", "returns", "labels", "mode", "agreement", "requests") if key in given},
        expected=known[0] if len(known) == 1 else known or None,
        program=load_program(given["program"]) if "program" in given else None,
        inputs=plain_inputs(given),
        evidence=bool(given.get("evidence")),
        files=files_of(given),
        plan=bool(given.get("plan") or resources.grants.callables or resources.grants.folders),
        shown=tuple(given.get("columns", ())),
    )
    config.check()
    return config


@asynccontextmanager
async def _batch(
    resources: Resources, source: sources.Source, options: Mapping[str, Any], caller: Caller
) -> AsyncIterator[Batch]:
    """Sets up a batch and its workers. A mistake that would fail every row is refused here."""
    await resources.connect()
    config, first = config_of(resources, options), options.get("first")
    program = config.shared.program
    if config.agreement and source.documents:
        raise UsageError("--agreement is for the rows of a file, not for a folder of documents")
    if source.columns:
        config.check_columns(source.columns)
        if program:
            columns = dict.fromkeys(name for name in config.shown or source.columns if name not in config.known)
            columns |= dict.fromkeys([TEXT] if source.documents else [])
            try:
                known = {**config.inputs, **config.variables(columns)}
            except ValueError as error:
                raise UsageError(str(error)) from None
            checker = Checker(
                "the program", with_program(resources.grants.callables, program), resources.grants.folders
            )
            checker.check(program.instructions, known)
    if address := options.get("ray"):
        from treadle.engine.batch.cluster import cluster

        async with cluster(address, resources) as workers:
            yield Batch(source, config, workers, first)
    else:
        yield Batch(source, config, LocalWorker(resources, replace(caller, in_bulk=True)), first)


def source_of(rows: Rows, options: Mapping[str, Any], output: File | None) -> sources.Source:
    """A job that has an `output` or `agreement` goes through its rows more than once."""
    repeats = output or options.get("agreement")
    if isinstance(rows, str | PathLike):
        return sources.from_file(Path(rows), ReadOptions.of(options.get("reading")), Path(output) if output else None)
    return sources.from_python(
        list(rows) if repeats and isinstance(rows, Iterator) and not hasattr(rows, "__arrow_c_stream__") else rows
    )


async def to_file(
    resources: Resources, rows: Rows, output: File, options: Mapping[str, Any], caller: Caller
) -> BatchSummary:
    async with _batch(resources, await in_thread(source_of, rows, options, output), options, caller) as batch:
        routines = resources.grants.routines
        parts: dict[str, Any] = {f"the routine {name}": routine.spec for name, routine in routines.items()}
        parts |= {"--requests": batch.config.requests, "--decimal": (options.get("reading") or {}).get("decimal")}
        model = resources.settings.portable()["model"]
        now = jsontext.fingerprint([await in_thread(batch.config.fingerprint), model])
        identity = Identity(
            now, (jsontext.fingerprint([own, model]) for own in batch.config.former_fingerprints()), parts
        )
        retry, stored = bool(options.get("retry_failed")), bool(resources.store and caller.stored)
        summary = await write(batch, Path(output), identity, retry, stored, options.get("on_progress"))
    return summary.model_copy(update={"notes": [*batch.source.notes, *caller.notes]})


async def to_results(resources: Resources, rows: Rows, options: Mapping[str, Any], caller: Caller) -> list[RowResult]:
    async with _batch(resources, await in_thread(source_of, rows, options, None), options, caller) as batch:
        with closing(sqlite3.connect("")) as database:
            batch.ahead, scope = Ahead(database), new_scope()
            if batch.config.agreement and batch.may_skip(
                total := await in_thread(sum, (1 for _ in batch.source.rows()))
            ):
                from treadle.engine.batch.cascade.job import certify

                await certify(batch, scope, False, 0, total, lambda rows: None)
            groups = batch.results(batch.items(), scope)
            found = [RowResult.model_validate(data) async for group in groups for _, data, _ in group]
    for result in found:
        result.notes.extend(batch.source.notes)
        result._returns = batch.config.shared.returns
    return found
