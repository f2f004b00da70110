"""An analyst's questions over generated tables. None of them needs reading.

`test.toml` and `tune.toml` list them by schema. Each has its `text` and its gold query `sql`, and may have `returns`,
`ordered` and `share`, as in `Question`. A gold query selects only the columns that the question asks for.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lib.tables import schemas_for_test, schemas_for_tune
from lib.tables.database import Database
from lib.tables.question import Question

SCHEMAS = {"test": schemas_for_test.SCHEMAS, "tune": schemas_for_tune.SCHEMAS}


def entries(split: str) -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_name(f"{split}.toml").read_text(encoding="utf-8"))


def questions(split: str) -> Iterator[Question]:
    for schema, listed in entries(split).items():
        with Database(tables := SCHEMAS[split][schema]()) as database:
            for number, entry in enumerate(listed, 1):
                gold = database.rows(entry.pop("sql"))
                yield Question(f"{schema}-{number}", "analyst", schema, tables=tables, gold=gold, **entry)
