"""The documents, what is asked of each, and how an answer is judged."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from lib.tasks.answers import overlaps, says_absent
from lib.tasks.suite import Suite
from lib.tasks.task import Outcome

RECEIPT = {
    "type": "object",
    "properties": {
        "company": {"type": "string", "description": "the business that issued it"},
        "date": {"type": "string", "format": "date"},
        "address": {"type": "string", "description": "the business's address"},
        "total": {"type": "number", "description": "the final amount to pay"},
    },
    "required": ["company", "date", "address", "total"],
    "additionalProperties": False,
}
_PRINTED = ("%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%d %B %Y", "%Y %m %d", "%m %d %Y", "%b %d %Y", "%Y%m%d")
"""The receipts are Malaysian, so the day comes first wherever it can."""
_ALIKE = 0.9


@dataclass(frozen=True)
class Case:
    id: str
    family: str
    text: str
    task: str
    schema: dict[str, Any]
    gold: Any


def cases(data: Path, split: str, family: str, count: int) -> list[Case]:
    suite = Suite(data, split)
    if family == "receipts":
        rows = suite.rows_of("receipts")[:count]
        return [Case(row["id"], family, row["text"], "Extract the receipt.", RECEIPT, row["gold"]) for row in rows]
    tasks = suite.first(count, [family])
    return [Case(task.id, family, task.inputs["passage"], task.text, {"type": "string"}, task.gold) for task in tasks]


def _days(printed: str) -> Iterator[date]:
    for form in _PRINTED:
        with suppress(ValueError):
            yield datetime.strptime(" ".join(re.findall(r"\d+|[a-zA-Z]+", printed)), form).date()


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold()


def _amounts(printed: str) -> list[float]:
    return [float(found) for found in re.findall(r"\d*\.?\d+", printed.replace(",", ""))]


def converted(spans: dict[str, str]) -> dict[str, Any]:
    """A receipt's spans as values, read as the gold labels are."""
    day, total = next(_days(spans.get("date", "")), None), _amounts(spans.get("total", ""))
    return spans | {"date": day and str(day), "total": total[0] if total else None}


def fields_right(case: Case, answer: Any) -> dict[str, bool]:
    """Names and addresses may differ by a tenth of their letters, since labels and texts have their own typos."""
    answer, gold = answer if isinstance(answer, dict) else {}, case.gold
    alike = {
        key: SequenceMatcher(None, _letters(answer.get(key) or ""), _letters(gold[key])).ratio() >= _ALIKE
        for key in ("company", "address")
    }
    day = next(_days(gold["date"]), None)
    return alike | {"date": answer.get("date") == str(day), "total": answer.get("total") in _amounts(gold["total"])}


def has_corrupt_date(case: Case, answer: Any) -> bool:
    """Whether the date is none that the receipt prints, in any order of day and month."""
    printed = [case.gold["date"], *re.findall(r"\d+[./ -](?:\d+|[A-Za-z]{3,})[./ -]\d+", case.text)]
    given = answer.get("date") if isinstance(answer, dict) else None
    return bool(given) and given not in {str(day) for each in printed for day in _days(each)}


def spells(quote: str, value: Any) -> bool:
    """Whether a quote holds a value, or is one of its spellings."""
    if isinstance(value, str):
        return _letters(value) in _letters(quote) or value in map(str, _days(quote))
    return value in _amounts(quote)


def is_absent(answer: Any) -> bool:
    """Words that say so count, for every method."""
    return answer is None or str(answer).lower() in ("", "null") or says_absent(Outcome("done", answer))


def is_right(case: Case, answer: Any) -> bool:
    return any(overlaps(answer, gold) for gold in case.gold) if case.gold else is_absent(answer)
