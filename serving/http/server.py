"""The server's life: it listens, takes up old runs, watches the engine and drains."""

import asyncio
import gc
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import uvicorn

from treadle.engine.api import Runtime
from treadle.engine.tools.sql.parsing import syntax_tree
from treadle.grammars.errors import BackendError, UsageError
from treadle.serving.http.app import make_app
from treadle.serving.http.guard import KEYLESS, scope_of
from treadle.serving.http.service import Service
from treadle.serving.http.settings import ServerSettings

_WATCH_SECONDS = 0.1
_LAST_REPLIES_SECONDS = 5
_THREADS = 64
"""Enough that a quick read of the store finds one while others work on large values."""
_SWITCH_SECONDS = 0.0005
"""How long a busy thread keeps Python's lock from the event loop, which asks for it many times in a request."""


def _load_libraries() -> None:
    """Loads what a command loads only when it needs it, since requests would wait meanwhile."""
    for name in ("jsonschema_rs", "psutil", "pyarrow.compute"):
        import_module(name)
    import_module("pyarrow").array([0])  # Arrow loads pandas with its first array, if that is installed
    syntax_tree("SELECT 1")


class Server:
    """Serves a runtime over HTTP."""

    def __init__(self, runtime: Runtime, settings: ServerSettings) -> None:
        """Takes the port at once, so that one in use is reported before the model loads."""
        self._runtime, self._settings = runtime, settings
        self._socket = socket.socket(
            socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP
        )
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind((settings.host, settings.port))
        except OSError as error:
            self._socket.close()
            raise UsageError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"
        self.stop = threading.Event()
        """Setting this event makes the server drain and end."""

    def run(self, ready: Callable[[], None] = lambda: None) -> None:
        """Serves until `stop` is set. Raises BackendError if an engine in this process dies."""
        with self._socket:
            self._runtime.start()
            sys.setswitchinterval(_SWITCH_SECONDS)
            _load_libraries()
            self._runtime.on_own_loop(self._serve(ready))

    async def _serve(self, ready: Callable[[], None]) -> None:
        settings, resources = self._settings, self._runtime.resources
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS, "treadle-work"))
        service = Service(resources, settings, self._runtime.tool_loop)
        await service.take_up([scope_of(key.get_secret_value()) for key in settings.api_key] or [KEYLESS])
        options = {
            "log_level": "warning",
            "lifespan": "off",
            "ws": "none",
            "proxy_headers": False,
            "server_header": False,
        }
        config = uvicorn.Config(make_app(service, settings), timeout_graceful_shutdown=_LAST_REPLIES_SECONDS, **options)  # type: ignore[arg-type]
        http, backend, drain = uvicorn.Server(config), (await resources.engine()).backend, settings.drain_seconds
        serving = asyncio.create_task(http.serve([self._socket]))
        try:
            while not (http.started or serving.done()):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            gc.freeze()  # a pass of the collector over the libraries and the model would hold every request up
            ready()
            while not (self.stop.is_set() or serving.done()):
                await asyncio.sleep(_WATCH_SECONDS)
                if not resources.settings.is_remote:  # another server can come back by itself
                    await backend.check()
        except BackendError:
            drain = 0
            raise
        finally:
            await service.drain(drain)
            http.should_exit = True
            await serving
