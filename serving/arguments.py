"""Turns the text of command-line options into the values that Runtime takes."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from treadle.engine.core.items import shown_of
from treadle.engine.data.files import TABLE_SUFFIXES, load, load_table, read_json
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError
from treadle.grammars.expressions import check_name
from treadle.serving.options import Reading

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def pairs(option: str, given: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in given or ():
        name, _, value = entry.partition("=")
        if not name or not value:
            raise UsageError(f"{option} takes NAME=VALUE, not {entry!r}")
        if name in found:
            raise UsageError(f"{option} names {name} twice")
        found[name] = value
    return found


def value(text: str) -> Any:
    """An option's value: the text parsed as JSON, or else the text itself."""
    try:
        return jsontext.parse(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def values(option: str, given: Iterable[str] | None) -> dict[str, Any]:
    return {name.replace("-", "_"): value(text) for name, text in pairs(option, given).items()}


def age(text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", text)):
        raise UsageError(f"an age is a number with s, m, h, d or w after it, such as 30d, not {text!r}")
    return timedelta(**{_UNITS[found[2]]: float(found[1])})


def inputs(given: Iterable[str] | None, reading: Reading) -> dict[str, Any]:
    paths = pairs("--input", given)
    try:
        return {check_name(name): _loader(path)(path, **reading.keywords(name, paths)) for name, path in paths.items()}
    except ValueError as error:
        raise UsageError(str(error)) from None


def _loader(path: str) -> Callable[..., Any]:
    return load_table if Path(path).suffix.lower() in TABLE_SUFFIXES and not Path(path).is_dir() else load


def for_other_files(given: Iterable[str] | None, reading: Reading) -> dict[str, Any]:
    """The reading options that name none of the `given` inputs."""
    return reading.keywords(names=pairs("--input", given))


def returns(text: str | None) -> Any:
    """A JSON file's content, a comma-separated choice, or a type's name."""
    if text and text.lower().endswith(".json"):
        return read_json(Path(text))
    return [label.strip() for label in text.split(",") if label.strip()] if text and "," in text else text


def labels(
    sets: Iterable[str] | None,
    examples: Iterable[str] | None,
    reading: Mapping[str, Any],
    columns: Sequence[str] = (),
    expected: Sequence[str] = (),
) -> dict[str, Any]:
    """`columns` and `expected` are those of a batch job, which its files of examples may have too."""
    declared = {name: returns(text) for name, text in pairs("--labels", sets).items()}
    declared = {name: spec if isinstance(spec, dict) else {"labels": spec} for name, spec in declared.items()}
    for name, path in pairs("--examples", examples).items():
        shown = _examples(path, load(path, **reading), name, columns, expected)
        spec = declared.setdefault(name, {"labels": list(dict.fromkeys(example["answer"] for example in shown))})
        spec["examples"] = [*spec.get("examples", ()), *shown]
    return declared


def _examples(path: str, rows: Any, name: str, columns: Sequence[str], expected: Sequence[str]) -> list[dict[str, Any]]:
    """The rows that have a label, each with the input that a batch job's leaf would get of it."""
    if not rows or not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise UsageError(f"{path} must hold rows, each with an input and its label")
    names = list(dict.fromkeys(key for row in rows for key in row))
    own = list(shown_of(dict.fromkeys(names), ())) if len(names) > 2 else names
    of_two = ["answer" if set(own) == {"input", "answer"} else own[-1]] if len(own) == 2 else []
    likely = (*expected, *(of_two if len(names) == 2 else ()), name, *of_two)
    if not (label := next((column for column in likely if column in names), None)) or len(names) < 2:
        raise UsageError(f"{path} must have two columns, the input and then its label, or its labels in {name!r}")
    rest = [column for column in names if column not in (label, *expected)]
    if (missing := set(columns) - set(rest)) and len(own) > 2:
        raise UsageError(f"{path} has no column {min(missing)!r}")
    found = []
    for row in (row for row in rows if row.get(label) not in (None, "")):
        shown = shown_of({column: row.get(column) for column in rest}, () if missing else columns)
        found.append({"input": next(iter(shown.values())) if len(shown) == 1 else shown, "answer": str(row[label])})
    return found
