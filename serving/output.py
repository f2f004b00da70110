"""Prints a result, and saves what was asked of it."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from treadle.engine.core.previews import describe
from treadle.engine.core.results import Result
from treadle.engine.data.table import Table
from treadle.engine.data.writing import TABLE_OUTPUTS, write_rows
from treadle.grammars import jsontext
from treadle.grammars.errors import TreadleError, UsageError
from treadle.serving.terminal import printable

_SHOWN = 5


@contextmanager
def private_stdout() -> Iterator[TextIO]:
    """The real stdout. Whatever tools, libraries and subprocesses print from now on goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="utf-8") as real:
        os.dup2(2, 1)
        yield real


def say(text: str, stdout: TextIO | None = None) -> None:
    stdout = stdout or sys.stdout
    print(printable(text, "\n\t") if stdout.isatty() else text, file=stdout, flush=True)


def note(text: str) -> None:
    print(printable(f"treadle: {text}"), file=sys.stderr, flush=True)


def report(result: Result, stdout: TextIO, as_json: bool, stored_as: str | None, is_saved: bool = False) -> None:
    notes = [f"treadle: {result.error}"] if result.error else []
    if result.state and result.status != "done" and not as_json:
        notes.append(f"its last good state: {jsontext.dump(result.state)}")
    if not as_json:
        notes += [f"called at step {c.step}: {c.tool}({describe(c.arguments)}): {c.outcome}" for c in result.effects]
    if stored_as and result.status != "done":
        notes += _ways_on(result, shlex.quote(stored_as))
    if as_json:
        print(result.model_dump_json(), file=stdout, flush=True)
    elif result.status == "done":
        if not is_saved:
            say(jsontext.unquoted(result.answer), stdout)
        notes += _notes(result)
    for line in notes:
        print(printable(line), file=sys.stderr)


def _ways_on(result: Result, name: str) -> Iterator[str]:
    for call in result.pending:
        if call.reason == "budget":
            plan, tokens = jsontext.dump(call.arguments["plan"]), call.arguments["tokens"]
            yield f"waiting at step {call.step}, about {tokens:,} tokens: {plan}"
        else:
            yield f"waiting at step {call.step}: {call.tool}({jsontext.dump(call.arguments)})"
    if len(result.pending) > 1:
        yield f"{len(result.pending)} calls wait. A decision is for all of them, or with --at STEP for one."
    if result.pending:
        known = " --result JSON says that it took effect." * any(
            c.reason in ("interrupted", "repeat") for c in result.pending
        )
        yield f"`treadle approve {name}` lets it go on, and with --refuse lets it fail.{known}"


def _notes(result: Result) -> Iterator[str]:
    if result.not_found:
        yield "not found: the inputs do not answer this"
    for loop in result.loops[:_SHOWN]:
        tallies = {**(loop.counts or {}), "not found": len(loop.not_found), "skipped": len(loop.skipped)}
        if listed := ", ".join(f"{count} {name}" for name, count in tallies.items() if count):
            yield f"{loop.items} items of {loop.over}: {listed}"
    for number, source in enumerate(result.sources):
        if number < _SHOWN or source.field is not None:
            where, quote = ", ".join(filter(None, (source.input, source.place))), " ".join(source.quote.split())
            yield f"source{f' of {source.field[1:]}' if source.field else ''}: {where}: {quote[:200]}"


def check_targets(items: Path | None, program: Path | None, answer: Path | None = None) -> None:
    """Refuses, before the run, what could not be saved after it."""
    for path in (targets := list(filter(None, (items, program, answer)))):
        if path.exists() or targets.count(path) > 1:
            raise UsageError(f"{path} already exists, and is never overwritten: remove it or choose another name")
        if not os.access(path.parent, os.W_OK):
            raise UsageError(f"cannot write {path}: its folder is missing or read-only")
    for path in filter(None, (items, answer)):
        if path.suffix.lower() not in TABLE_OUTPUTS:
            raise UsageError(f"rows can be saved as {', '.join(TABLE_OUTPUTS)}, but not as {path}")


def save(result: Result, items: Path | None, program: Path | None, answer: Path | None) -> None:
    try:
        if answer:
            rows = result.answer if isinstance(result.answer, list) else [result.answer]
            write_rows(result._rows if isinstance(result._rows, Table) else Table.of_rows(rows), answer)
        if items:
            _save_items(result, items)
        if program:
            write_program(result.export(), program)
    except (OSError, UsageError) as error:
        raise TreadleError(f"the run is done, but could not be saved: {error}") from None


def write_program(program: dict[str, Any], path: Path | None) -> None:
    text = json.dumps(program, indent=2, ensure_ascii=False)
    if path:
        _write(path, f"{text}\n", os.O_EXCL, 0o666)
    else:
        say(text)


def write_page(path: Path, page: str) -> None:
    """Writes a run's page. It replaces only an earlier page, and like the store only its owner can read it."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.readline(100).rstrip() != page.partition("\n")[0].encode():
                raise UsageError(f"{path} already exists and is not one of Treadle's pages: choose another name")
    _write(path, page, os.O_TRUNC, 0o600)


def _write(path: Path, text: str, flags: int, mode: int) -> None:
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode), "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _save_items(result: Result, path: Path) -> None:
    """Saves the first loop's rows to `path`, and those of the top frame's later loops to numbered files beside it."""
    if not result.loops:
        raise UsageError("it had no loop, and no query with a leaf")
    outer = [loop for loop in result.loops if ":" not in loop.path]
    for number, loop in enumerate(outer, 1):
        target = path.with_stem(f"{path.stem}-{number}") if number > 1 else path
        write_rows(loop.table(fields=path.suffix.lower() != ".jsonl"), target)
