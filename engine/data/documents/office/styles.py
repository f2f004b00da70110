"""Looks up the properties of Word's paragraphs and runs through their styles."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from treadle.engine.data.documents.office.package import value


class Styles:
    """The styles of a Word file, by their ids."""

    def __init__(self, styles: Element) -> None:
        self.by_id = {style.get("styleId", ""): style for style in styles.iter("style")}

    def lineage(self, name: str) -> Iterator[Element]:
        """A style, and then those that it is based on."""
        seen = set()
        while name in self.by_id and name not in seen:
            seen.add(name)
            yield self.by_id[name]
            name = value(self.by_id[name], "basedOn")

    def sources(self, *nodes: Element) -> list[Element]:
        """Where the properties of a paragraph, or of a run and its paragraph, are set. The strongest comes first."""
        names = (value(node, "rPr/rStyle") or value(node, "pPr/pStyle") for node in nodes)
        return [nodes[0], *(style for name in names for style in self.lineage(name))]


def inherited(sources: list[Element], path: str) -> Element | None:
    """A property, from the first of `sources` that sets it."""
    return next((found for source in sources if (found := source.find(path)) is not None), None)
