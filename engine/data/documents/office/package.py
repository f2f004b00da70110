"""Opens an Office file as XML parts that refer to each other."""

import io
import posixpath
import zipfile
from functools import cached_property
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring

from treadle.engine.data.documents.archives import check_unpacked_size

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


class Part:
    """One XML file of a package. Names lose their namespace, except that a relationship's attribute begins `r:`."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.archive, self.name = archive, name

    @cached_property
    def xml(self) -> Element:
        root = fromstring(self.archive.read(self.name))
        for node in root.iter():
            node.tag = node.tag.rpartition("}")[2]
            node.attrib = {"r:" * ("/relationships}" in k) + k.rpartition("}")[2]: v for k, v in node.items()}
        for node in reversed(list(root.iterfind(".//AlternateContent/.."))):
            node[:] = [kept for child in node for kept in _one_form(child)]
        return root

    @cached_property
    def _relationships(self) -> dict[str, Element]:
        folder, file = posixpath.split(self.name)
        name = posixpath.join(folder, "_rels", f"{file}.rels")
        links = Part(self.archive, name).xml if name in self.archive.namelist() else ()
        return {link.attrib["Id"]: link for link in links}

    def by_id(self, key: str) -> Part:
        path = posixpath.join("/", posixpath.dirname(self.name), unquote(self._relationships[key].attrib["Target"]))
        return Part(self.archive, posixpath.normpath(path).lstrip("/"))

    def by_type(self, kind: str) -> Part | None:
        keys = (key for key, link in self._relationships.items() if link.attrib["Type"].endswith(f"/{kind}"))
        return next(map(self.by_id, keys), None)

    def xml_of(self, kind: str) -> Element:
        """The related part of that type, or an empty element."""
        part = self.by_type(kind)
        return part.xml if part else Element(kind)


def _one_form(node: Element) -> list[Element]:
    """Of content that is stored in several forms, for new and for old programs, the first form that holds text."""
    if node.tag != "AlternateContent":
        return [node]
    forms = (form for form in node if "".join(form.itertext()).strip())
    return list(next(forms, node[0] if len(node) else node))


def main_part(data: bytes, root: str) -> Part:
    """The part that holds a file's content, whose root element must be `root`."""
    if data.startswith(_COMPOUND_FILE):
        raise ValueError("it is encrypted, or in an old Office format; save a copy without a password in the new one")
    check_unpacked_size(data)
    part = Part(zipfile.ZipFile(io.BytesIO(data)), "").by_type("officeDocument")
    if part is None or part.xml.tag != root:
        raise ValueError("it is damaged, or not the kind of file that its name says")
    return part


def value(node: Element | None, path: str, default: str = "") -> str:
    """The `val` of the element at `path`."""
    found = None if node is None else node.find(path)
    return default if found is None else found.get("val", default)


def is_on(node: Element | None) -> bool:
    """Whether an element that is a switch is present and not switched off."""
    return node is not None and node.get("val") not in ("0", "false", "off")
