"""Saved trials, each under a digest of all that decides its outcome."""

import hashlib
import json
from typing import Any

from lib.shared import common


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def product_digest() -> str:
    return digest([path.read_text(encoding="utf-8") for path in sorted(common.PRODUCT)])


class Progress(common.Saved):
    """Its file depends on its name alone, so a baseline's results outlive changes to Treadle and to its settings."""

    def __init__(self, name: str) -> None:
        self.path = common.ROOT / ".bench" / f"tables-{name}.json"
        self.entries = json.loads(self.path.read_text()) if self.path.exists() else {}
