"""Reads an answer out of free text, generously, and compares answers. The comparisons are the same for all methods."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lib.tasks.task import Check, Outcome, Task

_MARKER = re.compile(r"(?:answer|答案)\**\s*[:：]\**\s*(\S.*)", re.IGNORECASE)
_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:,\d{3})*(?:\.\d+)?")
_ABSENT = re.compile(
    r"\bnot found\b|\bunanswerable\b|\bno (answer|information|mention)\b|\bcannot be (answered|determined)\b"
    r"|(\bnot|n't) (explicitly )?(mention|specif|stated?\b|provide[ds]? |given\b)",
    re.IGNORECASE,
)


def marked(reply: str) -> str | None:
    """The rest of the last line that begins an answer with "Answer:"."""
    found = _MARKER.findall(reply)
    return str(found[-1]).strip(" *`$") if found else None


def numbers(text: str) -> list[float]:
    return [float(found.replace(",", "")) for found in _NUMBER.findall(text.replace("−", "-"))]


def _label(text: str, task: Task, labels: Sequence[str]) -> str | None:
    """The first label in the text, else the one whose letter or whose option's words are given."""
    spellings = [{label: re.escape(label) for label in labels}]
    spellings.append({label: rf"^{label.strip('()')}" for label in labels if label.startswith("(")})
    spellings.append({label: re.escape(words) for label, words in re.findall(r"(?m)^(\(\w\)) (.+)", task.text)})
    for patterns in spellings:
        found = {label: re.search(rf"(?<!\w){pattern}(?!\w)", text, re.I) for label, pattern in patterns.items()}
        if places := {label: match.start() for label, match in found.items() if match}:
            return min(places, key=places.__getitem__)
    return None


def from_reply(task: Task, reply: str) -> Any:
    """The answer that a reply in words comes to, in the task's type."""
    if task.aid == "test_code":
        return reply
    line = marked(reply)
    text = re.sub(r"\\(?:boxed|text)\{([^{}]*)\}", r"\1", line or reply).strip()
    if isinstance(task.returns, list):
        return _label(text, task, task.returns)
    if task.returns in ("integer", "number"):
        stated = numbers(text.rpartition("=")[2])[:1] if line else []
        return next(reversed(stated or numbers(reply)), None)
    if task.returns == "boolean":
        return {"true": True, "yes": True, "false": False, "no": False}.get(
            _label(text, task, ["true", "yes", "false", "no"]) or ""
        )
    return text


def as_text(answer: Any) -> str:
    if isinstance(answer, list) and len(answer) == 1:
        return as_text(answer[0])
    return ("yes" if answer else "no") if isinstance(answer, bool) else "" if answer is None else str(answer)


def says_absent(outcome: Outcome) -> bool:
    return outcome.not_found or bool(_ABSENT.search(as_text(outcome.answer)))


def _words(text: str) -> Counter[str]:
    plain = re.sub(r"[^\w\s]", "", text.replace("_", " ").lower())
    return Counter(word for word in plain.split() if word not in ("a", "an", "the"))


def overlaps(answer: Any, gold: str) -> bool:
    """A word-level F1 of 0.6 or more. Where the gold answer is yes or no, the answer's first word decides."""
    given, wanted = _words(as_text(answer)), _words(gold)
    if gold in ("yes", "no"):
        return next(iter(given), "") == gold
    return bool(given) and 2 * (given & wanted).total() >= 0.6 * (given.total() + wanted.total())


def number_is(gold: float) -> Check:
    return lambda outcome: type(outcome.answer) in (int, float) and abs(outcome.answer - gold) < 1e-3


def text_is(gold: str) -> Check:
    """The same words, whatever their case and punctuation."""
    return lambda outcome: isinstance(outcome.answer, str) and _words(outcome.answer) == _words(gold)
