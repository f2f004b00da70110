"""The template of one step, built from what is true in the frame at that moment."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from treadle.grammars import jsontext
from treadle.grammars.expressions import check_name, expression_hole
from treadle.grammars.instructions import INSTRUCTION, Instruction
from treadle.grammars.schemas import INTEGER, PROSE, json_hole
from treadle.grammars.signatures import Signature
from treadle.grammars.template import Hole, Template, choice, literal, seq
from treadle.grammars.types import NAMED, ValueType

_LABELS = json_hole({"type": "array", "items": {"type": "string", "minLength": 1}, "minItems": 2}, {}, cap=128)
_PAGE = Hole("page", "/ [1-9][0-9]*/", cap=8, opens=INTEGER.opens, closer=b"")
_MAX_WITH, _MAX_FIELDS, _MAX_TABLES = 4, 200, 50


@dataclass(frozen=True, slots=True)
class Scope:
    """What the model may do next."""

    variables: Mapping[str, Any]
    returns: ValueType
    callables: Sequence[Signature] = ()
    folders: Sequence[str] = ()
    labels: Sequence[list[str]] = ()
    """The label sets that the user declared. If there are any, the model makes up no others."""
    without: Collection[str] = field(default_factory=frozenset)
    """What is left out: an op, `leaf`, `steps` (a recursive sub-task) or `value` (a literal answer)."""
    may_miss: bool = False
    may_give_up: bool = False


def fresh_name(base: str, taken: Collection[str]) -> str:
    """The runtime names each result: it costs the model nothing, and never replaces earlier evidence."""
    try:
        check_name(base)
    except ValueError:
        base = "result"
    return next(name for name in chain([base], (f"{base}{n}" for n in count(2))) if name not in taken)


def step_template(scope: Scope) -> Template:
    expr = seq(' "', expression_hole(tuple(scope.variables)))
    options = {
        "read": _reads(scope),
        "write": [seq('"expr":', expr, _into("value", scope))],
        "call": _calls(scope),
        "loop": _loops(scope),
        "assert": [seq('"expr":', expr, ', "message": "', PROSE, "}")] if scope.variables else [],
        "return": _returns(scope, expr),
    }
    allowed = {op: list(forms) for op, forms in options.items() if op not in scope.without}
    return seq('{"op": "', choice(seq(f'{op}", ', choice(forms)) for op, forms in allowed.items() if forms))


def answer_template(returns: ValueType, nullable: bool) -> Template:
    """A leaf's whole output."""
    missing = nullable and "null" not in returns.kinds
    return seq('{"answer":', choice([returns.template, " null"]) if missing else returns.template, "}")


def parse_step(text: str) -> Instruction:
    """Raises ValueError unless `text` is a whole, valid instruction."""
    data = jsontext.parse(text)
    call = data.get("do", data)
    if isinstance(call.get("returns"), list):
        labels = list(dict.fromkeys(call["returns"]))
        call["returns"] = labels if len(labels) > 1 else [*labels, f"not {labels[0]}"]
    if "with" in call:
        call["with"] = list(dict.fromkeys(call["with"]))
    return INSTRUCTION.validate_python(data)


def spell(instruction: Mapping[str, Any]) -> str:
    """An instruction whose keys are in order, in the very text that a model writes it in."""
    return literal({key: f" {value.strip()}" if key == "expr" else value for key, value in instruction.items()})


def _into(base: str, scope: Scope) -> str:
    return f', "into": {literal(fresh_name(base, {*scope.variables, *scope.folders}))}}}'


def _reads(scope: Scope) -> Iterator[Template]:
    how = [seq('"find": "', PROSE), seq('"page":', _PAGE)]
    end = _into("passages", scope)
    if names := [name for name, value in scope.variables.items() if value and isinstance(value, str | list | dict)]:
        yield seq('"from": ', choice(map(literal, names)), ", ", choice(how), end)
    if scope.folders:
        yield seq('"from": ', choice(map(literal, scope.folders)), ", ", choice([*how, seq('"file": "', PROSE)]), end)


def _calls(scope: Scope) -> Iterator[Template]:
    for target in scope.callables:
        arguments = target.template(scope.variables)
        yield seq(f'"name": {literal(target.name)}, "args":', arguments, _into(target.name, scope))
    if "leaf" not in scope.without:
        yield seq('"task": "', PROSE, _with(scope), _ending(scope), _into("answer", scope))


def _with(scope: Scope) -> Template:
    if not scope.variables:
        return ()
    name, more = choice(map(literal, scope.variables)), seq("]")
    for _ in range(min(len(scope.variables), _MAX_WITH) - 1):
        more = choice(["]", seq(", ", name, more)])
    return seq(', "with": [', choice(["]", seq(name, more)]))


def _ending(scope: Scope) -> Template:
    named = [f" {literal(name)}" for name in NAMED if name != "any"]
    declared = [f" {literal(labels)}" for labels in scope.labels]
    returns = seq(', "returns":', choice([*named, *dict.fromkeys(declared)] if declared else [*named, _LABELS]))
    return returns if "steps" in scope.without else choice([returns, seq(', "steps": true', returns)])


def _loops(scope: Scope) -> Iterator[Template]:
    bodies = [
        seq(f'"name": {literal(target.name)}, "args":', target.template(scope.variables, item=True))
        for target in scope.callables
        if target.parameters
    ]
    if "leaf" not in scope.without:
        shared = choice([_with(scope), ""]) if len(scope.variables) > 1 else ()
        bodies.append(seq('"task": "', PROSE, shared, _ending(scope)))
    if not bodies:
        return
    body = seq('"do": {"op": "call", ', choice(bodies), "}", _into("results", scope))
    tables: dict[tuple[str, ...], list[str]] = {}
    for name, value in reversed(list(scope.variables.items())):
        if value and isinstance(value, str | list | dict):
            keys = tuple(value[0])[:_MAX_FIELDS] if isinstance(value, list) and isinstance(value[0], dict) else ()
            tables.setdefault(keys if keys in tables or len(tables) < _MAX_TABLES else (), []).append(name)
    for keys, names in tables.items():
        column = choice([seq('"field": ', choice(map(literal, keys)), ", ", body), body]) if keys else body
        yield seq('"over": ', choice(map(literal, names)), ", ", column)


def _returns(scope: Scope, expr: Template) -> Iterator[Template]:
    yield seq('"expr":', expr, "}")
    values = [] if "value" in scope.without else [scope.returns.template]
    if scope.may_miss and not (values and "null" in scope.returns.kinds):
        values.append(seq(" null"))
    if values:
        yield seq('"value":', choice(values), "}")
    if scope.may_give_up:
        yield seq('"error": "', PROSE, "}")
