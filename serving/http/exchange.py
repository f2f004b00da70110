"""Reading a request's body, and writing JSON and event streams."""

import asyncio
import codecs
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from treadle.engine.core import collector, large
from treadle.engine.core.results import Result
from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line
from treadle.serving.http.service import Left, Service

KEEP_ALIVE_SECONDS = 10
_QUICK_BYTES = 8000
_EVENTS = "text/event-stream"
STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {_EVENTS: {}}}}
BODIES: list[type[BaseModel]] = []


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """Declares a route's body, as a value for its `openapi_extra`.

    Bodies are parsed here, since FastAPI lets NaN and repeated keys through.
    """
    BODIES.append(model)
    return {
        "requestBody": {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}}
    }


async def parsed[M: BaseModel](request: Request, model: type[M]) -> M:
    """Parses a request's body as `model`.

    A large body, and any schema in it, is checked away from the loop that all runs share.
    """
    data: bytes = request.state.data
    return await asyncio.to_thread(_parsed, data, model) if len(data) > _QUICK_BYTES else _parsed(data, model)


@collector.paused()
def _parsed[M: BaseModel](data: bytes, model: type[M]) -> M:
    try:
        value = large.parse(data.removeprefix(codecs.BOM_UTF8) or b"{}", lambda piece: jsontext.parse(piece.decode()))
        jsontext.check_nesting(value)
        for _ in large.pieces(value):  # refuses half of a surrogate pair
            pass
        return model.model_validate(value)
    except ValueError as error:
        raise UsageError(f"bad body: {one_line(error)}") from None


def asker(request: Request) -> tuple[Service, str]:
    return request.app.state.service, request.state.owner


def left(request: Request) -> Left:
    """Gives a function that returns once the client has gone.

    The guard has read the body, so the next message can only say that the client has gone.
    """
    return request.receive


def reply(value: Any, code: int = 200) -> Response:
    """A large answer is written in a thread, and sent as it is written."""
    if isinstance(value, Result) and large.is_large(value.answer):
        plain = value.model_copy(update={"answer": None}).model_dump(mode="json") | {"answer": value.answer}
        return StreamingResponse(filter(None, large.pieces(plain)), code, media_type="application/json")
    return Response(jsontext.compact(value), code, media_type="application/json")


def event_data(value: Any) -> str:
    """The last line of a server-sent event."""
    return f"data: {jsontext.compact(value).decode()}\n\n"


def stream(parts: AsyncIterator[str]) -> Response:
    return StreamingResponse(
        parts, media_type=_EVENTS, headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    )
