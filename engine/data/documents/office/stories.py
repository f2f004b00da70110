"""Reads one flow of text in a Word file, such as its body, a header or a footnote. Word calls it a story."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from xml.etree.ElementTree import Element

from treadle.engine.data.documents import markup
from treadle.engine.data.documents.office.drawings import graphic_text
from treadle.engine.data.documents.office.equations import equation
from treadle.engine.data.documents.office.numbering import Numbering
from treadle.engine.data.documents.office.package import Part, is_on, value
from treadle.engine.data.documents.office.styles import Styles, inherited
from treadle.engine.data.documents.office.symbols import as_shown
from treadle.engine.data.documents.omissions import HIDDEN, OBJECTS, PICTURES, Omissions

_REMOVED = ("del", "moveFrom")
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNREAD = {"blip": PICTURES, "imagedata": PICTURES, "contentPart": "handwriting was not read"}
_UNREAD |= dict.fromkeys(("OLEObject", "control"), OBJECTS)


def _find(node: Element, *tags: str) -> Iterator[Element]:
    """The outermost elements with these tags, through wrappers such as content controls and tracked insertions."""
    for child in node:
        if child.tag in tags:
            yield child
        elif child.tag not in _REMOVED and not child.tag.endswith("Pr"):
            yield from _find(child, *tags)


@dataclass
class Story:
    """Turns paragraphs and tables into text, with tracked changes accepted."""

    part: Part
    styles: Styles
    numbering: Numbering
    references: dict[str, dict[str, str]]
    """For each kind of note, the labels of those that the text refers to, by their ids."""
    omissions: Omissions
    fields: list[bool] = field(default_factory=list)
    """For each field that is open, whether its code has ended and its result, which is what shows, has begun."""

    def text(self, node: Element) -> str:
        text = markup.paragraphs(self._blocks(node))
        if not all(self.fields):
            raise ValueError("it is damaged: the code of a field has no end")
        return text

    def _blocks(self, node: Element) -> Iterator[str]:
        text = ""
        for block in _find(node, "p", "tbl", "altChunk"):
            if block.tag == "tbl":
                yield text
                yield markup.table(self._rows(block))
                text = ""
            elif block.tag == "altChunk":
                self.omissions.gaps.append("a part of it is an inserted file; open it in Word and save it again")
            else:
                floating: list[str] = []
                text += self._inline(block, block, floating).replace("~~~~", "")
                if not self._runs_on(block, text):
                    yield self.numbering.label(block) + text
                    text = ""
                yield from floating
        yield text

    def _runs_on(self, paragraph: Element, text: str) -> bool:
        """Whether a paragraph's end is deleted, or hidden along with its text, so that it has no number of its own."""
        sources = [*paragraph.findall("pPr"), *self.styles.sources(paragraph)]
        deleted = any(paragraph.find(f"pPr/rPr/{tag}") is not None for tag in _REMOVED)
        return deleted or (not text and is_on(inherited(sources, "rPr/vanish")))

    def _rows(self, table: Element) -> Iterator[list[str]]:
        for row in _find(table, "tr"):
            if row.find("trPr/del") is None:
                cells = [""] * int(value(row, "trPr/gridBefore", "0"))
                for cell in _find(row, "tc"):
                    if cell.find("tcPr/cellDel") is None:
                        cells.append(markup.paragraphs(self._blocks(cell)))
                        cells += [""] * (int(value(cell, "tcPr/gridSpan", "1")) - 1)
                yield cells

    def _inline(self, node: Element, paragraph: Element, floating: list[str]) -> str:
        """The text of the runs within `node`. That of text boxes and charts is added to `floating`."""
        runs = _find(node, "r", "oMath", "oMathPara")
        return "".join(self._run(run, paragraph, floating) if run.tag == "r" else equation(run) for run in runs)

    def _run(self, run: Element, paragraph: Element, floating: list[str]) -> str:
        sources = self.styles.sources(run, paragraph)
        fonts = inherited(sources, "rPr/rFonts[@ascii]")
        font = "" if fonts is None else fonts.attrib["ascii"]
        hidden, text = is_on(inherited(sources, "rPr/vanish")), ""
        for node in run:
            if node.tag == "fldChar":
                shown = self._field(node)
                text += "" if hidden else shown
            elif hidden and node.tag in ("t", "drawing", "pict"):
                self.omissions.note(HIDDEN)
            elif not hidden and all(self.fields):
                text += self._content(node, font, paragraph, floating)
        position = value(inherited(sources, "rPr/vertAlign"), ".")
        if position in ("superscript", "subscript") and run.find("t") is not None:
            text = markup.superscript(text) if position == "superscript" else markup.subscript(text)
        is_struck = is_on(inherited(sources, "rPr/strike")) or is_on(inherited(sources, "rPr/dstrike"))
        return markup.struck(text) if is_struck else text

    def _field(self, mark: Element) -> str:
        """Follows a field's beginning, middle or end, and gives the state of a check box or a drop-down list."""
        kind = mark.get("fldCharType")
        self.fields[-1:] = [*self.fields[-1:], False] if kind == "begin" else [True] if kind == "separate" else []
        for box in mark.iterfind("ffData/checkBox"):
            return markup.check_box(is_on(box.find("default" if box.find("checked") is None else "checked")))
        for choices in mark.iterfind("ffData/ddList"):
            chosen = int(value(choices, "result") or value(choices, "default", "0"))
            return value(choices, f"listEntry[{chosen + 1}]")
        return ""

    def _content(self, node: Element, font: str, paragraph: Element, floating: list[str]) -> str:
        match node.tag:
            case "t":
                return as_shown(node.text or "", font, self.omissions)
            case "sym":
                return as_shown(chr(int(node.attrib["char"], 16)), node.get("font", ""), self.omissions)
            case "symEx":
                return chr(int(node.attrib["char"], 16))
            case "ruby":
                base, reading = (self._inline(next(node.iter(tag)), paragraph, floating) for tag in ("rubyBase", "rt"))
                return f"{base}({reading})"
            case "footnoteReference" | "endnoteReference" | "commentReference":
                kind = node.tag.removesuffix("Reference")
                labels = self.references[kind]
                return labels.setdefault(node.attrib["id"], f"[{kind} {len(labels) + 1}]")
            case "drawing" | "pict" | "object":
                floating += self._drawing(node)
        return _CHARACTERS.get(node.tag, "")

    def _drawing(self, drawing: Element) -> Iterator[str]:
        for node in _find(drawing, "txbxContent", "textpath", "chart", "relIds", *_UNREAD):
            if node.tag == "txbxContent":
                yield replace(self, fields=[]).text(node)
            elif node.tag == "textpath":
                yield node.get("string", "")
            elif node.tag in _UNREAD:
                self.omissions.note(_UNREAD[node.tag])
            else:
                yield graphic_text(node, self.part, self.omissions)
