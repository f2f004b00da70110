"""The application: its routes, and what it says about itself."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from treadle.grammars.errors import BackendError, TreadleError
from treadle.serving.http import errors, openai, pages, runs
from treadle.serving.http.exchange import reply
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
    app.state.service, app.state.settings = service, settings
    for routes in (runs.router, openai.router, pages.router, router):
        app.include_router(routes, responses=errors.DESCRIBED)
    for kind in (TreadleError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, settings=settings)
    return app
