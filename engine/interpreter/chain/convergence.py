"""The ways in which a round can lead nowhere, as far as its words show them."""

import re
import unicodedata
from collections.abc import Set
from difflib import SequenceMatcher
from typing import Literal

from treadle.engine.data.passages import terms
from treadle.grammars.reasoning import State

_WORD = re.compile(r"-?\d+(?:[.,]\d+)*|[\u3040-\u9fff]|[^\W\d]+")
_FILLER = {"the", "an", "is", "are", "was", "were", "so", "thus", "therefore", "it", "that", "answer"}
_MUCH_THE_SAME = 0.85
_ENOUGH_TO_ASK, _ENOUGH_TO_JUDGE = 4, 8
_FEW_SHARED = 0.1


def _words(text: str) -> list[str]:
    """A text's words, without filler.

    Order, numbers and small words such as "not" all decide what a conclusion says, so they are kept.
    """
    return [word for word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()) if word not in _FILLER]


def _is_replaced(before: State, after: State) -> bool:
    return len(after.ruled_out) > len(before.ruled_out)


def oscillates(before: State, after: State) -> bool:
    changed = after.stable_conclusion != before.stable_conclusion
    return changed and _words(after.stable_conclusion) in map(_words, before.ruled_out)


def over_edits(before: State, after: State) -> bool:
    raised = set(terms(" ".join([before.hypothesis, *before.remaining_doubts])))
    return _is_replaced(before, after) and not raised & set(
        terms(f"{before.stable_conclusion} {after.stable_conclusion}")
    )


def idles(before: State, after: State) -> bool:
    if after.is_finished or set(before.remaining_doubts) - set(after.remaining_doubts):
        return False
    old, new = _words(before.stable_conclusion), _words(after.stable_conclusion)
    old_numbers, new_numbers = ([word for word in words if word[-1].isdigit()] for words in (old, new))
    return old_numbers == new_numbers and SequenceMatcher(None, old, new, autojunk=False).ratio() >= _MUCH_THE_SAME


def new_text(before: State, after: State) -> str:
    hypothesis = after.hypothesis if after.hypothesis != before.hypothesis else ""
    doubts = (doubt for doubt in after.remaining_doubts if doubt not in before.remaining_doubts)
    return " ".join([hypothesis, after.stable_conclusion.removeprefix(before.stable_conclusion), *doubts]).strip()


def drifts(before: State, after: State, topic: Set[str]) -> bool | Literal["unsure"]:
    """Whether a round's new text has left the topic, or "unsure" if its words cannot tell.

    `topic` is the terms of the question and inputs. Words cannot tell for a short text, or one in another script.
    """
    written = set(terms(new_text(before, after)))
    shared = written & (topic | set(terms(" ".join([before.stable_conclusion, *before.remaining_doubts]))))
    if len(written) < _ENOUGH_TO_ASK or len(shared) >= _FEW_SHARED * len(written):
        return False
    same_script = _is_latin(written) and _is_latin(topic)
    return True if not shared and len(written) >= _ENOUGH_TO_JUDGE <= len(topic) and same_script else "unsure"


def _is_latin(words: Set[str]) -> bool:
    return 2 * sum(word.isascii() for word in words) > len(words)
