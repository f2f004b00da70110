"""Gives the characters that the fonts Symbol and Wingdings show, whose codes are those of other letters."""

from treadle.engine.data.documents.omissions import UNKNOWN, Omissions

_SYMBOL_LOW = " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼"
_SYMBOL_HIGH = "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑"
_FONTS = {
    "Symbol": dict(enumerate(_SYMBOL_LOW, 0x20)) | dict(enumerate(_SYMBOL_HIGH, 0xA0)),
    "Wingdings": dict(
        zip(b" (*JKLlnoqx\x9f\xa7\xa8\xd8\xdf\xe0\xe8\xfb\xfc\xfd\xfe", " ☎✉☺😐☹●■☐☐☒•▪☐➢←→➔✗✓☒☑", strict=True)
    ),
    "Wingdings 2": dict(zip(b" OPQRST\xa3", " ✗✓☒☑☒☒☐", strict=True)),
    "Wingdings 3": {0x20: " "},
    "Webdings": {0x20: " "},
}


def as_shown(text: str, font: str, omissions: Omissions) -> str:
    """`text` as `font` shows it. Symbol fonts take a code as it is, or moved up to U+F000."""
    if font not in _FONTS:
        return text
    codes = (ord(char) - 0xF000 * ("\uf000" <= char <= "\uf0ff") for char in text)
    shown = "".join(_FONTS[font].get(code, UNKNOWN) if 0x20 <= code <= 0xFF else chr(code) for code in codes)
    if UNKNOWN in shown:
        omissions.note(f"symbols of the font {font} could not be read, and are written as {UNKNOWN}")
    return shown
