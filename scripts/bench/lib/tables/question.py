"""One question about some tables, and how a family's questions are drawn."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

Rows = list[list[Any]]
Tables = dict[str, str]
"""Each table's CSV text, by its name."""


@dataclass(frozen=True)
class Question:
    id: str
    family: str
    schema: str
    text: str
    tables: Tables
    gold: Rows
    returns: Any = None
    ordered: bool = False
    """The question asks for an order of the rows."""
    share: bool = False
    """The last gold column is a fraction, and the question would be answered by a percentage too."""
    to_read: str = ""
    """The column whose texts must be read."""


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def write_files(tables: Tables, folder: str) -> dict[str, Path]:
    files = {name: Path(folder, f"{name}.csv") for name in tables}
    for name, file in files.items():
        file.write_text(tables[name], encoding="utf-8", newline="")
    return files


def public_rows(data: Path, name: str) -> list[dict[str, Any]]:
    with (data / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def draw(questions: Iterable[Question], count: int | None) -> list[Question]:
    """Takes from each schema in turn, so a larger draw includes a smaller. The questions keep their order."""
    questions, random = list(questions), Random(0)
    schemas = list(dict.fromkeys(question.schema for question in questions))
    random.shuffle(schemas)
    ranks = {}
    for place, schema in enumerate(schemas):
        ids = [question.id for question in questions if question.schema == schema]
        random.shuffle(ids)
        ranks |= {name: (turn, place) for turn, name in enumerate(ids)}
    chosen = set(sorted(ranks, key=ranks.__getitem__)[:count])
    return [question for question in questions if question.id in chosen]
