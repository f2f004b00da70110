"""Reading a request's body, and writing JSON and event streams."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from treadle.grammars import jsontext
from treadle.grammars.errors import UsageError, one_line
from treadle.serving.http.service import Left, Service

M = TypeVar("M", bound=BaseModel)
KEEP_ALIVE_SECONDS = 10
BODIES: list[type[BaseModel]] = []


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """A route's `openapi_extra`. Bodies are parsed here, since FastAPI lets NaN and repeated keys through."""
    BODIES.append(model)
    return {
        "requestBody": {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}}
    }


def parsed(request: Request, model: type[M]) -> M:
    try:
        return model.model_validate(jsontext.plain(jsontext.parse(request.state.data.decode("utf-8-sig") or "{}")))
    except ValueError as error:
        raise UsageError(f"bad body: {one_line(error)}") from None


def asker(request: Request) -> tuple[Service, str]:
    return request.app.state.service, request.state.owner


def left(request: Request) -> Left:
    """The guard has read the body, so the next message can only say that the client has gone."""
    return request.receive


def reply(value: Any, code: int = 200) -> Response:
    return Response(jsontext.compact(value), code, media_type="application/json")


def event_data(value: Any) -> str:
    """The last line of a server-sent event."""
    return f"data: {jsontext.compact(value).decode()}\n\n"


def stream(parts: AsyncIterator[str]) -> Response:
    return StreamingResponse(
        parts, media_type="text/event-stream", headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    )
