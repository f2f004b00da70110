"""Errors as responses, in the shape that OpenAI's clients read."""

from http import HTTPStatus
from typing import Any

from fastapi.responses import JSONResponse
from pydantic import BaseModel

from treadle.grammars.errors import Conflict, TreadleError, UnknownRun, UsageError


class Busy(TreadleError):
    """The queue is full."""


class Closing(TreadleError):
    """The server is shutting down."""


class Unfinished(TreadleError):
    """A run that was asked for as a chat completion has no answer."""


_CODES = {UnknownRun: 404, Conflict: 409, UsageError: 400, Unfinished: 422, Busy: 429, TreadleError: 503}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


class Problem(BaseModel):
    message: str
    type: str
    code: int


class Refusal(BaseModel):
    error: Problem


_REFUSAL = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}}
DESCRIBED: dict[int | str, dict[str, Any]] = {"4XX": _REFUSAL, 503: _REFUSAL}


def body(code: int, message: str) -> dict[str, Any]:
    return Refusal(error=Problem(message=message, type=HTTPStatus(code).name.lower(), code=code)).model_dump()


def refusal(code: int, message: str) -> JSONResponse:
    return JSONResponse(body(code, message), code, _HEADERS.get(code))


def explained(error: Exception) -> tuple[int, str]:
    code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
    return code, "there is no such run" if code == 404 else str(error)
