"""Keeps the model from giving a tool with effects an id or an address that it has made up."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from treadle.engine.prompts.wording import say
from treadle.grammars import jsontext
from treadle.grammars.instructions import Call

_ID_NAME = re.compile(r"(.*[_-])?(?i:(uu)?ids?)|.*[a-z](Id|ID)s?")
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+\.\w+")


def check_grounded(call: Call, shown: Sequence[str]) -> None:
    """Raises ValueError if the call spells out an id or an email address that is in none of the texts `shown`."""
    literals = {key: value for key, value in call.args.items() if key not in call.references}
    for value in _identifiers("", literals):
        spelled = "|".join(map(re.escape, {value, jsontext.dump(value)[1:-1]}))
        if not any(re.search(rf"(?<![0-9a-z])({spelled})(?![0-9a-z])", text, re.IGNORECASE) for text in shown):
            raise ValueError(say("ungrounded", value=value))


def _identifiers(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner, part in value.items() if isinstance(value, dict) else ((key, part) for part in value):
            yield from _identifiers(inner, part)
    elif type(value) in (str, int) and value != "" and (_ID_NAME.fullmatch(key) or _ADDRESS.fullmatch(str(value))):
        yield str(value)
