"""The routes that OpenAI's clients use."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response

from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Result
from treadle.engine.runtime import chat_responses
from treadle.engine.runtime.chat_requests import CHAT, MODELS, Completion, model_for, no_model
from treadle.grammars.errors import TreadleError, UsageError, one_line
from treadle.serving.http import errors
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

router = APIRouter(prefix="/v1", tags=["OpenAI"])


def _card(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "treadle"}


@router.get("/models")
async def models() -> Response:
    """`treadle` holds a conversation, `treadle-run` works each reply out in steps, and `treadle-reason` as a chain."""
    return reply({"object": "list", "data": list(map(_card, MODELS))})


@router.get("/models/{name:path}")
async def model(name: Annotated[str, Path(examples=[CHAT])]) -> Response:
    """The model that a name stands for."""
    return reply(_card(found)) if (found := model_for(name)) else errors.refusal(404, no_model(name))


@router.post("/completions", include_in_schema=False)
@router.post("/responses", include_in_schema=False)
async def other_api(request: Request) -> Response:
    """Some clients choose one of these unless they are told otherwise."""
    return errors.refusal(404, f"there is no {request.url.path}; set the client to use /v1/chat/completions")


def _request(body: Completion) -> RunRequest:
    try:
        return body.request()
    except ValueError as error:
        raise UsageError(f"bad body: {one_line(error)}") from None


def _done(result: Result) -> Result:
    if result.status != "done":
        raise errors.Unfinished(f"the run {result.id} ended as {result.status}: {result.error}")
    return result


@router.post("/chat/completions", responses=STREAMS, openapi_extra=takes(Completion))
async def complete(request: Request) -> Response:
    """Replies to a conversation, with text or with calls of the client's tools. The completion's `id` is its run's."""
    (service, owner), body = asker(request), await parsed(request, Completion)
    if not model_for(body.model):
        return errors.refusal(404, no_model(body.model))
    asked, text = await asyncio.to_thread(_request, body), _Text()
    on_text = text.add if body.stream and not body.wants_json else None
    run = await service.submit(owner, asked, background=False, on_text=on_text)
    assert run
    if not body.stream:
        return reply(chat_responses.completion(body, _done(await service.outcome(owner, run, left(request)))))
    await service.outcome(owner, run, None)  # so that a bad request gets its status code
    return stream(_chunks(body, run.id, text, asyncio.ensure_future(service.outcome(owner, run, left(request)))))


class _Text:
    """The text of a reply on its way to the client. What piles up behind a slow client is sent as one piece."""

    def __init__(self) -> None:
        self.changed, self.sent = asyncio.Event(), 0
        self._waiting = ""

    def add(self, piece: str) -> None:
        self._waiting += piece
        if self.sent or not self._waiting.isspace():  # blanks before a call are no text
            self.changed.set()

    def take(self) -> str:
        self.changed.clear()
        piece, self._waiting = self._waiting, ""
        self.sent += len(piece)
        return piece


async def _chunks(body: Completion, run_id: str, text: _Text, ending: asyncio.Future[Result]) -> AsyncIterator[str]:
    """Streams plain text as it is written. A call or a typed answer is checked first, so it comes in one piece."""
    head = {**chat_responses.head(body, run_id), "object": "chat.completion.chunk"}

    def chunk(delta: dict[str, Any], reason: str | None = None) -> str:
        return event_data({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    ending.add_done_callback(lambda _: text.changed.set())
    try:
        yield chunk({"role": "assistant", "content": ""})
        while not ending.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(text.changed.wait(), KEEP_ALIVE_SECONDS)
            if not ending.done():
                yield chunk({"content": text.take()}) if text.changed.is_set() else ": working\n\n"
        message = chat_responses.message(body, result := _done(ending.result()))
        if rest := (message["content"] or "")[text.sent :]:
            yield chunk({"content": rest})
        if "refusal" in message:
            yield chunk({"refusal": message["refusal"]})
        for index, call in enumerate(message.get("tool_calls", ())):
            yield chunk({"tool_calls": [{"index": index, **call}]})
        yield chunk({}, chat_responses.finish_reason(result))
        if body.stream_options and body.stream_options.include_usage:
            yield event_data({**head, "choices": [], "usage": chat_responses.usage(result)})
    except TreadleError as error:
        yield event_data(errors.body(*errors.explained(error)))
    finally:
        ending.cancel()
    yield "data: [DONE]\n\n"
