"""Prints a result, and saves what was asked of it."""

import csv
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from treadle.engine.results import Result
from treadle.grammars import jsontext
from treadle.grammars.errors import TreadleError, UsageError
from treadle.serving.progress import printable

_SHOWN = 5


@contextmanager
def private_stdout() -> Iterator[TextIO]:
    """The real stdout. Whatever tools, libraries and subprocesses print from now on goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="utf-8") as real:
        os.dup2(2, 1)
        yield real


def report(result: Result, stdout: TextIO, as_json: bool) -> None:
    notes = [f"treadle: {result.error}"] if result.error else []
    if as_json:
        print(result.model_dump_json(), file=stdout, flush=True)
    elif result.status == "done":
        text = result.answer if isinstance(result.answer, str) else jsontext.dump(result.answer)
        print(printable(text, "\n\t") if stdout.isatty() else text, file=stdout, flush=True)
        notes += _notes(result)
    for note in notes:
        print(printable(note), file=sys.stderr)


def _notes(result: Result) -> Iterator[str]:
    if result.not_found:
        yield "not found: the inputs do not answer this"
    for loop in result.loops[:_SHOWN]:
        tallies = {**(loop.counts or {}), "not found": len(loop.not_found), "skipped": len(loop.skipped)}
        if listed := ", ".join(f"{count} {name}" for name, count in tallies.items() if count):
            yield f"{loop.items} items of {loop.over}: {listed}"
    for source in result.sources[:_SHOWN]:
        yield f"source: {', '.join(filter(None, (source.input, source.place)))}: {' '.join(source.quote.split())[:200]}"


def check_targets(items: Path | None, program: Path | None) -> None:
    """Refuses, before the run, what could not be saved after it."""
    for path in filter(None, (items, program)):
        if path.exists() or items == program:
            raise UsageError(f"{path} already exists, and is never overwritten: remove it or choose another name")
        if not os.access(path.parent, os.W_OK):
            raise UsageError(f"cannot write {path}: its folder is missing or read-only")
    if items and items.suffix.lower() not in (".csv", ".jsonl"):
        raise UsageError(f"--save-items takes a .csv or .jsonl file, not {items}")


def save(result: Result, items: Path | None, program: Path | None) -> None:
    try:
        if items:
            _save_items(result, items)
        if program:
            text = json.dumps(result.export(), indent=2, ensure_ascii=False)
            with program.open("x", encoding="utf-8") as file:
                print(text, file=file)
    except (OSError, UsageError) as error:
        raise TreadleError(f"the run is done, but could not be saved: {error}") from None


def _save_items(result: Result, path: Path) -> None:
    """The first loop goes to `path`, and later ones of the top frame to numbered files beside it."""
    if not result.loops:
        raise UsageError("it had no loop")
    outer = [loop for loop in result.loops if ":" not in loop.path]
    for number, loop in enumerate(outer, 1):
        target, rows = path.with_stem(f"{path.stem}-{number}") if number > 1 else path, loop.table()
        table = path.suffix.lower() == ".csv"
        with target.open("x", encoding="utf-8-sig" if table else "utf-8", newline="") as file:
            if table:
                columns = list(dict.fromkeys(key for row in rows for key in row))
                lines: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
                csv.writer(file).writerows(map(_cell, line) for line in lines)
            else:
                file.writelines(f"{jsontext.dump(row)}\n" for row in rows)


def _cell(value: Any) -> str:
    """A spreadsheet would run a text that starts like a formula, so an apostrophe goes before it."""
    if not isinstance(value, str):
        return "" if value is None else jsontext.dump(value)
    return f"'{value}" if value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else value
