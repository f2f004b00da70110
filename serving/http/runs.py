"""The routes under /v1/runs."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from treadle.engine.core import events
from treadle.engine.core.previews import outline
from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Result
from treadle.engine.journal.codec import stored_fields
from treadle.engine.journal.history import History
from treadle.engine.journal.store import Listed, scoped
from treadle.engine.runtime.options import decision_from
from treadle.grammars.errors import UnknownRun
from treadle.grammars.instructions import Closed, Name, TypeSpec
from treadle.grammars.jsontext import Rows
from treadle.serving.http import pages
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
from treadle.serving.http.service import Active
from treadle.serving.http.uploads import Upload, with_uploads
from treadle.serving.viewer import page, text
from treadle.serving.viewer.view import view

router = APIRouter(prefix="/v1/runs", tags=["runs"])
_BEGUN: dict[int | str, dict[str, Any]] = {202: {"model": Result}}
_STREAMED_BYTES = 1_000_000
_POLL_SECONDS = 0.1
_PRIVATE = ("setup", "name", "shown")
_ID = r"^[^/\x00-\x1f]*[^/.\x00-\x1f][^/\x00-\x1f]*$"
RunId = Annotated[str, Path(examples=["fire"])]


class NewRun(RunRequest):
    id: str | None = Field(None, pattern=_ID, max_length=200, examples=["fire"])
    task: str | None = Field(None, examples=["Is fire hot?"])
    returns: TypeSpec | None = Field(None, examples=["boolean"])
    uploads: dict[Name, Upload] = Field({}, exclude=True, description="Files, by the name of the input that each is.")
    background: bool = Field(False, exclude=True)


class Resumption(Closed):
    limits: dict[str, float | int] | None = None
    background: bool = Field(False, examples=[True])


class Approval(Resumption):
    at: str | list[str] | None = None
    refuse: bool | str = False
    result: Any = None


async def _answer(request: Request, run: Active, background: bool) -> Response:
    service, owner = asker(request)
    result = await service.outcome(owner, run, None if background else left(request))
    return reply(result, 202 if result.status == "running" else 200)


@router.post("", response_model=Result, responses=_BEGUN, openapi_extra=takes(NewRun))
async def create(request: Request) -> Response:
    """Starts a run and waits for its result, or with `background` returns at once. A known `id` gives that run."""
    (service, owner), body = asker(request), await parsed(request, NewRun)
    asked = RunRequest.model_construct(
        body.model_fields_set - {"background", "uploads"},
        **{key: getattr(body, key) for key in RunRequest.model_fields},
    )
    asked, notes = await with_uploads(asked, body.uploads) if body.uploads else (asked, [])
    if run := await service.submit(owner, asked, body.background, notes=notes):
        return await _answer(request, run, body.background)
    return reply(await service.result(owner, str(body.id)))


@router.get("")
async def listing(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> dict[str, list[Listed]]:
    """The caller's runs, the newest first, under `data`."""
    service, owner = asker(request)
    found = await asyncio.to_thread(service.store.runs, limit, owner, offset)
    return {"data": [run.model_copy(update={"id": run.id.removeprefix(scoped(owner, ""))}) for run in found]}


@router.get("/{run_id}", response_model=Result)
async def get(request: Request, run_id: RunId) -> Response:
    """The run's result, or how far it has come."""
    service, owner = asker(request)
    return reply(await service.result(owner, run_id))


@router.delete("/{run_id}", status_code=204)
async def delete(request: Request, run_id: RunId) -> None:
    """Cancels the run if it is in progress, and removes it."""
    service, owner = asker(request)
    await service.cancel(owner, run_id)
    await asyncio.to_thread(service.store.delete, scoped(owner, run_id))


@router.post("/{run_id}/cancel", response_model=Result)
async def cancel(request: Request, run_id: RunId) -> Response:
    """Stops the run. It can be resumed."""
    service, owner = asker(request)
    await service.cancel(owner, run_id)
    return reply(await service.result(owner, run_id))


@router.post("/{run_id}/resume", response_model=Result, responses=_BEGUN, openapi_extra=takes(Resumption))
async def resume(request: Request, run_id: RunId) -> Response:
    """Goes on with a run that did not finish."""
    (service, owner), body = asker(request), await parsed(request, Resumption)
    run = await service.resubmit(owner, run_id, body.limits, body.background)
    return await _answer(request, run, body.background)


@router.post("/{run_id}/approve", response_model=Result, responses=_BEGUN, openapi_extra=takes(Approval))
async def approve(request: Request, run_id: RunId) -> Response:
    """Allows or refuses the calls that a paused run waits for, and goes on with it."""
    (service, owner), body = asker(request), await parsed(request, Approval)
    run = await service.resubmit(owner, run_id, body.limits, body.background, decision_from(body.as_json()))
    return await _answer(request, run, body.background)


async def _shown(request: Request, run_id: str, show: Callable[[History], Response]) -> Response:
    """Reads a whole run and makes a response of it, away from the loop that all runs share."""
    service, owner = asker(request)

    def read() -> Response:
        history = service.store.history(scoped(owner, run_id))
        history.name = run_id
        return show(history)

    return await asyncio.to_thread(read)


@router.get("/{run_id}/html", response_class=HTMLResponse)
async def html(request: Request, run_id: RunId) -> Response:
    """The run as one page, which needs no server."""
    return await _shown(request, run_id, lambda history: pages.html(page.render(history)))


@router.get("/{run_id}/view", include_in_schema=False)
async def console_view(request: Request, run_id: RunId) -> Response:
    service, owner = asker(request)
    quiet = service.quiet_seconds(owner, run_id)
    return await _shown(request, run_id, lambda history: reply(view(history, quiet * history.live)))


@router.get("/{run_id}/steps/{path:path}")
async def step(request: Request, run_id: RunId, path: Annotated[str, Path(examples=["0"])]) -> Response:
    """One step with its whole values and its prompts, as `treadle show --at STEP --json` prints it."""

    def show(history: History) -> Response:
        return Response(text.step_json(history, path), media_type="application/json")

    return await _shown(request, run_id, show)


@router.get("/{run_id}/events", response_class=Response, responses=STREAMS)
async def follow(
    request: Request,
    run_id: RunId,
    after: Annotated[int, Query(ge=-1, lt=2**53)] = -1,
    last_event_id: Annotated[int | None, Header(ge=-1, lt=2**53)] = None,
) -> Response:
    """The run's events as server-sent events, until it stops. `Last-Event-ID` or `after` rejoins the stream."""
    service, owner = asker(request)
    name, first = scoped(owner, run_id), (after if last_event_id is None else last_event_id) + 1

    def read(number: int) -> tuple[str, int, bool]:
        """The events from this number on, the number after them, and whether more may come."""
        found = service.store.history(name, number)
        return "".join(_sent(*stored) for stored in found.everything), number + len(found.everything), found.live

    beginning = await asyncio.to_thread(read, first)

    async def parts() -> AsyncIterator[str]:
        (sent, number, is_live), quiet_since = beginning, time.monotonic()
        while True:
            if sent or time.monotonic() - quiet_since > KEEP_ALIVE_SECONDS:
                yield sent or ": waiting\n\n"
                quiet_since = time.monotonic()
            if not is_live:
                return
            await asyncio.sleep(_POLL_SECONDS)
            try:
                sent, number, is_live = await asyncio.to_thread(read, number)
            except UnknownRun:
                return

    return stream(parts())


def _sent(number: int, at: float, event: events.Event) -> str:
    """An event in the form of a server-sent event, without the server's setup and the prompts.

    How the server is set up is not the client's to know, and prompts are too large to stream.
    """
    hidden = ("model",) if isinstance(event, events.ModelUsed) else _PRIVATE if not event.path else ("shown",)
    data = {
        name: value.as_json() if isinstance(value, Closed) else _outlined(value)
        for name, value in stored_fields(event)
        if name not in hidden
    }
    return f"id: {number}\nevent: {type(event).__name__}\n" + event_data({"path": event.path, "at": at, **data})


def _outlined(value: Any) -> Any:
    """An event's field, with a sketch in place of each table that is too large to stream."""
    if isinstance(value, Rows):
        return value if value.nbytes <= _STREAMED_BYTES else outline(value)
    return {key: _outlined(part) for key, part in value.items()} if isinstance(value, dict) else value
