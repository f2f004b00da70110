"""Saved trials, each under a digest of all that its method is given."""

import json

from lib.shared import common
from lib.tasks.task import Record


class Saved:
    """A file that only grows, a line for each trial, so that several processes can add to it."""

    def __init__(self, name: str, benchmark: str = "tasks") -> None:
        self.path = common.ROOT / ".bench" / f"{benchmark}-{name}.jsonl"
        lines = self.path.read_text(encoding="utf-8").split("\n")[:-1] if self.path.exists() else []
        self.entries: dict[str, Record] = dict(map(json.loads, lines))

    def put(self, key: str, record: Record) -> None:
        line = json.dumps([key, record], default=str)
        self.entries[key] = json.loads(line)[1]
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")
