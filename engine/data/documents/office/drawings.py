"""Reads the text of shapes, tables, charts and SmartArt, which slides and Word files store alike."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from treadle.engine.data.documents import markup
from treadle.engine.data.documents.numerals import numeral
from treadle.engine.data.documents.office.equations import equation
from treadle.engine.data.documents.office.package import Part
from treadle.engine.data.documents.office.symbols import as_shown
from treadle.engine.data.documents.omissions import OBJECTS, Omissions

_LIST_STYLES = {"alphaLc": "lowerLetter", "alphaUc": "upperLetter", "romanLc": "lowerRoman", "romanUc": "upperRoman"}


def _run(node: Element, omissions: Omissions) -> str:
    if node.tag in ("br", "m"):
        return "\n" if node.tag == "br" else "".join(map(equation, node))
    text = node.findtext("t", "")
    for font in node.iterfind("rPr/sym"):
        face = font.get("typeface", "")
        text = "".join(as_shown(char, face, omissions) if char >= "\uf000" else char for char in text)
    for style in node.iterfind("rPr"):
        if baseline := float(style.get("baseline", "0").rstrip("%")):
            text = markup.superscript(text) if baseline > 0 else markup.subscript(text)
        if style.get("strike", "noStrike") != "noStrike":
            text = markup.struck(text)
    return text


def _label(scheme: str, number: int) -> str:
    text = numeral(number, _LIST_STYLES.get(scheme[:7], "decimal"))
    if "Paren" in scheme:
        return f"({text}) " if scheme.endswith("Both") else f"{text}) "
    return f"{text} " if scheme.endswith("Plain") else f"{text}. "


def shape_text(shape: Element, omissions: Omissions) -> str:
    """The paragraphs within an element, one on each line, with their automatic numbers."""
    lines = []
    counts: dict[int, tuple[dict[str, str], int]] = {}  # for each level, its list's scheme and its last number
    for paragraph in shape.iter("p"):
        if not (text := "".join(_run(node, omissions) for node in paragraph)).strip():
            continue
        depth = next((int(style.get("lvl", "0")) for style in paragraph.iterfind("pPr")), 0)
        scheme, count = counts.get(depth, ({}, 0))
        counts = {level: entry for level, entry in counts.items() if level < depth}
        for bullet in paragraph.iterfind("pPr/buAutoNum"):
            count = count + 1 if bullet.attrib == scheme else int(bullet.get("startAt", "1"))
            counts[depth] = bullet.attrib, count
            text = _label(bullet.get("type", ""), count) + text
        lines.append("  " * depth + text)
    return "\n".join(lines)


def _points(series: Element, *names: str) -> dict[int, str]:
    """A series' values by their places. A category of several levels names them all."""
    points: dict[int, str] = {}
    for point in (point for name in names for point in series.iterfind(f"{name}//pt")):
        place = int(point.get("idx", "0"))
        points[place] = f"{point.findtext('v', '')} {points.get(place, '')}".strip()
    return points


def _chart(chart: Element, omissions: Omissions) -> Iterator[str]:
    yield "[chart]"
    for title in chart.iter("title"):
        yield shape_text(title, omissions) or title.findtext(".//v", "")
    if chart.find(".//ser//pt") is None:
        omissions.note("the values of a chart were not read")
    for series in chart.iter("ser"):
        labels, values = _points(series, "cat", "xVal"), _points(series, "val", "yVal")
        yield series.findtext("tx//v", "")
        yield markup.table([labels.get(place, str(place + 1)), text] for place, text in sorted(values.items()))


def graphic_text(graphic: Element, part: Part, omissions: Omissions) -> str:
    """The text of a table, a chart or SmartArt."""
    match graphic.tag:
        case "tbl":
            rows = graphic.findall("tr")
            return markup.table([shape_text(cell, omissions) for cell in row.findall("tc")] for row in rows)
        case "relIds":
            return shape_text(part.by_id(graphic.attrib["r:dm"]).xml, omissions)
        case "chart":
            return "\n".join(filter(None, _chart(part.by_id(graphic.attrib["r:id"]).xml, omissions)))
    omissions.note(OBJECTS)
    return ""
