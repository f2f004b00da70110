"""Counts Word's automatic numbers, which are shown on the page but not stored in the text."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from treadle.engine.data.documents.numerals import STYLES, numeral
from treadle.engine.data.documents.office.package import is_on, value
from treadle.engine.data.documents.office.styles import Styles, inherited
from treadle.engine.data.documents.omissions import Omissions


class Numbering:
    """The counters of a Word file's lists. Lists that share a definition count on from each other."""

    def __init__(self, numbering: Element, styles: Styles, omissions: Omissions) -> None:
        self.styles, self.omissions = styles, omissions
        self.lists = {node.get("numId"): node for node in numbering.findall("num")}
        self.definitions = {node.get("abstractNumId"): node for node in numbering.findall("abstractNum")}
        self.counts: defaultdict[Element, dict[int, int]] = defaultdict(dict)
        self.begun: set[tuple[Element, int]] = set()

    def label(self, paragraph: Element) -> str:
        """Counts a paragraph, and gives the number or bullet that it begins with."""
        sources = self.styles.sources(paragraph)
        instance = self.lists.get(value(inherited(sources, "pPr/numPr/numId"), "."))
        if instance is None or (definition := self._definition(instance)) is None:
            return ""
        nodes = (*definition.iter("lvl"), *instance.iter("lvl"))
        levels = {int(level.get("ilvl", "0")): level for level in nodes}
        linked = (n for source in sources for n in levels if value(levels[n], "pStyle") == source.get("styleId"))
        depth = int(
            value(paragraph, "pPr/numPr/ilvl") or next(linked, value(inherited(sources, "pPr/numPr/ilvl"), ".", "0"))
        )
        if depth not in levels:
            return ""
        counts = self._count(instance, self.counts[definition], levels, depth)
        if value(levels[depth], "numFmt") == "bullet":
            return "  " * depth + "- "

        def number(place: re.Match[str]) -> str:
            index = int(place[1]) - 1
            style = value(levels.get(index), "numFmt", "decimal")
            if is_on(levels[depth].find("isLgl")) and style != "decimalZero":
                style = "decimal"
            if style not in STYLES:
                self.omissions.note(f"list numbers in the style {style} are written in digits")
            return numeral(counts.get(index, 1), style)

        label = re.sub(r"%(\d)", number, value(levels[depth], "lvlText"))
        return label and f"{label} "

    def _definition(self, instance: Element) -> Element | None:
        definition = self.definitions.get(value(instance, "abstractNumId"))
        style = self.styles.by_id.get(value(definition, "numStyleLink"))
        linked = self.lists.get(value(style, "pPr/numPr/numId"))
        return self.definitions.get(value(linked, "abstractNumId"), definition)

    def _count(
        self, instance: Element, counts: dict[int, int], levels: dict[int, Element], depth: int
    ) -> dict[int, int]:
        for index in range(depth + 1):
            restart = value(instance, f"lvlOverride[@ilvl='{index}']/startOverride")
            if index not in counts or (restart and (instance, index) not in self.begun):
                counts[index] = int(restart or value(levels.get(index), "start", "0"))
            elif index == depth:
                counts[index] += 1
            self.begun.add((instance, index))
        for index in [index for index in counts if index > depth]:
            if depth < int(value(levels.get(index), "lvlRestart", str(index))):
                del counts[index]
        return counts
