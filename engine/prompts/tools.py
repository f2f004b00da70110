"""What the model is shown of its tools, however many there are."""

from collections.abc import Callable, Sequence

from treadle.engine.data.passages import Corpus
from treadle.engine.prompts.wording import say
from treadle.grammars.signatures import Signature

_MOST_DETAILED = 12


def tools_text(signatures: Sequence[Signature], task: str, room: int, size: Callable[[str], int]) -> str:
    """Every tool's summary if those fit `room`, as measured by `size`.

    If not, all tools are listed briefly or by name, and those that best match the task follow with their summaries.
    Nothing is shortened if one summary alone is too long, since that tool could never be described.
    """
    whole = section("tools", [signature.summary for signature in signatures])
    if size(whole) <= room or size(max((signature.summary for signature in signatures), key=len)) > room:
        return whole
    listed = section("all_tools", [signature.brief for signature in signatures])
    if size(listed) > room * 2 // 3:
        listed = section("all_tools", [", ".join(signature.name for signature in signatures)])
    summaries = {signature.name: signature.summary for signature in signatures}
    ranked = dict.fromkeys(passage.title for passage in Corpus("tools", summaries).search(task, _MOST_DETAILED))
    detailed: list[str] = []
    for name in ranked:
        if size(listed) + size(section("tools", [*detailed, summaries[name]])) <= room:
            detailed.append(summaries[name])
    return listed + section("tools", detailed)


def section(key: str, lines: Sequence[str]) -> str:
    return say(key, lines="\n".join(lines)) if lines else ""
