"""Reads the visible text of an HTML page. No script is run and nothing is fetched."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from treadle.engine.data.documents import markup
from treadle.engine.data.documents.numerals import numeral
from treadle.engine.data.documents.omissions import HIDDEN, PICTURES, UNKNOWN, Omissions
from treadle.engine.data.documents.stylesheets import hidden_elements

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

_UNSEEN = "script, style, template, title, desc, datalist, noembed, noframes, rp, annotation, input[type=hidden]"
_STYLING = "a, b, em, font, i, span, strong, u"
_PARAGRAPHS = re.compile("p|h[1-6]|blockquote|dl|figure|hr")
_LINES = re.compile(
    "address|article|aside|caption|center|d[dt]|details|dialog|div|fieldset|figcaption|footer|form|header|legend|main|"
    "nav|section|summary|text"
)
_INLINE = {"sup": markup.superscript, "sub": markup.subscript} | dict.fromkeys(("s", "strike", "del"), markup.struck)
_LIST_STYLES = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}
_SPACE, _LINE, _PARAGRAPH = "\ud800", "\ud801", "\ud802"
"""White space that merges with its neighbours. No parsed text can hold these code points."""


def read_html(source: str | bytes, omissions: Omissions) -> str:
    """Bytes are decoded as the page declares, or as UTF-8."""
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(source, encoding=True)
    hidden = hidden_elements(page)
    if any(node.text().strip() for node in hidden):
        omissions.note(HIDDEN)
    if page.css_first("iframe, frame, object, embed"):
        omissions.note("frames and embedded objects were not read")
    reader = _Reader({node.mem_id for node in (*hidden, *page.css(_UNSEEN))}, omissions)
    for node in page.css(_STYLING):  # old pages leave these open, and so nest them too deeply for recursion
        if node.mem_id not in reader.unseen:
            node.unwrap()
    title = page.css_first("head > title")
    text = _settled(reader.content(page.body)) if page.body else ""
    if isinstance(source, bytes) and UNKNOWN in text and UNKNOWN.encode() not in source:
        raise ValueError("it is not in the encoding that it declares, or in UTF-8; name its encoding with --encoding")
    heading = " ".join(title.text().split()) if title else ""
    return markup.paragraphs([text] if heading in text else [heading, text])


def _settled(text: str) -> str:
    """Each stretch of merging white space as the widest of its members."""

    def widest(run: re.Match[str]) -> str:
        return "\n" * max(run[0].count("\n"), _LINE in run[0], 2 * (_PARAGRAPH in run[0])) or " "

    marks = f"{_SPACE}{_LINE}{_PARAGRAPH}\n"
    return re.sub(f"[{marks}]+", widest, text.strip(marks))


def _number(node: LexborNode, name: str, default: int) -> int:
    value = node.attributes.get(name) or ""
    return int(value) if value.isdecimal() else default


class _Reader:
    def __init__(self, unseen: set[int], omissions: Omissions) -> None:
        self.unseen, self.omissions = unseen, omissions

    def children(self, node: LexborNode) -> list[LexborNode]:
        return [child for child in node.iter(include_text=True) if child.mem_id not in self.unseen]

    def content(self, node: LexborNode, verbatim: bool = False) -> str:
        return "".join([self.text(child, verbatim) for child in self.children(node)])

    def text(self, node: LexborNode, verbatim: bool = False) -> str:
        if node.is_text_node:
            return node.text() if verbatim else re.sub(r"[ \t\r\n\f]+", _SPACE, node.text())
        tag, attributes = node.tag or "", node.attributes if node.is_element_node else {}
        match tag:
            case "br":
                return "\n"
            case "pre" | "textarea":
                return _PARAGRAPH + self.content(node, True) + _PARAGRAPH
            case "table":
                captions = "".join(self.text(child) for child in self.children(node) if child.tag == "caption")
                return _PARAGRAPH + captions + markup.table(self.rows(node)) + _PARAGRAPH
            case "ul" | "ol" | "menu":
                return _LINE + _LINE.join(self.items(node)) + _LINE
            case "img":
                self.omissions.note(PICTURES)
                return f"[picture: {alt}]" if (alt := attributes.get("alt")) else ""
            case "input" if attributes.get("type") in ("checkbox", "radio"):
                return markup.check_box("checked" in attributes) + _SPACE
            case "input" if attributes.get("type") != "password":
                return _SPACE + (attributes.get("value") or "") + _SPACE
            case "select":
                chosen = node.css("option[selected]") or node.css("option")[:1]
                return _SPACE + ", ".join(_settled(self.content(option)) for option in chosen) + _SPACE
            case "mfrac" | "msup" | "msub":
                operands = (f"({_settled(self.text(child))})" for child in node.iter())
                return {"mfrac": "/", "msup": "^", "msub": "_"}[tag].join(operands)
        content = self.content(node, verbatim)
        if tag in _INLINE:
            return _INLINE[tag](content)
        edge = _PARAGRAPH if _PARAGRAPHS.fullmatch(tag) else _LINE if tag == "li" or _LINES.fullmatch(tag) else ""
        edge = _SPACE if tag in ("button", "rt") else edge
        return edge + content + edge

    def items(self, node: LexborNode) -> Iterator[str]:
        children = self.children(node)
        step = -1 if "reversed" in node.attributes else 1
        number = _number(node, "start", 1 if step > 0 else sum(child.tag == "li" for child in children))
        for child in children:
            text = _settled(self.text(child)).replace("\n", "\n  ")
            if child.tag == "li":
                number = _number(child, "value", number)
                style = _LIST_STYLES.get(node.attributes.get("type") or "", "decimal")
                yield f"{numeral(number, style)}. {text}" if node.tag == "ol" else f"- {text}" if text else ""
                number += step
            elif text:
                yield f"  {text}"

    def rows(self, table: LexborNode) -> Iterator[list[str]]:
        """A merged cell's text is in its first place, and the other places that it covers are empty."""
        for group in sorted(self.children(table), key=lambda group: group.tag == "tfoot"):
            covered: dict[int, int] = {}  # for each column, the first row that is free again
            for number, row in enumerate(child for child in self.children(group) if child.tag == "tr"):
                cells: list[str] = []
                for cell in (child for child in self.children(row) if child.tag in ("td", "th")):
                    while covered.get(len(cells), 0) > number:
                        cells.append("")
                    width = min(_number(cell, "colspan", 1), 1000) or 1
                    columns = range(len(cells), len(cells) + width)
                    covered |= dict.fromkeys(columns, number + _number(cell, "rowspan", 1))
                    cells += [_settled(self.content(cell)), *[""] * (width - 1)]
                yield cells
