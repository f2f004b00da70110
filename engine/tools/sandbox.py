"""Runs expressions and model-written code in Monty, in another process and under limits."""

import threading
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from pydantic_monty import CollectString, Monty, MontyCrashedError, MontyError, MontySession, OSPolicy

from treadle.engine.core import large
from treadle.engine.core.previews import is_shown_whole
from treadle.engine.core.settings import Limits
from treadle.engine.core.waits import in_worker
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError, past_limit
from treadle.grammars.expressions import may_mutate
from treadle.grammars.jsontext import Rows
from treadle.grammars.lowering import script

_WORKERS, _WARM_SESSIONS = 8, 4
# Nothing answers calls to the host, so these make the clock and randomness unavailable.
_NO_HOST: OSPolicy = {"datetime": "call_host", "random_start": "call_host", "sleep": "zero"}


class _Warm:
    """A session that is kept with some variables loaded. It holds them, so that their identities stay theirs."""

    def __init__(self, variables: Mapping[str, Any], limits: Limits) -> None:
        self.variables, self.limits = variables, limits
        self.lock, self.exits = threading.RLock(), ExitStack()
        self.session: MontySession | None = None
        self.is_spent = False

    def close(self) -> None:
        with self.lock:
            self.session, self.is_spent = None, False
            self.exits.close()


def _text(value: Any) -> str:
    return large.joined(map(bytes.decode, large.pieces(value))) if large.is_large(value) else jsontext.dump(value)


def _feed(session: MontySession, expr: str, variables: Mapping[str, Any]) -> Any:
    # Lists and objects cross five times faster as JSON text.
    encoded = {name: _text(value) for name, value in variables.items() if isinstance(value, list | dict | Rows)}
    try:
        source = script(expr, tuple(encoded))
    except RecursionError:
        raise StepError("the expression is nested too deeply") from None
    return session.feed_run(source, inputs={**variables, **encoded}, print_callback=CollectString())


class Sandbox:
    """Runs code in a pool of Monty processes.

    It uses Monty's synchronous pool from threads, since the async one can abort the process at exit.
    """

    def __init__(self) -> None:
        self._pool: Monty | None = None
        self._warm: dict[tuple[Any, ...], _Warm] = {}
        self._starting = threading.Lock()
        self._threads = ThreadPoolExecutor(_WORKERS, thread_name_prefix="treadle-sandbox")

    @contextmanager
    def session(self, limits: Limits) -> Iterator[MontySession]:
        """Lends a fresh Monty session under these limits. The call blocks.

        Monty's errors within the block are raised as StepError.
        """
        with self._starting:
            self._pool = self._pool or Monty(max_processes=2 * _WORKERS + _WARM_SESSIONS).__enter__()
        try:
            with self._pool.checkout(
                limits={"max_feed_duration_secs": limits.expr_seconds, "max_memory": limits.memory_bytes},
                os_policy=_NO_HOST,
            ) as session:
                yield session
        except MontyError as error:
            raise translate(error, limits) from None

    async def evaluate(
        self, expr: str, variables: Mapping[str, Any], limits: Limits, shared: Collection[str] = ()
    ) -> Any:
        """The JSON value of `expr`, which sees only `variables`.

        The `shared` ones are the same for many evaluations. Large ones stay loaded until `forget` is called for them.
        """
        return await in_worker(self._threads, self._evaluate, expr, variables, limits, shared)

    def _evaluate(self, expr: str, variables: Mapping[str, Any], limits: Limits, shared: Collection[str]) -> Any:
        for value in variables.values():
            check_fits(value, limits)
        kept = {name: variables[name] for name in shared if not is_shown_whole(variables[name])}
        if kept and not may_mutate(expr):
            with self._loaded(kept, limits) as session:
                text = _feed(session, expr, {name: variables[name] for name in variables.keys() - kept})
        else:
            with self.session(limits) as session:
                text = _feed(session, expr, variables)
        if len(text) > limits.value_bytes:
            raise too_large(limits)
        try:
            value = large.parse(text.encode(), lambda piece: jsontext.parse(piece.decode()))
            jsontext.check_nesting(value)
        except ValueError as error:
            raise StepError(f"the value has no JSON form: {error}") from None
        return value

    @contextmanager
    def _loaded(self, variables: Mapping[str, Any], limits: Limits) -> Iterator[MontySession]:
        """A session that already holds these variables, for one evaluation at a time."""
        key = (id(limits), *((name, id(value)) for name, value in variables.items()))
        with self._starting:
            warm = self._warm[key] = self._warm.pop(key) if key in self._warm else _Warm(variables, limits)
            evicted = [self._warm.pop(old) for old in list(self._warm)[:-_WARM_SESSIONS]]
        for old in evicted:
            old.close()
        with warm.lock:
            try:
                if not warm.session:
                    warm.session = warm.exits.enter_context(self.session(limits))
                    _feed(warm.session, "None", variables)
                yield warm.session
            except MontyError as error:
                warm.is_spent = True
                raise translate(error, limits) from None
            finally:
                if warm.is_spent or self._warm.get(key) is not warm:
                    warm.close()

    def forget(self, limits: Limits) -> None:
        """Drops the variables that stay loaded for the run that has these limits."""
        with self._starting:
            ended = [self._warm.pop(key) for key, warm in list(self._warm.items()) if warm.limits is limits]
        for warm in ended:
            self._threads.submit(warm.close)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._pool:
            self._pool.__exit__(None, None, None)


def too_large(limits: Limits, what: str = "the value is too large") -> StepError:
    return StepError(f"{what}: {past_limit('value_bytes', limits.value_bytes)}", retryable=False, limit=True)


def check_fits(value: Any, limits: Limits) -> None:
    """Raises StepError for a table that is too large to be turned into rows."""
    if isinstance(value, Rows) and value.nbytes > limits.value_bytes:
        raise too_large(limits, "the table is too large for anything but a query")


def too_slow(limits: Limits) -> StepError:
    return StepError(f"it ran too long: {past_limit('expr_seconds', limits.expr_seconds)}", retryable=False, limit=True)


def translate(error: MontyError, limits: Limits) -> StepError:
    cause = error.exception()
    if isinstance(cause, TimeoutError) or (isinstance(error, MontyCrashedError) and error.timed_out):
        return too_slow(limits)
    return too_large(limits) if isinstance(cause, MemoryError) else StepError(" ".join(str(error).split())[:300])
