"""The source of the helpers and built-ins that a script defines in the sandbox, ahead of its expression."""

TYPES = {kind.__name__: kind for kind in (str, bytes, int, float, list, tuple, dict, set, frozenset)}
_TALLY = """
def tally(items):
    counts = {}
    for item in items:
        if item is not None:
            counts[item] = counts.get(item, 0) + 1
    return counts
"""
DEFINITIONS = {
    **{name: f"from math import {name}" for name in ("ceil", "floor", "sqrt")},
    **{name: f"from statistics import {name}" for name in ("mean", "median")},
    # The sandbox's `$` does not match before a last newline.
    "findall": r"""
import re as _re
def findall(pattern, string, flags=0):
    if "$" in pattern and not flags & _re.M and not _re.search(r"\(\?[a-z]*m", pattern):
        tokens = _re.findall(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", pattern)
        pattern = "".join([r"(?=\n?$)" if token == "$" else token for token in tokens])
    return _re.findall(pattern, string, flags)
""",
    "flatten": """
def flatten(lists):
    whole = (str, bytes, dict, int, float)
    return [x for xs in lists if xs is not None for x in ([xs] if isinstance(xs, whole) else xs)]
""",
    "unique": """
def _hashable(x):
    if isinstance(x, dict):
        return frozenset([(key, _hashable(value)) for key, value in x.items()]), "dict"
    if isinstance(x, (list, tuple)):
        return tuple([_hashable(item) for item in x]), isinstance(x, list)
    return frozenset(x) if isinstance(x, set) else x
def unique(items):
    first = {}
    for item in items:
        first.setdefault(_hashable(item), item)
    return list(first.values())
""",
    "tally": _TALLY,
    "most_common": _TALLY
    + """
def most_common(items, n=None):
    ranked = sorted(tally(items).items(), key=lambda pair: -pair[1])
    return ranked[:n] if n is not None else ranked[0][0] if ranked else None
""",
    # A StopIteration would pass for the end of any generator around the call.
    "_next": """
def _next(iterator, *default):
    try:
        return next(iterator, *default)
    except StopIteration:
        raise RuntimeError("StopIteration: next() found no item, and has no default")
""",
    "_zip": """
def _zip(*iterables, strict=False):
    if strict or not iterables:
        return iter(zip(*iterables, strict=strict))
    return map(lambda *items: items, *iterables)
""",
    "_enumerate": """
from itertools import count as _count
def _enumerate(iterable, start=0):
    return map(lambda item, n: (n, item), iterable, _count(range(start, start + 1)[0]))
""",
    "_reversed": "def _reversed(sequence): return iter(reversed(sequence))",
    "_map": "_map = map",
    "_chain": "from itertools import chain as _chained\ndef _chain(parts): return _chained.from_iterable(parts)",
    "_having": f"_types = dict({', '.join(f'{name}={name}' for name in TYPES)})"
    + """
def _having(value, method, kinds):
    if not any([isinstance(value, _types[kind]) for kind in kinds]):
        raise AttributeError(f"{type(value).__name__!r} object has no attribute {method!r}")
    return value
""",
}
ALWAYS = """
import json as _json
def _listed(value):
    if not isinstance(value, bytes):
        try:
            value = iter(value)
        except TypeError:
            pass
        else:
            return list(value)
    raise TypeError(f"a value of the type {type(value).__name__} has no JSON form")
"""
