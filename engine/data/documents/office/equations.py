"""Writes an Office equation on one line, as in x=(a+b)/2."""

import re
from xml.etree.ElementTree import Element

from treadle.engine.data.documents.office.package import is_on, value


def _operand(node: Element | None, before: str = "") -> str:
    """A part of an equation after its operator, in brackets unless it is one number or letter."""
    text = equation(node)
    return text and before + (text if re.fullmatch(r"[\d.]+|.|\([^()]*\)", text) else f"({text})")


def equation(node: Element | None) -> str:
    if node is None or node.tag in ("del", "moveFrom") or node.tag.endswith("Pr"):
        return ""
    if node.tag == "t":
        return node.text or ""
    base = node.find("e")
    scripts = _operand(node.find("sub"), "_") + _operand(node.find("sup"), "^")
    match node.tag:
        case "f":
            bar = "¦" if value(node, "fPr/type") == "noBar" else "/"
            return f"({_operand(node.find('num'))}{bar}{_operand(node.find('den'))})"
        case "sSub" | "sSup" | "sSubSup":
            return _operand(base) + scripts
        case "sPre":
            return scripts + _operand(base)
        case "rad":
            degree = "" if is_on(node.find("radPr/degHide")) else equation(node.find("deg"))
            return f"{_operand(base)}^(1/{degree})" if degree else _operand(base, "√")
        case "nary":
            return f"{value(node, 'naryPr/chr', '∫')}{scripts} {equation(base)}"
        case "d":
            inner = value(node, "dPr/sepChr", "|").join(map(equation, node.findall("e")))
            return value(node, "dPr/begChr", "(") + inner + value(node, "dPr/endChr", ")")
        case "func":
            return equation(node.find("fName")) + _operand(base, " ")
        case "limLow" | "limUpp":
            return equation(base) + _operand(node.find("lim"), "_" if node.tag == "limLow" else "^")
        case "acc" | "bar":
            return _operand(base) + value(node, "accPr/chr", "\u0302" if node.tag == "acc" else "\u0305")
    joint = {"m": "; ", "mr": ", ", "eqArr": "; ", "oMathPara": "\n"}.get(node.tag, "")
    return joint.join(filter(None, map(equation, node)))
