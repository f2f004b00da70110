"""The console and the description of the routes. They hold no runs, so they need no key."""

import asyncio
import json
import shlex
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse
from jinja2 import Template
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from treadle.serving.console.page import console
from treadle.serving.http import errors
from treadle.serving.http.exchange import BODIES, reply
from treadle.serving.viewer import page

router = APIRouter(include_in_schema=False)


def html(text: str, policy: str = "") -> Response:
    """A page that no other page may show within itself, where its buttons could be clicked unawares."""
    policy = "; ".join(filter(None, (policy, "frame-ancestors 'none'")))
    return HTMLResponse(text, headers={"Content-Security-Policy": policy, "Cache-Control": "no-store"})


def _described(app: FastAPI) -> dict[str, Any]:
    found = get_openapi(title="Treadle", version=version("treadle"), routes=app.routes)
    models: list[type[BaseModel]] = [*BODIES, errors.Refusal]
    _, bodies = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    found["components"]["schemas"] |= bodies["$defs"]
    found["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return found | {"security": [{"key": []}]}


async def _specification(app: FastAPI) -> dict[str, Any]:
    app.openapi_schema = app.openapi_schema or await asyncio.to_thread(_described, app)
    return app.openapi_schema


def _schema_name(content: dict[str, Any]) -> str:
    return str(content.get("application/json", {}).get("schema", {}).get("$ref", "")).rpartition("/")[2]


def _example(url: str, method: str, route: dict[str, Any], schemas: dict[str, Any], has_key: bool) -> str:
    """A curl command for a route, from the examples of its parameters and of its body's fields."""
    for parameter in route.get("parameters", ()):
        url = url.replace(f"{{{parameter['name']}}}", parameter["schema"].get("examples", ["NAME"])[0])
    lines = [f"curl {f'-X {method.upper()} ' * (method != 'get')}{shlex.quote(url)}"]
    if has_key and route.get("security") != []:
        lines += ['-H "Authorization: Bearer $TREADLE_API_KEY"']
    if name := _schema_name(route.get("requestBody", {}).get("content", {})):
        fields = schemas[name].get("properties", {}).items()
        body = json.dumps({key: field["examples"][0] for key, field in fields if "examples" in field})
        lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(body)}"]
    return " \\\n  ".join(lines)


def _docs(specification: dict[str, Any], base: str, has_key: bool) -> Response:
    """FastAPI's own page loads its script from a CDN."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for path, methods in specification["paths"].items():
        for method, route in methods.items():
            example = _example(base + path, method, route, specification["components"]["schemas"], has_key)
            entry = {"name": f"{method.upper()} {path}", "example": example}
            groups.setdefault(route["tags"][0], []).append(route | entry)
    folder = files(__package__)
    style = page.STYLE.read_text("utf-8") + (folder / "docs.css").read_text("utf-8")
    template = Template((folder / "docs.html").read_text("utf-8"), autoescape=True)
    text = template.render(specification, groups=groups, style=style, schema_name=_schema_name)
    return html(text, f"default-src 'none'; style-src {page.allowed(style)}; img-src data:")


@router.get("/")
async def home(request: Request) -> Response:
    return html(*await asyncio.to_thread(console, request.app.state.settings))


@router.get("/openapi.json")
async def openapi(request: Request) -> Response:
    return reply(await _specification(request.app))


@router.get("/docs")
async def docs(request: Request) -> Response:
    base, has_key = str(request.base_url).rstrip("/"), bool(request.app.state.settings.api_key)
    return await asyncio.to_thread(_docs, await _specification(request.app), base, has_key)
