"""Reads the form fields and comments of a PDF page, which are stored apart from its text."""

import ctypes
from collections.abc import Callable
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from treadle.engine.data.documents.markup import check_box
from treadle.engine.data.documents.omissions import Omissions
from treadle.engine.data.documents.pdf.characters import Piece, box_of

_HIDDEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_SILENT = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)
_DRAWN = (raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_WATERMARK, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_WIDGET)
_UNREAD = {
    raw.FPDF_ANNOT_INK: "handwriting was not read",
    raw.FPDF_ANNOT_FILEATTACHMENT: "an attached file was not read",
    raw.FPDF_ANNOT_STRIKEOUT: "words that are struck out are read like the others",
}


def take_annotations(page: pdfium.PdfPage, omissions: Omissions) -> list[Piece]:
    """Reads the visible annotations and removes all from the page, except those whose text is only in their drawing."""
    pieces = []
    for index in reversed(range(raw.FPDFPage_GetAnnotCount(page))):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind, rect = raw.FPDFAnnot_GetSubtype(annotation), raw.FS_RECTF()
        is_shown = kind not in _SILENT and not raw.FPDFAnnot_GetFlags(annotation) & _HIDDEN
        text = _text(page, annotation, kind).replace("\r\n", "\n").replace("\r", "\n") if is_shown else ""
        raw.FPDFAnnot_GetRect(annotation, rect)
        raw.FPDFPage_CloseAnnot(annotation)
        if is_shown and kind in _UNREAD:
            omissions.note(_UNREAD[kind])
        if text:
            pieces.append(Piece(text.replace("\f", "\n"), box_of(rect.left, rect.bottom, rect.right, rect.top)))
        if not (is_shown and kind in _DRAWN and (not text or kind == raw.FPDF_ANNOT_STAMP)):
            raw.FPDFPage_RemoveAnnot(page, index)
    return pieces[::-1]


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace").strip()


def _text(page: pdfium.PdfPage, annotation: Any, kind: int) -> str:
    if kind == raw.FPDF_ANNOT_WIDGET:
        return _field(page.formenv, annotation)
    text = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
    return f"[comment] {text}" if text and kind != raw.FPDF_ANNOT_FREETEXT else text


def _field(form: Any, annotation: Any) -> str:
    """A filled field, as its name and its value."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, annotation)
    if kind < 0:  # a page that was copied out of its form keeps its fields, but no form lists them
        name, text = (_string(raw.FPDFAnnot_GetStringValue, annotation, key) for key in (b"T", b"V"))
        return text and f"{name}: {text}"
    name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
    name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
    text = _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        text = check_box(raw.FPDFAnnot_IsChecked(form, annotation))
        if kind == raw.FPDF_FORMFIELD_RADIOBUTTON:
            text += f" {_string(raw.FPDFAnnot_GetFormFieldExportValue, form, annotation)}"
    elif kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
        options = range(raw.FPDFAnnot_GetOptionCount(form, annotation))
        chosen = (option for option in options if raw.FPDFAnnot_IsOptionSelected(form, annotation, option))
        text = ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, annotation, option) for option in chosen) or text
    elif raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return ""
    return text and f"{name}: {text}"
