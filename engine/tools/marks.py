"""The `tool` decorator, and how its marks are found again under whatever wraps a function."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, overload

_MARKS = "treadle_options"


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](
    *, repeatable: bool | None = None, concurrent: bool | None = None, approval: bool = False, name: str | None = None
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    repeatable: bool | None = None,
    concurrent: bool | None = None,
    approval: bool = False,
    name: str | None = None,
) -> Any:
    """Sets how a function runs as a tool. What is not given stays as it was, and approval is never taken away.

    `repeatable` means that it is safe to retry and to run concurrently, `concurrent` that it is safe only to run
    concurrently, and `approval` that each call waits for a person.
    """
    given = {"repeatable": repeatable, "concurrent": concurrent, "approval": approval or None, "name": name}

    def mark(target: Any) -> Any:
        marks = _own_marks(target) | {key: value for key, value in given.items() if value is not None}
        try:
            setattr(target, _MARKS, marks)
        except AttributeError:  # a bound method or a built-in takes no attributes
            setattr(target := partial(target), _MARKS, marks)
        return target

    return mark if function is None else mark(function)


def _own_marks(target: Any) -> dict[str, Any]:
    marks = getattr(target, _MARKS, None)
    return marks if isinstance(marks, dict) else {}


def layers(function: Any) -> list[Any]:
    """A callable and each one that it declares itself to wrap, from the outside in."""
    found = [function]
    inner: Any
    while True:
        outer = found[-1]
        if isinstance(outer, partial):
            inner = outer.func
        elif inspect.isroutine(outer) or inspect.isclass(outer):
            inner = getattr(outer, "__wrapped__", None)
        else:
            inner = getattr(outer, "__wrapped__", None) or outer.__call__
        if inner is None or any(inner is layer for layer in found):
            return found
        found.append(inner)


def marks_of(function: Any) -> dict[str, Any]:
    """The marks of all of a function's layers, where the outer ones take precedence."""
    marks: dict[str, Any] = {}
    for layer in reversed(layers(function)):
        marks |= _own_marks(layer)
    return marks | {"approval": _reaches_approval(function, {})}


def _reaches_approval(function: Any, seen: dict[int, Any]) -> bool:
    """Whether a function needs approval or holds one that does, as a lambda or a home-made decorator would."""
    if id(function) in seen:
        return False
    seen[id(function)] = function
    if any(_own_marks(layer).get("approval") for layer in layers(function)):
        return True
    held = (value for layer in layers(function) for value in _held(layer))
    return any(_reaches_approval(value, seen) for value in held if callable(value) and not inspect.isclass(value))


def _held(layer: Any) -> Iterator[Any]:
    """The values that a callable refers to by name. Other modules' functions count only if they are marked."""
    if isinstance(layer, partial):
        yield from (*layer.args, *layer.keywords.values())
    elif inspect.isfunction(function := getattr(layer, "__func__", layer)):
        names = set(_names(function.__code__))
        owner = getattr(layer, "__self__", None)
        values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        values += [inspect.getattr_static(owner, name, None) for name in names if owner is not None]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is not yet filled
                values.append(cell.cell_contents)
        for value in (function.__globals__.get(name) for name in names):
            is_foreign = inspect.isfunction(value) and value.__module__ != function.__module__
            values += [value] if not is_foreign or _own_marks(value) else []
        yield from values
        # Such as `shop.refund`, where `shop` is an object or a module.
        yield from (
            member
            for value in values
            for name in names
            if inspect.isfunction(member := inspect.getattr_static(value, name, None)) and _own_marks(member)
        )


def _names(code: Any) -> Iterator[str]:
    yield from code.co_names
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _names(constant)
