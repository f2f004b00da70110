"""Expressions: the grammar that a model writes them under, and the check that every one passes before it runs."""

import ast
import builtins
import keyword
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from treadle.grammars.lark import quote
from treadle.grammars.template import Hole

HELPERS = ("ceil", "findall", "flatten", "floor", "mean", "median", "most_common", "sqrt", "tally", "unique")
FUNCTIONS = (
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "float", "int", "len", "list", "max", "min"),
    *("next", "range", "reversed", "round", "set", "sorted", "str", "sum", "zip", *HELPERS),
)
METHODS = (
    *("count", "endswith", "find", "get", "index", "isdigit", "items", "join", "keys", "lower", "replace"),
    *("split", "splitlines", "startswith", "strip", "title", "upper", "values"),
)
AVAILABLE = frozenset(
    (*FUNCTIONS, "chr", "filter", "format", "isinstance", "iter", "map", "ord", "pow", "repr", "tuple")
)
_READ_ONLY = frozenset((*METHODS, *dir(str), *dir(frozenset), *dir(int), *dir(float)))
_INTERACTIVE = {"copyright", "credits", "display", "exit", "get_ipython", "help", "license", "quit"}
RESERVED = frozenset((*keyword.kwlist, *dir(builtins), *HELPERS)) - _INTERACTIVE


def check_name(name: str) -> str:
    """Returns `name` if a variable can have it, else raises ValueError."""
    if not name.isidentifier() or name.startswith("_") or unicodedata.normalize("NFKC", name) != name:
        raise ValueError(f"{name!r} cannot name a variable: use letters, digits and underscores, from a letter")
    if name in RESERVED:
        raise ValueError(f"{name!r} cannot name a variable: it is a Python keyword or built-in")
    return name


_KEYS = r"len|abs|int|float|str(\.(isdigit|lower|strip|upper))?"
_TERMINALS = rf"""
FUNCTION: /({"|".join(FUNCTIONS)})\(/
METHOD: /\.({"|".join(METHODS)})\(/
OPERATOR: / (\+|-|\*\*?|\/\/?|%|[<>]=?|[=!]=|in|not in) |\+|-|\*\*?|\/\/?/
CONSTANT: /(0|[1-9][0-9]*)(\.[0-9]+)?|True|False|None/
QUOTED: /'([^'"\\\x00-\x1f\x7f]|\\\\[nt']|\\\\\\\\)*'/
"""
# One copy for each set of bound names (none; x; x and y), so that no unbound name can be written.
_SCOPE = """
e{n}: t{n} (" if " t{n} " else " e{n})?
t{n}: c{n} ((" and " | " or ") c{n})*
c{n}: "not "? u{n} (OPERATOR u{n} | " is None" | " is not None")*
u{n}: "-"? (CONSTANT | a{n} (METHOD l{n}? ")" | "[" (e{n} | e{n}? ":" e{n}? (":" e{n})?) "]")*)
a{n}: {names} QUOTED | FUNCTION ((l{n} k{n} | g{n}))? ")" | "(" (l{n} | g{n}) ")" | "[" (l{n} | g{n})? "]" \
| "{{" d{n}? "}}" | ("map(" | "filter(") {key} ", " e{n} ")"
l{n}: e{n} (", " e{n})*
k{n}: (", " "key=" ({key} | "lambda {new}: " e{inner}))? (", " "reverse=True")?
d{n}: e{n} ": " e{n} (", " e{n} ": " e{n})* | e{inner} ": " e{inner} f{n} | e{both} ": " e{both} p{n}
g{n}: e{inner} f{n} | e{both} p{n}
f{n}: " for {new} in " t{n} (" if " t{inner})?
p{n}: (" for x, y in " t{n} | " for x in " t{n} " for y in " t{inner}) (" if " t{both})?
"""


@lru_cache(maxsize=256)
def expression_hole(variables: tuple[str, ...], number: int = 0) -> Hole:
    """An expression over `variables`, as the rest of a JSON string. Each kind in one template needs its own `number`.

    It starts with a space: vocabularies join an opening quote to a bracket or a sign, so after a quote that was put in
    the prompt a model would avoid starting with one.
    """
    rules, variable, key, start = [_TERMINALS], f"VARIABLE{number}", f"KEY{number}", 3 * number
    for n, bound in enumerate(((), ("x",), ("x", "y")), start):
        names = [*([variable] if variables else []), *map(quote, bound)]
        if names:
            rules.append(f"NAME{n}: {' | '.join(names)}")
        first, both = f"NAME{n} |" if names else "", start + 2
        rules.append(
            _SCOPE.format(n=n, names=first, key=key, new="y" if bound else "x", inner=min(n + 1, both), both=both)
        )
    if variables:
        rules.append(f"{variable}: {' | '.join(map(quote, variables))}")
    rules.append(f"{key}: /{_KEYS}/" + (f' | {variable} (".get" | ".count")' if variables else ""))
    return Hole("expression", rf'" " e{start} "\""', cap=160, rules="\n".join(rules), may_repeat=False)


def free_uses(node: ast.AST, bound: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    """Each use of a name that no lambda or comprehension around it has bound."""
    if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
        raise ValueError("an expression cannot assign, await or yield")
    if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
        raise ValueError(f"the attribute {node.attr} is not available in the sandbox")
    children: list[ast.AST] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name) and node.id not in bound:
        yield node
    elif isinstance(node, ast.Lambda):
        yield from free_uses(node.args, bound)
        bound |= {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
        children = [node.body]
    elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        children = [child for child in children if not isinstance(child, ast.comprehension)]
        for clause in node.generators:
            yield from free_uses(clause.iter, bound)
            bound |= {target.id for target in ast.walk(clause.target) if isinstance(target, ast.Name)}
            children += clause.ifs
    for child in children:
        yield from free_uses(child, bound)


@lru_cache(maxsize=4096)
def free_names(expr: str) -> tuple[str, ...]:
    """The variables and functions that `expr` takes from outside. Raises ValueError unless it is one expression."""
    try:
        return tuple(dict.fromkeys(use.id for use in free_uses(ast.parse(expr, mode="eval"))))
    except SyntaxError as error:
        raise ValueError(f"{expr[:80]!r} is not a Python expression: {error.msg}") from None
    except RecursionError, MemoryError:
        raise ValueError("the expression is nested too deeply") from None


def variables_in(expr: str) -> list[str]:
    return [name for name in free_names(expr) if name not in AVAILABLE]


@lru_cache(maxsize=4096)
def may_mutate(expr: str) -> bool:
    """Whether it could change a list or an object in place: by a method, or as the target of a comprehension."""
    return any(
        (isinstance(node, ast.Attribute) and node.attr not in _READ_ONLY)
        or (isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store))
        for node in ast.walk(ast.parse(expr, mode="eval"))
    )
