"""The console as one page."""

from importlib.resources import files

from treadle.engine.data.options import ReadOptions
from treadle.grammars.expressions import RESERVED
from treadle.serving.http.settings import ServerSettings
from treadle.serving.viewer.page import VIEWER, Page, assemble

_PARTS = ("console.html", "console.css", "api.js", "form.js", "decisions.js", "watch.js", "console.js")


def console(settings: ServerSettings) -> Page:
    data = {
        "hasKey": bool(settings.api_key),
        "maxBody": settings.max_body,
        "reading": ReadOptions.model_json_schema()["properties"],
        "reserved": sorted(RESERVED),
    }
    return assemble([*VIEWER, *(files(__package__) / name for name in _PARTS)], data, connects=True)
