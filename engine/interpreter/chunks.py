"""Splits work that is too large for one request, and runs the pieces together."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from treadle.engine.data.headers import Headers
from treadle.engine.data.passages import Corpus
from treadle.engine.interpreter.context import RunContext
from treadle.engine.interpreter.siblings import Abandoned, Siblings
from treadle.engine.interpreter.values import Value
from treadle.grammars.errors import Paused, StepError, TreadleError

_CHUNK_TOKENS = 1500


def chunk_tokens(context: int) -> int:
    return min(_CHUNK_TOKENS, context // 3)


async def text_chunks(run: RunContext, corpus: Corpus, size: int | None = None) -> list[Value]:
    """A text cut by the model's own tokenizer. Each chunk knows its page and line, and together they are the text."""
    decoder, text, start = await run.model.decoder(), corpus.value, corpus.start
    spans = await asyncio.to_thread(list, decoder.vocabulary.split(text, size or chunk_tokens(decoder.profile.context)))
    chunks, line, page = [], start.line or 1, start.page or int("\f" in text)
    headers = await asyncio.to_thread(Headers, text, start.title)
    for begin, end in spans:
        part = Corpus(start.input, chunk := text[begin:end], start.title, line, page)
        chunks.append(Value(chunk, part, header=headers.above(begin)))
        page += chunk.count("\f")
        line = (1 if "\f" in chunk else line) + chunk.rpartition("\f")[2].count("\n")
    return chunks


async def concurrently[T](
    run: RunContext,
    count: int,
    work: Callable[[int], Awaitable[T]],
    done: Mapping[int, T] | None = None,
    siblings: Siblings | None = None,
) -> list[T]:
    """Runs `work` for 0 to count - 1 at once, apart from the indexes in `done`, and gives the results in order.

    After a failure no item and no call starts, but a call that has started finishes. A pause holds up its own item
    only, so that a person is asked about all of them at once.
    """
    results = dict(done or {})
    failures: dict[int, TreadleError] = {}
    pauses: dict[int, Paused] = {}
    indexes = (index for index in range(count) if index not in results)

    async def worker() -> None:
        while not failures and (index := next(indexes, None)) is not None:
            try:
                results[index] = await work(index)
            except Paused as pause:
                pauses[index] = pause
            except TreadleError as error:
                failures[index] = error
                if siblings and not isinstance(error, Abandoned):
                    siblings.fail(error)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(count - len(results), run.concurrency)):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    if failures := {index: error for index, error in failures.items() if not isinstance(error, Abandoned)} or failures:
        error = failures[min(failures, key=lambda index: (isinstance(failures[index], StepError), index))]
        if not isinstance(error, StepError):
            raise error
        others = f" (and {len(failures) - 1} more failed)" if len(failures) > 1 else ""
        raise StepError(f"{error}{others}", retryable=error.retryable, limit=error.status == "limit")
    if pauses:
        raise pauses[min(pauses)]
    return [results[index] for index in range(count)]
