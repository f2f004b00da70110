"""Writes what is left of a template as a Lark grammar for llguidance."""

import json
from collections.abc import Iterable

from treadle.grammars.cursor import Inside, Path
from treadle.grammars.template import Choice, Hole, Part

# The header also keeps a vLLM server that picks its own grammar library from mistaking this for another dialect.
_HEADER = "%llguidance {}"


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


class _Writer:
    def __init__(self) -> None:
        self.names: dict[Hole | Choice, str] = {}
        self.lines: dict[str, None] = {}

    def options(self, paths: Iterable[Path]) -> str:
        """The paths as Lark alternatives.

        Texts with the same continuation share a terminal, since a rule takes at most 2,000 alternatives.
        """
        texts: dict[Path, list[bytes]] = {}
        written = []
        for path in paths:
            if path and isinstance(path[0], bytes):
                texts.setdefault(path[1:], []).append(path[0])
            else:
                written.append(" ".join(map(self.part, path)) or '""')
        for rest, heads in texts.items():
            written.append(" ".join([self.terminal(heads), *map(self.part, rest)]))
        return " | ".join(written)

    def terminal(self, texts: list[bytes]) -> str:
        body = " | ".join(quote(text.decode()) for text in texts)
        if len(texts) == 1:
            return body
        name = f"TEXT{len(self.lines)}"
        self.lines[f"{name}: {body}"] = None
        return name

    def part(self, part: Part | Inside) -> str:
        if isinstance(part, bytes):
            return self.terminal([part])
        if isinstance(part, Inside):
            if not part.can_resume:
                raise ValueError("a grammar cannot start in the middle of this hole")
            return part.hole.rest
        if part not in self.names:
            name = self.names[part] = f"part{len(self.names)}"
            if isinstance(part, Hole):
                self.lines |= dict.fromkeys(part.rules.split("\n"))
            self.lines[f"{name}: {part.lark if isinstance(part, Hole) else self.options(part.options)}"] = None
        return self.names[part]


def to_lark(paths: Iterable[Path]) -> str:
    writer = _Writer()
    start = writer.options(paths)
    return "\n".join([_HEADER, f"start: {start}", *writer.lines, ""])
