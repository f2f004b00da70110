"""The reasoning state, and the edits that the model may make to it."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from treadle.grammars import jsontext
from treadle.grammars.schemas import PROSE, REASONING
from treadle.grammars.template import Template, choice, literal, seq
from treadle.grammars.types import ValueType

MAX_DOUBTS = 4
MAX_CONCLUSION = 1500
"""The length in characters from which a conclusion can be replaced, but not extended."""
_EDIT_KEYS = ("conclusion", "text", "evidence", "closed", "doubts", "answer")


class State(BaseModel):
    """A chain's reasoning state. A user's own fields are further attributes."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    question: str
    stable_conclusion: str = ""
    hypothesis: str = ""
    remaining_doubts: list[str] = []
    ruled_out: list[str] = []
    is_finished: bool = False
    finished_reason: str = ""

    @model_validator(mode="after")
    def _may_finish(self) -> Self:
        if self.is_finished and (self.remaining_doubts or not self.finished_reason or not self.stable_conclusion):
            raise ValueError("a finished state needs a conclusion, a reason and no remaining doubt")
        return self

    def changed(self, changes: Mapping[str, Any], fields: Mapping[str, ValueType]) -> State:
        """A copy of the state with `changes` applied. Raises ValueError for changes that break the state's rules."""
        current = self.model_dump()
        if unknown := changes.keys() - current.keys():
            raise ValueError(f"the state has no field {min(unknown)}")
        if changes.get("question", self.question) != self.question:
            raise ValueError("the question cannot change")
        own = {
            name: fields[name].check(value) for name, value in changes.items() if name in fields and value is not None
        }
        return State(**{**current, **changes, **own})

    def doubted(self, doubts: Sequence[str]) -> State:
        """An unfinished copy of the state, with these doubts after its own."""
        remaining = list(dict.fromkeys([*self.remaining_doubts, *doubts]))
        return self.changed({"remaining_doubts": remaining, "is_finished": False, "finished_reason": ""}, {})


def check_field(name: str) -> str:
    if (
        name in State.model_fields
        or name in _EDIT_KEYS
        or hasattr(State, name)
        or not name.isidentifier()
        or name[0] == "_"
    ):
        raise ValueError(f"{name!r} cannot be the name of a field of the state")
    return name


def edit_template(state: State, fields: Mapping[str, ValueType]) -> Template:
    """The template of one edit of the state.

    Whatever is kept costs one decision. Only the ways that leave a conclusion and no doubt offer a finish.
    """
    text = seq('"text": "', PROSE)
    changes = [seq('extend", ', text)] if len(state.stable_conclusion) < MAX_CONCLUSION else []
    if state.stable_conclusion:
        changes.append(seq('replace", "evidence": "', PROSE, ", ", text))
        conclusion = seq(choice(['keep"', *changes]), _closing(state, fields, True))
    else:
        conclusion = choice(
            [seq('keep"', _closing(state, fields, False)), seq(*changes, _closing(state, fields, True))]
        )
    working = seq(' "', REASONING)
    hypothesis = choice([working, " null"]) if state.hypothesis else working
    return seq('{"hypothesis":', hypothesis, ', "conclusion": "', conclusion)


def _closing(state: State, fields: Mapping[str, ValueType], concluded: bool) -> Template:
    """The template for the numbers of the doubts that an edit closes, and for the rest of the edit."""
    numbers = range(1, min(len(state.remaining_doubts), MAX_DOUBTS) + 1)
    if not numbers:
        return _ending(state, fields, 0, concluded)
    ways = (
        seq(
            choice(literal(closed) for closed in combinations(numbers, count)),
            _ending(state, fields, len(state.remaining_doubts) - count, concluded),
        )
        for count in range(len(numbers) + 1)
    )
    return seq(', "closed": ', choice(ways))


def _ending(state: State, fields: Mapping[str, ValueType], doubts: int, concluded: bool) -> Template:
    # With neither a conclusion nor a doubt, the next round would have nothing to work on.
    ends = [seq('"is_finished": false}')] if concluded or doubts else []
    if concluded and not doubts:
        ends.append(seq('"is_finished": true, "finished_reason": "', PROSE, "}"))
    if doubts < MAX_DOUBTS:
        more = choice(["]}", seq(', "', PROSE, "]}")]) if doubts + 1 < MAX_DOUBTS else "]}"
        ends.append(seq('"doubts": ["', PROSE, more))
    rest = choice(ends)
    for name, kind in reversed(list(fields.items())):
        entry = seq(f"{literal(name)}:", kind.template, ", ", rest)
        rest = entry if getattr(state, name) is None else choice([entry, rest])
    return seq(", ", rest)


def apply_edit(state: State, text: str, fields: Mapping[str, ValueType]) -> State:
    """The state after an edit that the model wrote. Raises ValueError."""
    edit = jsontext.parse(text)
    changes = {
        key: edit[key] for key in (*fields, "hypothesis", "is_finished", "finished_reason") if edit.get(key) is not None
    }
    if edit["conclusion"] != "keep" and (new := edit["text"].strip()) != state.stable_conclusion:
        if edit["conclusion"] == "replace":
            changes |= {"stable_conclusion": new, "ruled_out": [*state.ruled_out, state.stable_conclusion]}
        elif new not in state.stable_conclusion:
            changes["stable_conclusion"] = f"{state.stable_conclusion} {new}".lstrip()
    kept = [doubt for number, doubt in enumerate(state.remaining_doubts, 1) if number not in edit.get("closed", ())]
    return state.changed({**changes, "remaining_doubts": list(dict.fromkeys([*kept, *edit.get("doubts", ())]))}, fields)
