"""Pages that hold their own style and script. Their data is inert JSON, which the script only ever inserts as text."""

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files
from importlib.resources.abc import Traversable
from string import Template
from typing import Any, NamedTuple

from treadle.engine.journal.history import History
from treadle.grammars import jsontext
from treadle.serving.viewer.view import view

_FOLDER = files(__package__)
_SCRIPTS = ("dom", "values", "outcome", "timeline", "steps", "detail", "viewer")
STYLE = _FOLDER / "base.css"
VIEWER = [STYLE, _FOLDER / "viewer.css", *(_FOLDER / f"{name}.js" for name in _SCRIPTS)]
"""The style and the script that show one run."""


class Page(NamedTuple):
    html: str
    policy: str
    """The content security policy, under which the page can run its own script and load nothing."""


def assemble(parts: Iterable[Traversable], data: Any, connects: bool = False) -> Page:
    """One page from its HTML, CSS and JavaScript files. One that `connects` may send requests to its own server."""
    texts = [(part.name, part.read_text("utf-8")) for part in parts]
    body, style, script = ("".join(t for name, t in texts if name.endswith(kind)) for kind in (".html", ".css", ".js"))
    policy = f"default-src 'none'; style-src {allowed(style)}; script-src {allowed(script)}; img-src data:"
    policy += "; base-uri 'none'; form-action 'none'" + "; connect-src 'self'" * connects
    inert = jsontext.compact(data).decode().replace("<", "\\u003c")
    frame = Template((_FOLDER / "page.html").read_text("utf-8"))
    return Page(frame.substitute(policy=policy, style=style, body=body, script=script, data=inert), policy)


def allowed(source: str) -> str:
    """How a content security policy names this style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def render(history: History) -> str:
    """A run as one page."""
    return assemble([*VIEWER, _FOLDER / "page.js"], view(history)).html
