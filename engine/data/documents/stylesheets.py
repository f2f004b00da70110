"""Finds the elements that an HTML page hides."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser, LexborNode

_COMMENT = re.compile(r"/\*.*?\*/|<!--|-->", re.DOTALL)
_BRACE = re.compile(r"([^{}]*)([{}]|$)")
_VISIBILITY = re.compile(r"(?<![\w-])(?:display|visibility)\s*:\s*([\w-]+)", re.IGNORECASE)


def _hides(declarations: str) -> bool | None:
    """None where they say nothing of visibility."""
    values = _VISIBILITY.findall(declarations.lower())
    return "none" in values or "hidden" in values if values else None


def hidden_elements(page: LexborHTMLParser) -> list[LexborNode]:
    """Those that an attribute hides, and those that a style sheet hides on every device and no rule shows again."""
    from selectolax.lexbor import SelectolaxError

    hidden = {node.mem_id: node for node in page.css("[hidden]")}
    shown: set[int] = set()
    for sheet in page.css("style"):
        headings = ["@media"] if "media" in sheet.attributes else []
        for text, brace in _BRACE.findall(_COMMENT.sub("", sheet.text())):
            if brace == "{":
                headings.append(text.rpartition(";")[2])
            elif brace and headings:
                selector, hides = headings.pop(), _hides(text)
                with suppress(SelectolaxError):  # a browser also skips a rule whose selector it does not know
                    if hides and not headings:
                        hidden |= {node.mem_id: node for node in page.css(selector)}
                    elif hides is False:
                        shown |= {node.mem_id for node in page.css(selector)}
    for node in page.css("[style]"):
        if hides := _hides(node.attributes["style"] or ""):
            hidden[node.mem_id] = node
            shown.discard(node.mem_id)
        elif hides is False:
            shown.add(node.mem_id)
    return [node for key, node in hidden.items() if key not in shown and node.tag not in ("html", "body")]
