"""The columns that a table of results adds to each row."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from treadle.engine.core.items import unused
from treadle.grammars import jsontext
from treadle.grammars.shapes import Place, Shape, part_at, pointer

NOT_FOUND = "not found"
"""The `error` of a row that is done and has no answer."""
_VALUE, _PROBABILITY, _QUOTE, _SOURCES, _BY, _ERROR = "", "probability", "quote", "sources", "answered_by", "error"


@dataclass(frozen=True)
class AnswerColumns:
    """The answer, or each field of one that is an object, with its probability and its evidence."""

    shape: Shape | None = None
    """The answer's type, if every row has the same."""
    evidence: bool = False
    may_have_others: bool = False
    """An object can have keys that its type does not name, so the whole answer gets a column too."""
    answered_by: bool = False

    @cached_property
    def _fields(self) -> dict[Place, Shape]:
        return dict(self.shape.columns()) if self.shape else {}

    @cached_property
    def _columns(self) -> list[tuple[Place, str]]:
        columns: list[tuple[Place, str]] = []
        for place, part in self._fields.items():
            kinds = {_VALUE: True, _PROBABILITY: part.type.labels, _QUOTE: self.evidence and not part.is_list}
            columns += [(place, kind) for kind, is_shown in kinds.items() if is_shown]
        whole = [_VALUE] * self.may_have_others if self._fields else [_VALUE, _PROBABILITY, *[_QUOTE] * self.evidence]
        last = [*[_SOURCES] * self.evidence, *[_BY] * self.answered_by, _ERROR]
        return [*columns, *(((), kind) for kind in (*whole, *last))]

    def names(self, taken: Sequence[str]) -> list[str]:
        """Their names, none of which is among those `taken` by the input's columns."""
        names = list(taken)
        for place, kind in self._columns:
            names.append(unused("_".join(filter(None, (".".join(map(str, place)), kind))) or "answer", names))
        return names[len(taken) :]

    def cells(self, result: Mapping[str, Any]) -> list[Any]:
        sources = [source for source in result.get("sources", ()) if "field" in source]
        quotes = {source["field"]: source["quote"] for source in sources}
        scores = {"": result.get("probability"), **result.get("probabilities", {})}
        error = result.get("error") or (NOT_FOUND if result.get("not_found") else None)

        def cell(place: Place, kind: str) -> Any:
            if kind == _VALUE:
                return part_at(result.get("answer"), place)
            if kind == _BY:
                return result.get(_BY) or "model"
            if kind == _PROBABILITY:
                return (score := scores.get(pointer(place))) and round(score, 4)
            return quotes.get(pointer(place)) if kind == _QUOTE else sources or None if kind == _SOURCES else error

        return [cell(*column) for column in self._columns]

    def result(self, header: Sequence[str], cells: Sequence[str]) -> dict[str, Any]:
        """As much of a row's result as its cells show. They may be from a job that had no column for each field."""
        own = self.names(())
        if not (len(header) >= len(own) and all(map(str.endswith, header[-len(own) :], own, strict=True))):
            if self.answered_by:
                return replace(self, answered_by=False).result(header, cells)
            result = AnswerColumns(evidence=self.evidence).result(header, cells) if self._fields else {}
            with suppress(ValueError, TypeError, KeyError):
                result["answer"] = jsontext.parse(result["answer"])
            return result
        found = {column: text for column, text in zip(self._columns, cells[-len(own) :], strict=True) if text}
        answer: dict[Any, Any] = {}
        for (place, kind), text in found.items():
            if kind == _VALUE:
                holder, (*way, last) = answer, ("answer", *place)
                for key in way:
                    holder = holder.setdefault(key, {})
                is_text = "string" in self._fields[place].type.kinds if place else not self._fields
                holder[last] = text if is_text else _parsed(text)
        scores = {pointer(place): _parsed(text) for (place, kind), text in found.items() if kind == _PROBABILITY}
        error = found.get(((), _ERROR))
        return {
            "answer": answer.get("answer"),
            "probability": scores.pop("", None),
            "probabilities": scores,
            "sources": _parsed(found.get(((), _SOURCES), "[]")),
            _BY: found.get(((), _BY)),
            "not_found": error == NOT_FOUND,
            "error": None if error == NOT_FOUND else error,
        }


def _parsed(text: str) -> Any:
    """A cell that holds JSON, or a number with a decimal comma."""
    return jsontext.parse(text.replace(",", ".") if re.fullmatch(r"-?\d+,[\de+-]+", text) else text)
