"""Reads a Word file: its headers, its body, its notes and comments, and its footers."""

from collections.abc import Iterator

from treadle.engine.data.documents.markup import paragraphs
from treadle.engine.data.documents.office.numbering import Numbering
from treadle.engine.data.documents.office.package import Part, is_on, main_part
from treadle.engine.data.documents.office.stories import Story
from treadle.engine.data.documents.office.styles import Styles
from treadle.engine.data.documents.omissions import Omissions


def read_word(data: bytes, omissions: Omissions) -> str:
    document = main_part(data, "document")
    styles = Styles(document.xml_of("styles"))
    numbering = Numbering(document.xml_of("numbering"), styles, omissions)
    references: dict[str, dict[str, str]] = {"footnote": {}, "endnote": {}, "comment": {}}

    def story(part: Part) -> Story:
        return Story(part, styles, numbering, references, omissions)

    def margins(kind: str) -> list[str]:
        """Each text once, however many sections show it."""
        return list(dict.fromkeys(story(part).text(part.xml) for part in _shown(document, kind)))

    texts = [story(document).text(document.xml)]
    for kind, labels in references.items():
        if part := document.by_type(f"{kind}s"):
            notes = {note.get("id"): note for note in part.xml}
            for key, label in list(labels.items()):
                author = f" {name}:" if (name := notes[key].get("author")) else ""
                texts.append(f"{label}{author} {story(part).text(notes[key]).strip()}")
    return paragraphs([*margins("header"), *texts, *margins("footer")])


def _shown(document: Part, kind: str) -> Iterator[Part]:
    """The headers or footers that are in use. A section keeps those of the one before that it does not replace."""
    has_even = is_on(document.xml_of("settings").find("evenAndOddHeaders"))
    keys: dict[str, str] = {}
    for section in (*document.xml.iterfind(".//p/pPr/sectPr"), *document.xml.iterfind("body/sectPr")):
        keys |= {link.get("type", "default"): link.attrib["r:id"] for link in section.findall(f"{kind}Reference")}
        used = {"first": is_on(section.find("titlePg")), "default": True, "even": has_even}
        yield from (document.by_id(keys[pages]) for pages in used if used[pages] and pages in keys)
