"""Runtime's `tune`: its options, the model's answers for the search, and the program's file."""

import asyncio
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from functools import cache
from pathlib import Path
from typing import Any, Required, TypedDict

from treadle.engine.batch.api import Rows, source_of
from treadle.engine.batch.items import BatchConfig, variable_for
from treadle.engine.batch.job import Batch
from treadle.engine.batch.sources import Source
from treadle.engine.batch.tuning.cases import Case, read_cases
from treadle.engine.batch.tuning.recipes import Builder, Outcome
from treadle.engine.batch.tuning.report import Trial, Tuned
from treadle.engine.batch.tuning.search import Search
from treadle.engine.batch.workers import LocalWorker
from treadle.engine.core.threads import in_thread
from treadle.engine.data.tables.readers import Row
from treadle.engine.runtime.resources import Resources
from treadle.engine.runtime.spec import Caller
from treadle.engine.tools.grants import File
from treadle.grammars.errors import Conflict, StoreError, UsageError, one_line
from treadle.grammars.instructions import LabelSet, Program

_EXAMPLE_TOKENS = 6000


class TuneOptions(TypedDict, total=False):
    """The options of `Runtime.tune`."""

    task: Required[str]
    expected: Required[str]
    """The column of right answers."""
    labels: Sequence[str] | Mapping[str, Any] | None
    """The labels, or a label set with their descriptions. By default they are the column's values."""
    columns: Sequence[str] | None
    """The only columns that the model gets."""
    reading: Mapping[str, Any] | None
    on_trial: Callable[[Trial], None] | None


def _declared(options: Mapping[str, Any]) -> dict[str, str]:
    """The labels that the options give, with their descriptions. Raises UsageError for options that are wrong."""
    if unknown := options.keys() - TuneOptions.__annotations__.keys():
        raise UsageError(f"there is no option named {min(unknown)}")
    if not (options.get("task") and options.get("expected")):
        raise UsageError("tuning needs a task, and the column of expected answers")
    if not (labels := options.get("labels")):
        return {}
    try:
        declared = LabelSet.model_validate(labels if isinstance(labels, Mapping | str) else list(labels))
    except ValueError as error:
        raise UsageError(f"the labels are not valid: {one_line(error)}") from None
    if declared.examples or declared.layout or declared.thresholds:
        raise UsageError("tuning chooses the examples, layout and thresholds, so give only labels and descriptions")
    return declared.labels


def _check_output(path: Path) -> None:
    if path.suffix.lower() != ".json":
        raise UsageError(f"the output must be a .json file, not {path}")
    if path.exists():
        raise Conflict(f"{path} already exists: remove it or choose another name")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: its folder is missing or read-only")


def _save(program: dict[str, Any], path: Path) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            print(json.dumps(program, ensure_ascii=False, indent=1), file=file)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from None


async def _ask(worker: LocalWorker, program: Program, cases: Sequence[Case]) -> list[Outcome]:
    """Runs the program on the rows just as a batch job will."""
    rows = [Row(number, case.cells, case.cells) for number, case in enumerate(cases, 1)]
    batch = Batch(Source(rows.__iter__, list(cases[0].cells)), BatchConfig(program=program), worker)
    async with aclosing(batch.results(batch.items())) as groups:
        results = [result async for group in groups for _, result, _ in group]
    return [
        Outcome(found["answer"], found["probability"], found["answer"] == case.label, found["error"])
        for found, case in zip(results, cases, strict=True)
    ]


async def tune(resources: Resources, rows: Rows, output: File | None, options: Mapping[str, Any]) -> Tuned:
    labels, path = _declared(options), Path(output) if output else None
    if path:
        _check_output(path)
    source = await in_thread(source_of, rows, options, None)
    cases = await in_thread(read_cases, source, options["expected"], options.get("columns") or (), list(labels))
    labels = labels or dict.fromkeys(sorted({case.label for case in cases}), "")
    columns = list(cases[0].cells)
    if len(set(map(variable_for, columns))) < len(columns):
        raise UsageError(f"two columns have the same name as variables: {', '.join(columns)}")
    is_text = len(columns) == 1 and all(isinstance(case.input, str) for case in cases)
    decoder = await asyncio.shield(resources.engine())
    tokens = cache(lambda text: len(decoder.vocabulary.encode(text)))
    room = min(_EXAMPLE_TOKENS, decoder.profile.context // 2)
    builder = Builder(options["task"], labels, dict.fromkeys(columns, "text" if is_text else {}), tokens, room)
    worker, trials = LocalWorker(resources, Caller(in_bulk=True, stored=False)), list[Trial]()

    def report(trial: Trial) -> None:
        trials.append(trial)
        if listener := options.get("on_trial"):
            listener(trial)

    best = await Search(builder, cases, lambda program, part: _ask(worker, program, part), report).run()
    program = {"name": re.sub(r"\W+", "_", path.stem, flags=re.ASCII) if path else "label", **best.as_json()}
    if path:
        _save(program, path)
    return Tuned(program=program, trials=trials, notes=source.notes)
