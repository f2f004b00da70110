"""Questions that need reading, over small tables of public texts.

In `reading_test.toml` and `reading_tune.toml` a table names its `data` set (and `source` in it), how many texts it has
of each of the `labels`, its `key` column, the column `to_read`, and the values of its `plain` columns. Its questions
are as in `analyst`. Only gold queries see the column `gold`, which has each text's label, renamed as `names` says.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from lib.tables.database import Database
from lib.tables.question import Question, as_csv, public_rows

_CHARS = range(25, 91)


def entries(split: str) -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name(f"reading_{split}.toml").read_text(encoding="utf-8"))


def labelled_rows(name: str, spec: dict[str, Any], split: str, data: Path) -> list[dict[str, Any]]:
    """The splits share no text. Labels and plain columns, and so the gold answers, do not depend on the texts."""
    found = public_rows(data, spec["data"])
    pool = {row["text"].strip(): row["gold"] for row in found if row.get("source") == spec.get("source")}
    short = [text for text in pool if len(text) in _CHARS and "\n" not in text][split == "test" :: 2]
    texts = {
        label: Random(name).sample([text for text in short if pool[text] == label], count)
        for label, count in spec["labels"].items()
    }
    labels, random = [label for label, count in spec["labels"].items() for _ in range(count)], Random(name)
    random.shuffle(labels)
    return [
        {
            spec["key"]: number,
            **{column: random.choice(values) for column, values in spec["plain"].items()},
            spec["to_read"]: texts[label].pop(),
            "gold": spec.get("names", {}).get(label, label),
        }
        for number, label in enumerate(labels, 101)
    ]


def questions(split: str, data: Path) -> Iterator[Question]:
    for name, spec in entries(split).items():
        rows = labelled_rows(name, spec, split, data)
        tables = {name: as_csv([{key: cell for key, cell in row.items() if key != "gold"} for row in rows])}
        with Database({name: as_csv(rows)}) as database:
            for number, entry in enumerate(spec["questions"], 1):
                entry |= {"gold": database.rows(entry.pop("sql")), "to_read": spec["to_read"]}
                yield Question(f"{name}-{number}", "reading", name, tables=tables, **entry)
