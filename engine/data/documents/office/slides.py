"""Reads a PowerPoint file, with a form feed between its slides."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from treadle.engine.data.documents.layout import Box, reading_order
from treadle.engine.data.documents.markup import paragraphs
from treadle.engine.data.documents.office.drawings import graphic_text, shape_text
from treadle.engine.data.documents.office.package import Part, main_part
from treadle.engine.data.documents.omissions import HIDDEN, PICTURES, Omissions, numbered

_PLACEHOLDER = "*/nvPr/ph"
_OFF = ("0", "false")


def read_slides(data: bytes, omissions: Omissions) -> str:
    presentation = main_part(data, "presentation")
    slides = [presentation.by_id(slide.attrib["r:id"]) for slide in presentation.xml.iterfind("sldIdLst/sldId")]
    pictured = [number for number, slide in enumerate(slides, 1) if slide.xml.find(".//blip") is not None]
    if pictured:
        omissions.note(f"{PICTURES} ({numbered('slide', pictured)})")
    seen: set[str] = set()
    return "\f".join(paragraphs(_slide(slide, seen, omissions)) for slide in slides)


def _slide(slide: Part, seen: set[str], omissions: Omissions) -> Iterator[str]:
    """The fixed text of a layout or a master is given with the first slide that shows it, and is then in `seen`."""
    layout = slide.by_type("slideLayout")
    templates = [part for part in (layout, layout and layout.by_type("slideMaster")) if part]
    if slide.xml.get("show") in _OFF:
        yield "[hidden slide]"
    yield _group(slide.xml.findall("cSld/spTree/*"), slide, templates, omissions)
    for over, template in zip((slide, *templates), templates, strict=False):
        if over.xml.get("showMasterSp") in _OFF:
            break
        if template.name not in seen:
            seen.add(template.name)
            fixed = [shape for shape in template.xml.findall("cSld/spTree/*") if shape.find(_PLACEHOLDER) is None]
            yield _group(fixed, template, [], omissions)
    for shape in slide.xml_of("notesSlide").iter("sp"):
        if _placeholder(shape, "type") in ("", "body") and (text := shape_text(shape, omissions)):
            yield f"[notes] {text}"
    for comment in slide.xml_of("comments").iter("cm"):
        yield f"[comment] {comment.findtext('text') or shape_text(comment, omissions)}"


def _group(shapes: list[Element], part: Part, templates: list[Part], omissions: Omissions) -> str:
    titles, others = [], []
    for shape in shapes:
        if shape.tag == "grpSp":
            text = _group(list(shape), part, [], omissions)
        elif (graphic := shape.find("graphic/graphicData/*")) is not None:
            text = graphic_text(graphic, part, omissions)
        else:
            text = shape_text(shape, omissions)
        if text and any(name.get("hidden") in ("1", "true") for name in shape.iterfind("*/cNvPr")):
            omissions.note(HIDDEN)
        elif _placeholder(shape, "type") in ("title", "ctrTitle"):
            titles.append(text)
        elif text:
            others.append((_box(shape, templates), text))
    return paragraphs([*titles, *reading_order(others)])


def _placeholder(shape: Element, name: str) -> str:
    return next((placeholder.get(name, "") for placeholder in shape.iterfind(_PLACEHOLDER)), "")


def _box(shape: Element, templates: list[Part]) -> Box:
    """Where a shape is. A placeholder may have its place from the layout, by index, or from the master, by type."""
    for frame in (*shape.iterfind("xfrm[off][ext]"), *shape.iterfind("*/xfrm[off][ext]")):
        size = {key: float(text) for child in frame if child.tag in ("off", "ext") for key, text in child.items()}
        return Box(size["x"], size["y"], size["x"] + size["cx"], size["y"] + size["cy"])
    name = "idx" if len(templates) > 1 else "type"
    for model in templates[0].xml.iter("sp") if templates else ():
        if _placeholder(model, name) == (_placeholder(shape, name) or "body"):
            return _box(model, templates[1:])
    return Box(0, 0, 0, 0)
