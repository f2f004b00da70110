"""Runs expressions and model-written code in Monty: a fresh session each time, in another process, under limits."""

import asyncio
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from pydantic_monty import CollectString, Monty, MontyCrashedError, MontyError, MontySession, OSPolicy

from treadle.engine.core.settings import Limits
from treadle.grammars import jsontext
from treadle.grammars.errors import StepError, past_limit
from treadle.grammars.lowering import script

_WORKERS = 8
# Nothing answers calls to the host, so these make the clock and randomness unavailable.
_NO_HOST: OSPolicy = {"datetime": "call_host", "random_start": "call_host", "sleep": "zero"}


class Sandbox:
    """Runs code in a pool of Monty processes.

    It uses Monty's synchronous pool from threads, since the async one can abort the process at exit.
    """

    def __init__(self) -> None:
        self._pool: Monty | None = None
        self._starting = threading.Lock()
        self._threads = ThreadPoolExecutor(_WORKERS, thread_name_prefix="treadle-sandbox")

    @contextmanager
    def session(self, limits: Limits) -> Iterator[MontySession]:
        """Lends a fresh Monty session under these limits. The call blocks.

        Monty's errors within the block are raised as StepError.
        """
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
        try:
            source = script(expr, tuple(encoded))
        except RecursionError:
            raise StepError("the expression is nested too deeply") from None
        with self.session(limits) as session:
            text = session.feed_run(source, inputs={**variables, **encoded}, print_callback=CollectString())
        if len(text) > limits.value_bytes:
            raise too_large(limits)
        try:
            value = jsontext.parse(text)
            jsontext.check_nesting(value)
        except ValueError as error:
            raise StepError(f"the value has no JSON form: {error}") from None
        return value

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._pool:
            self._pool.__exit__(None, None, None)


def too_large(limits: Limits) -> StepError:
    return StepError(
        f"the value is too large: {past_limit('value_bytes', limits.value_bytes)}", retryable=False, limit=True
    )


def translate(error: MontyError, limits: Limits) -> StepError:
    cause = error.exception()
    if isinstance(cause, TimeoutError) or (isinstance(error, MontyCrashedError) and error.timed_out):
        return StepError(
            f"it ran too long: {past_limit('expr_seconds', limits.expr_seconds)}", retryable=False, limit=True
        )
    return too_large(limits) if isinstance(cause, MemoryError) else StepError(" ".join(str(error).split())[:300])
