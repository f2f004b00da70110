"""What a leaf is told of the fields that it fills from a text."""

import re

from treadle.engine.prompts.wording import say
from treadle.grammars import descriptions, jsontext
from treadle.grammars.shapes import Place, Shape, Style
from treadle.grammars.subschemas import without


def outline(shape: Shape, style: Style) -> str:
    """How a draft is written, with the descriptions of its parts."""
    if shape.fields:
        parts = (f"{jsontext.dump(key)}: {_part(part, style)}" for key, part in shape.fields.items())
        return f"{{{', '.join(parts)}}}"
    if shape.item and shape.type.form != "list of text":
        bounds = without(shape.type.core, "type", "items") if not style.is_partial else {}
        return descriptions.noted(f"[{_part(shape.item, style)}, ...]", jsontext.dump(bounds) if bounds else "")
    return say("copied", kind=shape.spelled) if shape.is_copied(style) else shape.type.form


def _part(shape: Shape, style: Style) -> str:
    may_lack = shape.may_be_absent or (style.is_partial and not (shape.fields or shape.is_list))
    return descriptions.noted(outline(shape, style) + " or null" * may_lack, shape.note)


def field_name(place: Place) -> str:
    """The keys that lead to a field, as words."""
    keys = " ".join(key for key in place if isinstance(key, str))
    return re.sub(r"[_\s]+|(?<=[a-z])(?=[A-Z])", " ", keys).strip()


def field_question(task: str, place: Place, shape: Shape) -> str:
    """The question that one part of the answer to `task` answers."""
    return say("field", name=descriptions.noted(name, shape.note)) if (name := field_name(place)) else task
