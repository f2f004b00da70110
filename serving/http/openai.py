"""The routes that OpenAI's clients use."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Request, Response

from treadle.engine.core.results import Result
from treadle.grammars import jsontext
from treadle.grammars.errors import TreadleError
from treadle.serving.http import errors
from treadle.serving.http.conversation import MODES, Completion
from treadle.serving.http.exchange import (
    KEEP_ALIVE_SECONDS,
    STREAMS,
    asker,
    event_data,
    left,
    parsed,
    reply,
    stream,
    takes,
)
from treadle.serving.http.service import Service

router = APIRouter(prefix="/v1", tags=["OpenAI"])
_NOT_FOUND = "The messages do not answer this."


def _card(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "treadle"}


def _unknown(name: str) -> Response:
    return errors.refusal(404, f"there is no model {name}; there are {' and '.join(MODES)}")


@router.get("/models")
async def models() -> Response:
    """`treadle` is the interpreter, and `treadle-reason` the chain."""
    return reply({"object": "list", "data": list(map(_card, MODES))})


@router.get("/models/{name}")
async def model(name: str) -> Response:
    """One of those."""
    return reply(_card(name)) if name in MODES else _unknown(name)


async def _message(service: Service, body: Completion, result: Result) -> tuple[dict[str, Any], str]:
    """The assistant's message, and why it ends."""
    if result.status != "done":
        raise errors.Unfinished(f"the run {result.id} ended as {result.status}: {result.error}")
    if result.not_found:
        is_text = not body.response_format or body.response_format.type == "text"
        return {"role": "assistant", "content": None} | {"content" if is_text else "refusal": _NOT_FOUND}, "stop"
    is_json = body.response_format and body.response_format.type != "text"
    text, reason = jsontext.dump(result.answer) if is_json else result.answer, "stop"
    if most := body.max_completion_tokens or body.max_tokens:
        vocabulary = (await service.resources.engine()).vocabulary
        if len(tokens := vocabulary.encode(text)) > most:
            text, reason = vocabulary.decode(tokens[:most]), "length"
    return {"role": "assistant", "content": text}, reason


def _usage(result: Result) -> dict[str, Any]:
    prompt, written = result.usage.prompt_tokens, result.usage.decoded_tokens
    details = {"prompt_tokens_details": {"cached_tokens": result.usage.cached_tokens}}
    return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written, **details}


@router.post("/chat/completions", responses=STREAMS, openapi_extra=takes(Completion))
async def complete(request: Request) -> Response:
    """Runs the last message as a task. The completion's `id` is the run's."""
    (service, owner), body = asker(request), await parsed(request, Completion)
    if body.model not in MODES:
        return _unknown(body.model)
    run = service.start(owner, body.request(await service.resources.engine()), background=False)
    assert run
    head = {"id": run.id, "created": int(time.time()), "model": body.model}
    if not body.stream:
        result = await service.outcome(owner, run, left(request))
        message, reason = await _message(service, body, result)
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return reply({**head, "object": "chat.completion", "choices": [choice], "usage": _usage(result)})
    await service.outcome(owner, run, None)  # so that a bad request gets its status code

    def chunk(delta: dict[str, Any] | None, reason: str | None = None, **more: Any) -> str:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": reason}]
        return event_data({**head, "object": "chat.completion.chunk", "choices": choices, **more})

    ending = asyncio.ensure_future(service.outcome(owner, run, left(request)))

    async def parts() -> AsyncIterator[str]:
        """Streams the completion. An answer is checked before any of it is sent, so it comes in one piece."""
        try:
            yield chunk({"role": "assistant"})
            while not (await asyncio.wait([ending], timeout=KEEP_ALIVE_SECONDS))[0]:
                yield ": working\n\n"
            message, reason = await _message(service, body, ending.result())
            yield chunk({key: value for key, value in message.items() if key != "role"}) + chunk({}, reason)
            if body.stream_options and body.stream_options.include_usage:
                yield chunk(None, usage=_usage(ending.result()))
        except TreadleError as error:
            yield event_data(errors.body(*errors.explained(error)))
        finally:
            ending.cancel()
        yield "data: [DONE]\n\n"

    return stream(parts())
