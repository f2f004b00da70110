"""Tools, and Python functions as tools."""

import asyncio
import hashlib
import inspect
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_type_hints, overload

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from treadle.engine.threads import detached
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.signatures import Signature
from treadle.grammars.types import SchemaWriter, ValueType

F = TypeVar("F", bound=Callable[..., Any])
_MAX_YIELDED = 1_000_000


@dataclass(frozen=True, slots=True)
class Tool:
    signature: Signature
    function: Callable[..., Any]
    """Takes the arguments by keyword. It may be a coroutine function."""
    repeatable: bool = False
    prepare: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """Checks and converts the arguments, in place of the check against the signature. Raises ValueError."""
    approval: bool = False
    code: str = ""
    """A fingerprint of its source, where that is known."""

    def arguments(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.prepare(given) if self.prepare else dict(self.signature.arguments.check(jsontext.plain(given)))

    def start(self, arguments: Mapping[str, Any], loop: Callable[[], asyncio.AbstractEventLoop]) -> Future[Any]:
        return start_call(self.function, arguments, loop)


def start_call(
    function: Callable[..., Any], arguments: Mapping[str, Any], loop: Callable[[], asyncio.AbstractEventLoop]
) -> Future[Any]:
    """Runs a user's function away from the interpreter's own thread, so that one that blocks can still be timed out."""
    if inspect.iscoroutinefunction(function):
        return asyncio.run_coroutine_threadsafe(_contained(function(**arguments)), loop())

    def call() -> Any:
        try:
            result = function(**arguments)
        except (SystemExit, StopIteration) as error:
            raise RuntimeError(f"it raised {error!r}") from error
        if inspect.iscoroutine(result):
            return asyncio.run_coroutine_threadsafe(_contained(result), loop()).result()
        return _drained(result) if isinstance(result, Iterator) else result

    return detached(call)


def _drained(generator: Iterator[Any]) -> list[Any]:
    if len(items := list(islice(generator, _MAX_YIELDED + 1))) > _MAX_YIELDED:
        raise RuntimeError(f"it yielded more than {_MAX_YIELDED:,} items")
    return items


async def _contained(call: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await call
    except SystemExit as error:
        raise RuntimeError(f"it raised {error!r}") from error


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, repeatable: bool = False, approval: bool = False, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, repeatable: bool = False, approval: bool = False, name: str | None = None) -> Any:
    """Sets how a function runs as a tool.

    `repeatable` means that it is safe to retry and to run concurrently, and `approval` that calls wait for a person.
    """

    def mark(target: Any) -> Any:
        target.treadle_options = {"repeatable": repeatable, "approval": approval, "name": name}
        return target

    return mark(function) if function else mark


def from_function(function: Callable[..., Any]) -> Tool:
    if not callable(function):
        raise UsageError(f"a tool must be a function, not {function!r}")
    options = getattr(function, "treadle_options", {})
    inner = getattr(function, "func", function)
    name = options.get("name") or getattr(inner, "__name__", type(inner).__name__)
    try:
        hints = get_type_hints(inner if inspect.isroutine(inner) else type(inner).__call__, include_extras=True)
        fields: dict[str, Any] = {}
        # Fields go by alias, since a parameter may have a name that pydantic keeps for itself.
        for n, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise TypeError(f"its parameter {parameter.name} cannot be given by name")
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                default: Any = ... if parameter.default is parameter.empty else None
                fields[f"p{n}"] = (hints.get(parameter.name, Any), Field(default, alias=parameter.name))
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=SchemaWriter)
    except (NameError, TypeError, ValueError, PydanticUserError) as error:
        raise UsageError(f"{name} cannot be a tool: {one_line(error)[:200]}") from None

    def prepare(given: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            parsed = model.model_validate_json(jsontext.dump(given))
        except ValidationError as error:
            raise ValueError(one_line(error)) from None
        return {str(model.model_fields[field].alias): getattr(parsed, field) for field in parsed.model_fields_set}

    signature = Signature(name, inspect.getdoc(inner) or "", schema, _described(hints.get("return")))
    marks = {key: options.get(key, False) for key in ("repeatable", "approval")}
    return Tool(signature, function, prepare=prepare, code=_source(inner), **marks)


def _source(function: Any) -> str:
    """A tool file is taken whole, since its functions read its constants."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    try:
        return getattr(module, "treadle_source", "") or jsontext.fingerprint(inspect.getsource(function))
    except (OSError, TypeError):
        return ""


def _described(annotation: Any) -> str:
    """A result type, if it is short. The model sees the result itself soon enough."""
    try:
        kind = ValueType.of(annotation)
    except ValueError:
        return ""
    if len(kind.description) > 20:
        return {"array": "list", "object": "object"}.get(kind.core.get("type", ""), "")
    return "" if kind.description == "any" else kind.description


def load_functions(path: Path) -> list[Callable[..., Any]]:
    """The functions in a file's `__all__`, else every public function defined in it."""
    if not path.is_file():
        raise UsageError(f"there is no tool file {path}")
    module = f"treadle_tools_{path.stem}"
    sys.path.append(str(path.resolve().parent))
    sys.modules[module] = loaded = ModuleType(module)
    loaded.__file__ = str(path.resolve())
    names = vars(loaded)
    try:
        SourceFileLoader(module, loaded.__file__).exec_module(loaded)
    except (Exception, SystemExit) as error:
        raise UsageError(f"the tool file {path} does not import: {type(error).__name__}: {one_line(error)}") from None
    names["treadle_source"] = hashlib.blake2b(path.read_bytes(), digest_size=16).hexdigest()
    own = [n for n, v in names.items() if inspect.isfunction(v) and v.__module__ == module and not n.startswith("_")]
    if missing := set(wanted := names.get("__all__", own)) - set(names):
        raise UsageError(f"{path} lists {min(missing)} in __all__ but does not define it")
    if not (
        functions := [names[name] for name in wanted if callable(names[name]) and not inspect.isclass(names[name])]
    ):
        raise UsageError(f"{path} defines no public function")
    return functions
