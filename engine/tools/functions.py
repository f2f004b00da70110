"""Tools, and Python functions as tools."""

import asyncio
import hashlib
import inspect
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from importlib.machinery import SourceFileLoader
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo

from treadle.engine.core.threads import detached
from treadle.engine.data.frames import answer_type, as_frame, is_frame_class
from treadle.engine.tools.marks import layers, marks_of
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line
from treadle.grammars.jsontext import Rows
from treadle.grammars.signatures import Signature
from treadle.grammars.writer import SchemaWriter

_MAX_YIELDED = 1_000_000


class OutcomeUnknown(Exception):
    """A call was sent and no answer came back, so it may have taken effect."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that a run can call, with its signature and the rules for calling it."""

    signature: Signature
    function: Callable[..., Any]
    """Takes the arguments by keyword. It may be a coroutine function."""
    repeatable: bool = False
    prepare: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """Checks and converts the arguments, in place of the check against the signature. Raises ValueError."""
    approval: bool = False
    code: str = ""
    """A fingerprint of the tool's source, where that is known."""
    concurrent: bool = False
    """Whether the tool's calls may overlap, although they are not safe to repeat."""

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


def from_function(function: Callable[..., Any]) -> Tool:
    if not callable(function):
        raise UsageError(f"a tool must be a function, not {function!r}")
    marks, wrapped = marks_of(function), layers(function)
    named = next(layer for layer in wrapped if not isinstance(layer, partial))
    name = marks.pop("name", None) or getattr(named, "__name__", type(named).__name__)
    try:
        hints = get_type_hints(wrapped[-1], include_extras=True)
        parameters = {f"p{n}": parameter for n, parameter in enumerate(_open_parameters(wrapped))}
        # Fields go by alias, since a parameter may have a name that pydantic keeps for itself.
        frames = {p.name: hints[p.name] for p in parameters.values() if is_frame_class(hints.get(p.name))}
        hints |= dict.fromkeys(frames, list[dict[str, Any]])
        fields: Any = {key: _field(p, hints.get(p.name, Any)) for key, p in parameters.items()}
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=SchemaWriter)
    except (NameError, TypeError, ValueError, PydanticUserError) as error:
        raise UsageError(f"{name} cannot be a tool: {one_line(error)[:200]}") from None
    filled = {key for key, p in parameters.items() if p.default is p.empty or isinstance(p.default, FieldInfo)}

    def prepare(given: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            tables = {
                key: as_frame(given[key], kind)
                for key, kind in frames.items()
                if isinstance(given.get(key), list | Rows)
            }
            parsed = model.model_validate_json(jsontext.dump({**given, **{key: [] for key in tables}}))
        except Exception as error:  # a user's validator can raise anything
            raise ValueError(one_line(error)) from None
        return {parameters[key].name: getattr(parsed, key) for key in filled | parsed.model_fields_set} | tables

    description = inspect.getdoc(named) or wrapped[-1].__doc__ or ""
    signature = Signature(name, description, schema, _described(hints.get("return")))
    return Tool(signature, function, prepare=prepare, code=_source(named), **marks)


def _open_parameters(wrapped: Sequence[Any]) -> Iterator[inspect.Parameter]:
    """The parameters that a call can give: those that no `partial` among the layers has bound."""
    partials = [layer for layer in wrapped if isinstance(layer, partial)]
    bound = {key for layer in partials for key in layer.keywords}
    inner = partials[-1].func if partials else wrapped[0]
    bare = partial(inner, *(value for layer in reversed(partials) for value in layer.args))
    for parameter in inspect.signature(bare).parameters.values():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"its parameter {parameter.name} cannot be given by name")
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and parameter.name not in bound:
            yield parameter


def _field(parameter: inspect.Parameter, hint: Any) -> tuple[Any, Any]:
    """The pydantic field for a parameter.

    A plain default stays with the function: it need not be JSON, and may be a secret.
    """
    names: Any = dict.fromkeys(("alias", "validation_alias"), parameter.name)
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, parameter.default], Field(**names)
    return hint, Field(**names) if parameter.default is parameter.empty else Field(None, **names)


def _source(function: Any) -> str:
    """A fingerprint of a function's source. A tool file is taken whole, since its functions read its constants."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    try:
        return getattr(module, "treadle_source", "") or jsontext.fingerprint(inspect.getsource(function))
    except OSError, TypeError:
        return ""


def _described(annotation: Any) -> str:
    """A result type in words, if they are few. The model sees the result itself soon enough."""
    try:
        kind = answer_type(annotation)
    except ValueError:
        return ""
    if len(kind.form) > 20:
        return {"array": "list", "object": "object"}.get(kind.core.get("type", ""), "")
    return "" if kind.form == "any" else kind.form


def _is_function_of(value: Any, module: str) -> bool:
    """Whether `value` was defined with `def` in `module`, under whatever decorators."""
    return inspect.isfunction(inner := inspect.unwrap(value)) and module in (inner.__module__, value.__module__)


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
    public = {name: value for name, value in names.items() if callable(value) and not name.startswith("_")}
    own = [name for name, value in public.items() if _is_function_of(value, module)]
    if missing := set(wanted := names.get("__all__", own)) - set(names):
        raise UsageError(f"{path} lists {min(missing)} in __all__ but does not define it")
    if not (
        functions := [names[name] for name in wanted if callable(names[name]) and not inspect.isclass(names[name])]
    ):
        raise UsageError(f"{path} defines no public function")
    return functions
