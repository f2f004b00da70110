"""Runs expressions and model-written code in Monty: a fresh session each time, in another process, under limits."""

import ast
import asyncio
import json
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from pydantic_monty import CollectString, Monty, MontyCrashedError, MontyError, MontySession, OSPolicy

from treadle.engine.settings import Limits
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError, past_limit
from treadle.grammars.expressions import free_names

_WORKERS = 8
# Nothing answers calls to the host, so these make the clock and randomness unavailable.
_NO_HOST: OSPolicy = {"datetime": "call_host", "random_start": "call_host", "sleep": "zero"}
_TALLY = """
def tally(items):
    counts = {}
    for item in items:
        if item is not None:
            counts[item] = counts.get(item, 0) + 1
    return counts
"""
_HELPERS = {
    **{name: f"from math import {name}" for name in ("ceil", "floor", "sqrt")},
    **{name: f"from statistics import {name}" for name in ("mean", "median")},
    "findall": "from re import findall",
    "flatten": """
def flatten(lists):
    return [x for xs in lists if xs is not None for x in (xs if isinstance(xs, list) else [xs])]
""",
    "unique": "def unique(items): return list({_json.dumps(x): x for x in items}.values())",
    "tally": _TALLY,
    "most_common": _TALLY
    + """
def most_common(items, n=None):
    ranked = sorted(tally(items).items(), key=lambda pair: -pair[1])
    return ranked[:n] if n is not None else ranked[0][0] if ranked else None
""",
}


class _WrapKeys(ast.NodeTransformer):
    """Monty has no bound methods as values, so key=xs.count becomes a lambda."""

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        self.generic_visit(node)
        if node.arg == "key" and isinstance(node.value, ast.Attribute):
            node.value = ast.parse(f"lambda _x: {ast.unparse(node.value)}(_x)", mode="eval").body
        return node


@lru_cache(maxsize=4096)
def _script(expr: str, encoded: tuple[str, ...]) -> str:
    lines = ["import json as _json", *(_HELPERS[name] for name in free_names(expr) if name in _HELPERS)]
    lines += [f"{name} = _json.loads({name})" for name in encoded]
    body = ast.unparse(_WrapKeys().visit(ast.parse(expr, mode="eval"))) if "key" in expr else expr
    return "\n".join([*lines, f"_json.dumps((\n{body}\n), default=list, allow_nan=False, ensure_ascii=False)"])


class Sandbox:
    """Monty's synchronous pool, used from threads: its async one can abort the process at exit."""

    def __init__(self) -> None:
        self._pool: Monty | None = None
        self._starting = threading.Lock()
        self._threads = ThreadPoolExecutor(_WORKERS, thread_name_prefix="treadle-sandbox")

    @contextmanager
    def session(self, limits: Limits) -> Iterator[MontySession]:
        """Blocks. Monty's errors leave it as StepError."""
        with self._starting:
            self._pool = self._pool or Monty(max_processes=2 * _WORKERS).__enter__()
        memory = max(10 * limits.value_bytes, 2**26)
        try:
            with self._pool.checkout(
                limits={"max_feed_duration_secs": limits.expr_seconds, "max_memory": memory}, os_policy=_NO_HOST
            ) as session:
                yield session
        except MontyError as error:
            raise translate(error, limits) from None

    async def evaluate(self, expr: str, variables: Mapping[str, Any], limits: Limits) -> Any:
        """The JSON value of `expr`, which sees only `variables`."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._evaluate, expr, variables, limits)

    def _evaluate(self, expr: str, variables: Mapping[str, Any], limits: Limits) -> Any:
        # Lists and objects cross five times faster as JSON text.
        encoded = {name: jsontext.dump(value) for name, value in variables.items() if isinstance(value, list | dict)}
        with self.session(limits) as session:
            script = _script(expr, tuple(encoded))
            text = session.feed_run(script, inputs={**variables, **encoded}, print_callback=CollectString())
        if len(text) > limits.value_bytes:
            raise too_large(limits)
        try:
            value = json.loads(text)
            jsontext.check_nesting(value)
        except (ValueError, RecursionError):
            raise StepError(f"the value is nested more than {jsontext.MAX_NESTING} levels deep") from None
        return value

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._pool:
            self._pool.__exit__(None, None, None)


def too_large(limits: Limits) -> StepError:
    return StepError(f"the value is too large: {past_limit('value_bytes', limits.value_bytes)}", final=True, limit=True)


def translate(error: MontyError, limits: Limits) -> StepError:
    cause = error.exception()
    if isinstance(cause, TimeoutError) or (isinstance(error, MontyCrashedError) and error.timed_out):
        return StepError(f"it ran too long: {past_limit('expr_seconds', limits.expr_seconds)}", final=True, limit=True)
    return too_large(limits) if isinstance(cause, MemoryError) else StepError(" ".join(str(error).split())[:300])
