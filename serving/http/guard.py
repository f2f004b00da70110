"""What every request passes first: who is asking, from where, and with how much."""

import asyncio
import hashlib
import hmac
from functools import cache

from starlette.datastructures import URL, Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.engine.core.large import PIECE
from treadle.serving.http.errors import refusal
from treadle.serving.http.settings import ServerSettings, is_loopback

KEYLESS = "http"
_PAGES = ("/", "/docs", "/openapi.json")
"""These hold no runs, and a browser cannot send a key for them."""


@cache
def scope_of(key: str) -> str:
    """The scope in the store under which an API key's runs are filed.

    It is slow to work out, so that the store does not give a weak key away.
    """
    return f"key-{hashlib.pbkdf2_hmac('sha256', key.encode(), b'treadle scope', 100_000, 12).hex()}"


class Guard:
    """Middleware that checks a request's key, its origin, and its body's size and type."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._max_body = app, settings.max_body
        self._scopes = {(key := secret.get_secret_value()).encode(): scope_of(key) for secret in settings.api_key}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/health":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        owner = self._owner(headers) if self._scopes else KEYLESS
        if self._scopes and scope["path"] in _PAGES:
            return await self._app(scope, receive, send)
        if not owner:
            problem = (401, "send a valid key, as `Authorization: Bearer KEY`")
        elif not self._scopes and _is_from_another_site(headers):
            problem = (
                403,
                "a server without a key takes no request from another site's page, or under another host name",
            )
        elif (data := await self._body(headers, receive)) is None:
            problem = (413, f"the body is larger than {self._max_body} bytes, the server's `max_body`")
        elif data and headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            problem = (415, "send the body as application/json")
        else:
            scope.setdefault("state", {}).update(owner=owner, data=data)
            return await self._app(scope, receive, send)
        return await refusal(*problem)(scope, receive, send)

    def _owner(self, headers: Headers) -> str | None:
        kind, _, given = headers.get("authorization", "").partition(" ")
        sent = given.strip().encode("latin-1") if kind.lower() == "bearer" else b""
        return next((owner for key, owner in self._scopes.items() if hmac.compare_digest(key, sent)), None)

    async def _body(self, headers: Headers, receive: Receive) -> bytes | None:
        if int(headers.get("content-length", 0)) > self._max_body:
            return None
        chunks, size = [], 0
        message: Message = {"more_body": True}
        while message.get("more_body"):
            chunks.append((message := await receive()).get("body", b""))
            if (size := size + len(chunks[-1])) > self._max_body:
                return None
        if message["type"] != "http.request":
            return None
        return await asyncio.to_thread(b"".join, chunks) if size > PIECE else b"".join(chunks)


def _is_from_another_site(headers: Headers) -> bool:
    """Whether a request comes from a web page that is not the server's own. Another port is another site.

    Browsers name the page behind a request. A page that has bent its own name to loopback shows in `Host`.
    """
    own = f"http://{headers.get('host', '')}"
    try:
        host = URL(own).hostname
    except ValueError:
        return True
    is_own = headers.get("origin", own) == own and headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    return not (is_loopback(host) and is_own)
