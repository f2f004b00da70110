"""Rewrites an expression as a script that has Python's meaning in the sandbox.

The sandbox builds generators, `zip`, `enumerate` and `reversed` as lists, has no methods as values, and prefers a
built-in to a comprehension's variable of the same name.
"""

import ast
import builtins
import inspect
from functools import lru_cache

from treadle.grammars.expressions import free_uses
from treadle.grammars.prelude import ALWAYS, DEFINITIONS, TYPES

_ITERATORS = ("_enumerate", "_reversed", "_zip", "_map", "_chain")


def _filled(pattern: str, **parts: ast.expr) -> ast.expr:
    """The expression `pattern`, with each of `parts` in place of its name."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return parts.get(node.id, node)

    filled: ast.expr = Filler().visit(ast.parse(pattern, mode="eval").body)
    return filled


def _lazy(element: ast.expr, clauses: list[ast.comprehension]) -> ast.expr:
    """A generator as an iterator that works out each element when it is asked for."""
    first, *rest = clauses
    body = _lazy(element, rest) if rest else element
    if isinstance(first.target, ast.Name) and not first.ifs:
        each = _filled(f"_map(lambda {first.target.id}: BODY, ITEMS)", BODY=body, ITEMS=first.iter)
    else:
        once = ast.ListComp(body, [ast.comprehension(first.target, _filled("[_item]"), first.ifs, first.is_async)])
        each = _filled("_chain(_map(lambda _item: ONCE, ITEMS))", ONCE=once, ITEMS=first.iter)
    return _filled("_chain(EACH)", EACH=each) if rest else each


def _as_list(node: ast.expr) -> ast.expr:
    """Wraps an iterator in a list, for where its length, an index or its sum with a list is asked for."""
    is_lazy = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _ITERATORS
    return _filled("[*ITEMS]", ITEMS=node) if is_lazy else node


def _unshadowed(name: str) -> str:
    return f"_own_{name}" if hasattr(builtins, name) else name


class _Lowering(ast.NodeTransformer):
    def __init__(self, tree: ast.AST) -> None:
        self._called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        self._free = set(free_uses(tree))

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(_unshadowed(node.arg))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node not in self._free:
            return ast.Name(_unshadowed(node.id), node.ctx)
        return _filled(f"_{node.id}") if f"_{node.id}" in DEFINITIONS else node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        self.generic_visit(node)
        return _lazy(node.elt, node.generators)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "len":
            node.args = list(map(_as_list, node.args))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        return ast.Subscript(_as_list(node.value), node.slice, node.ctx)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return ast.BinOp(_as_list(self.visit(node.left)), node.op, _as_list(self.visit(node.right)))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        method, owner = node.attr, node.value
        kinds = [name for name, kind in TYPES.items() if callable(getattr(kind, method, None))]
        if isinstance(owner, ast.Name) and owner.id in kinds:
            if not inspect.ismethoddescriptor(getattr(TYPES[owner.id], method)):
                return _filled(f"lambda *_a, **_k: {owner.id}.{method}(*_a, **_k)")
            return _filled(f"lambda _x, *_a, **_k: _having(_x, {method!r}, [{owner.id!r}]).{method}(*_a, **_k)")
        if node in self._called or not kinds:
            return node
        bind = f"lambda _x: lambda *_a, **_k: _x.{method}(*_a, **_k)"
        return _filled(f"({bind})(_having(OWNER, {method!r}, {kinds}))", OWNER=owner)


@lru_cache(maxsize=4096)
def script(expr: str, encoded: tuple[str, ...]) -> str:
    """A script that ends in the value of `expr` as JSON text. The variables in `encoded` reach it as JSON text."""
    tree = ast.parse(expr, mode="eval")
    body = _Lowering(tree).visit(tree)
    named = dict.fromkeys(node.id for node in ast.walk(body) if isinstance(node, ast.Name))
    lines = [ALWAYS, *(DEFINITIONS[name] for name in named if name in DEFINITIONS)]
    lines += [f"{name} = _json.loads({name})" for name in encoded]
    lines.append(f"_json.dumps(({ast.unparse(body)}), default=_listed, allow_nan=False, ensure_ascii=False)")
    return "\n".join(lines)
