"""The application: its routes, and what it says about itself."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse, PlainTextResponse
from jinja2 import Template
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from treadle.grammars.errors import BackendError, TreadleError
from treadle.serving.http import errors, openai, runs
from treadle.serving.http.exchange import BODIES, reply
from treadle.serving.http.guard import Guard
from treadle.serving.http.service import Service
from treadle.serving.http.settings import ServerSettings

router = APIRouter(tags=["server"])


@router.get("/health", responses={503: {"model": dict[str, str]}}, openapi_extra={"security": []})
async def health(request: Request) -> Response:
    """200 if the engine works and runs are taken, and otherwise 503. It needs no key."""
    service: Service = request.app.state.service
    try:
        await (await service.resources.engine()).backend.check()
    except BackendError:
        return reply({"status": "the engine is down"}, 503)
    return reply({"status": "shutting down"}, 503) if service.closing else reply({"status": "ok"})


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    service: Service = request.app.state.service
    service.metrics.waiting.set((await service.resources.engine()).admission.waiting)
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _specification(app: FastAPI) -> dict[str, Any]:
    found = get_openapi(title="Treadle", version=version("treadle"), routes=app.routes)
    models: list[type[BaseModel]] = [*BODIES, errors.Refusal]
    _, bodies = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    found["components"]["schemas"] |= bodies["$defs"]
    found["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return found | {"security": [{"key": []}]}


@router.get("/openapi.json", include_in_schema=False)
async def openapi(request: Request) -> Response:
    return reply(_specification(request.app))


@router.get("/docs", include_in_schema=False)
async def docs(request: Request) -> Response:
    """FastAPI's own page loads its script from a CDN."""
    template = Template(files(__package__).joinpath("docs.html").read_text("utf-8"), autoescape=True)
    return HTMLResponse(template.render(_specification(request.app)))


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return errors.refusal(400, f"{problem['loc'][-1]}: {problem['msg']}")
    if isinstance(error, HTTPException):
        (response := errors.refusal(error.status_code, error.detail)).headers.update(error.headers or {})
        return response
    return errors.refusal(*errors.explained(error))


def make_app(service: Service, settings: ServerSettings) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.service = service
    for routes in (runs.router, openai.router, router):
        app.include_router(routes, responses=errors.DESCRIBED)
    for kind in (TreadleError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, settings=settings)
    return app
