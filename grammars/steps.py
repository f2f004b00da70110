"""The template of one step, built from what is true in the frame at that moment."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any

from treadle.grammars.descriptions import NAMED
from treadle.grammars.expressions import expression_hole
from treadle.grammars.jsontext import Rows
from treadle.grammars.schemas import INTEGER, PROSE, REASONING, STRING_CHARACTER, json_hole
from treadle.grammars.shorthand import AND, CODE, DONE, FINAL, JUDGED, REPLY, UNSEEN, WHERE
from treadle.grammars.signatures import Signature
from treadle.grammars.template import Hole, Template, choice, literal, seq
from treadle.grammars.types import ValueType

_LABELS = json_hole({"type": "array", "items": {"type": "string", "minLength": 1}, "minItems": 2}, {}, cap=128)
_PAGE = Hole("page", "/ [1-9][0-9]*/", cap=8, opens=INTEGER.opens, closer=b"")
MOST_LIKES = 5
"""No OR can follow this many LIKEs, since a model that searches for a meaning lists words without end.

Nor can ORDER, whose first letters the model would write for an OR.
"""
_QUERY = f'/(?i:select|with)( |\\\\n){STRING_CHARACTER}*"/'
_MAX_WITH, _MAX_FIELDS, _MAX_TABLES, _JOIN_CHARS = 4, 200, 50, 10
NOT_FOUND = "Not found"
"""What a leaf that writes plain text writes in place of null."""
SHORT_TEXT = 200
"""A text of up to this many characters is shown whole, and is one item rather than chunks to loop over."""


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
    """What is left out: an op, `reply`, `leaf`, `steps` (a recursive sub-task), a loop's `where`, `code` that is left
    to a leaf, or a return of a literal `value`, of one with its working (`why`), or of a `result`."""
    effects: Collection[str] = ()
    """The callables that are not safe to repeat."""
    picked: Collection[str] = ()
    """The lists that a condition has already picked, so that a loop of effects needs no other."""
    must_pick: bool = False
    """A condition has failed, so a loop can have effects only under another. A model would act on every item."""
    calls_at_once: int = 1
    seen: Collection[str] = field(default_factory=frozenset)
    """Variables that need no reading."""
    tables: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The variables that a query can read, each with its columns of text as SQL spells them."""
    must_read: Sequence[str] = ()
    """If there are any, the next step is a query with a leaf on one of these columns."""
    must_join: str = ""
    """A table that the next query cannot filter, group or sort without joining another."""
    has_tools: bool = False
    """Tools are granted, whether or not one can be called now. The model then says if it did the task."""
    may_miss: bool = False
    may_give_up: bool = False


def step_template(scope: Scope) -> Template:
    """A step with its line break, since vocabularies join that to the last braces: without it a model cannot stop."""
    if scope.must_read and "read" not in scope.without:
        return seq('{"op": "read", ', _query(scope), "\n")
    expr = seq(' "', expression_hole(tuple(scope.variables)))
    options = {
        "read": _reads(scope),
        "write": [seq('"expr":', expr, "}")],
        "call": _calls(scope),
        "loop": _loops(scope),
        "assert": [seq('"expr":', expr, ', "message": "', PROSE, "}")] if scope.variables else [],
        "return": _returns(scope, expr),
    }
    allowed = {op: list(forms) for op, forms in options.items() if op not in scope.without}
    steps = [seq(f'{op}", ', choice(forms)) for op, forms in allowed.items() if forms]
    return seq('{"op": "', choice(steps if REPLY in scope.without else [*steps, f'{REPLY}"}}']), "\n")


def answer_template(returns: ValueType, nullable: bool, key: str = "answer") -> Template:
    """The template of a leaf's whole output."""
    missing = nullable and "null" not in returns.kinds
    return seq(f'{{"{key}":', choice([returns.template, " null"]) if missing else returns.template, "}")


def quote_template(quotes: Iterable[str]) -> Template:
    """The template of one of some quotes. Only as much of it is decoded as tells it from the others."""
    return seq('{"quote": ', choice(map(literal, quotes)), "}")


def label_template(returns: ValueType) -> Template:
    """The template of a leaf's output where it is only the label that ends a line of a list."""
    return seq(returns.template, "\n")


def _reads(scope: Scope) -> Iterator[Template]:
    how = [seq(', "find": "', PROSE), seq(', "page":', _PAGE), ()]
    unseen = ((name, value) for name, value in scope.variables.items() if name not in scope.seen)
    if names := [name for name, value in unseen if value and isinstance(value, str | list | dict | Rows)]:
        yield seq('"from": ', choice(map(literal, names)), choice(how), "}")
    if scope.tables:
        yield _query(scope)
    if scope.folders:
        yield seq('"from": ', choice(map(literal, scope.folders)), choice([*how, seq(', "file": "', PROSE)]), "}")


def _query(scope: Scope) -> Template:
    """A query. One that needs reading starts with its leaf, which the model then has only to put in place."""
    plain = seq('"sql": "', _query_hole(scope.must_join), f', "{FINAL}":', choice([" true", " false"]), "}")
    columns = dict.fromkeys(scope.must_read or (column for columns in scope.tables.values() for column in columns))
    if not columns or "leaf" in scope.without:
        return plain
    about = choice(literal(f"{column}, '")[1:-1] for column in islice(columns, _MAX_FIELDS))
    judged = seq(f'"{JUDGED}": "', choice(["ask(", "label("]), about, PROSE, ", ", plain)
    return judged if scope.must_read else choice([plain, judged])


def _query_hole(must_join: str) -> Hole:
    """A query that is rid of one pattern. With both at once, llguidance would run out of states."""
    banned = f"(?i:.*like ){{{MOST_LIKES}}}.* (OR|or).*"
    if must_join:
        name = must_join if len(must_join) <= _JOIN_CHARS else f"{must_join[:_JOIN_CHARS]}[^ ]*"
        banned = f".* FROM {name}( (AS )?[a-z][a-z0-9]?)? (WHERE|GROUP|ORDER).*"
    return Hole("query", "QUERY", cap=384, rules=f"QUERY: {_QUERY} & ~/(?s:{banned})/", may_repeat=False)


def _calls(scope: Scope) -> Iterator[Template]:
    for target in scope.callables:
        arguments = target.template(scope.variables, CODE not in scope.without)
        yield seq(f'"name": {literal(target.name)}, "args":', arguments, _further(arguments, scope.calls_at_once - 1))
    if "leaf" not in scope.without:
        yield seq('"task": "', PROSE, _with(scope), _ending(scope), "}")
        if scope.variables:
            yield seq('"with": [', _names(tuple(scope.variables)), _own_type(scope), "}")


@lru_cache(maxsize=1024)
def _further(arguments: Template, most: int) -> Template:
    """The end of a call, with the arguments of at `most` so many more calls of its tool.

    Offered other tools here, a model makes up the results that those would need.
    """
    rest = seq("]}")
    for _ in range(most - 1):
        rest = choice(["]}", seq(",", arguments, rest)])
    return choice(["}", seq(f', "{AND}": [', arguments, rest)]) if most > 0 else seq("}")


def _own_type(scope: Scope) -> Template:
    """The `returns` of a leaf that is asked the frame's own task: the frame's type, if that has a short spelling."""
    core = scope.returns.core
    spec = core.get("enum") or next((name for name, schema in NAMED.items() if schema and schema == core), None)
    return seq(f', "returns": {literal(spec)}') if spec and spec[1:] else _typed((), False)


def _with(scope: Scope) -> Template:
    return seq(', "with": [', choice(["]", _names(tuple(scope.variables))])) if scope.variables else ()


@lru_cache(maxsize=256)
def _names(names: tuple[str, ...]) -> Template:
    """The template for one or more of the names, and the bracket that ends their list."""
    name, more = choice(map(literal, names)), seq("]")
    for _ in range(min(len(names), _MAX_WITH) - 1):
        more = choice(["]", seq(", ", name, more)])
    return seq(name, more)


def _ending(scope: Scope) -> Template:
    return _typed(tuple(dict.fromkeys(f" {literal(labels)}" for labels in scope.labels)), "steps" not in scope.without)


@lru_cache(maxsize=64)
def _typed(declared: tuple[str, ...], steps: bool) -> Template:
    named = [f" {literal(name)}" for name in NAMED if name != "any"]
    returns = seq(', "returns":', choice([*named, *declared] if declared else [*named, _LABELS]))
    return choice([returns, seq(', "steps": true', returns)]) if steps else returns


def _loops(scope: Scope) -> Iterator[Template]:
    """The templates of the loops that the scope allows.

    A loop's body depends on what its items are, so variables are grouped by the shape of their first item.
    """
    bodies: dict[Any, Template] = {}
    condition = seq(f'"{WHERE}": "', expression_hole(tuple({**scope.variables, "item": None}), 1))

    def body(item: Any, condition: Template = (), is_picked: bool = False) -> Template:
        if (key := (_shape(item), bool(condition), is_picked)) not in bodies:
            bodies[key] = _body(scope, item, condition, is_picked)
        return bodies[key]

    def over(item: Any, condition: Template = (), is_picked: bool = False) -> list[Template]:
        cells = {key: body(cell, (), is_picked) for key, cell in item.items()} if isinstance(item, dict) else {}
        fields = [seq(f'"field": {literal(key)}, ', form) for key, form in cells.items() if form]
        return [*fields, *filter(None, [body(item, condition, is_picked)])]

    groups: dict[Any, tuple[Any, list[str]]] = {}
    for name, value in reversed(list(scope.variables.items())):
        if value and (isinstance(value, list | dict | Rows) or (isinstance(value, str) and len(value) > SHORT_TEXT)):
            item = _first_item(value)
            if isinstance(item, dict):
                item = dict(islice(item.items(), _MAX_FIELDS if len(groups) < _MAX_TABLES else 0))
            kind = (_shape(item), isinstance(value, list | Rows), name in scope.picked and not scope.must_pick)
            groups.setdefault(kind, (item, []))[1].append(name)
    for (_, is_list, is_picked), (item, names) in groups.items():
        forms = over(item)
        if is_list and WHERE not in scope.without and (picked := over(item, is_picked=True)):
            # Without the way out, a model that only wants to pick items would have to call something on them.
            picking = seq(condition, choice([seq(", ", choice(picked)), "}"]))
            forms = [*(picked if is_picked else over(item, condition)), picking]
        if forms:
            yield seq('"over": ', choice(map(literal, names)), ", ", choice(forms))


def _shape(item: Any) -> Any:
    return tuple((key, type(cell)) for key, cell in item.items()) if isinstance(item, dict) else type(item)


def _first_item(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(zip(("key", "value"), next(iter(value.items())), strict=True))
    return next((item for item in value[: 1 if isinstance(value, Rows) else 100] if item is not None), None)


def _body(scope: Scope, item: Any, condition: Template, is_picked: bool) -> Template:
    """A loop's call. `condition` must follow one with effects on fields: a search can give more than was meant."""
    calls = []
    for target in scope.callables:
        is_owed = scope.must_pick and target.name in scope.effects and not is_picked
        if (condition or not is_owed) and (arguments := target.loop_template(scope.variables, item)):
            takes_whole = any(kind.may_hold(item) for kind in target.parameters.values())
            must_choose = condition and target.name in scope.effects and isinstance(item, dict) and not takes_whole
            end = seq("}, ", condition, "}") if must_choose or is_owed else "}}"
            calls.append(seq(f'"name": {literal(target.name)}, "args":', arguments, end))
    if "leaf" not in scope.without:
        shared = choice([_with(scope), ""]) if len(scope.variables) > 1 else ()
        calls.append(seq('"task": "', PROSE, shared, _ending(scope), "}}"))
        if "steps" not in scope.without:
            calls.append(seq('"steps": true, "task": "', PROSE, shared, _typed((), False), "}}"))
    return seq('"do": {"op": "call", ', choice(calls)) if calls else ()


def _returns(scope: Scope, expr: Template) -> Iterator[Template]:
    if "result" not in scope.without:
        yield seq('"expr":', expr, "}")
    end = seq(f', "{DONE}":', choice([" true", " false"]), "}") if scope.has_tools else seq("}")
    if "why" not in scope.without:
        yield seq('"why": "', REASONING, ', "value":', scope.returns.template, end)
    values = [] if "value" in scope.without else [scope.returns.template]
    if scope.may_miss and not (values and "null" in scope.returns.kinds):
        values.append(seq(" null"))
    if values:
        yield seq('"value":', choice(values), end)
    if "why" in scope.without and REPLY not in scope.without:
        yield seq(f'"{UNSEEN}": "reading"}}')
    if scope.may_give_up:
        yield seq('"error": "', PROSE, "}")
