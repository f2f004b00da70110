"""The calls with effects that a run made, and those that earlier runs of the same batch row made."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treadle.engine.core import events
from treadle.engine.core.results import Effect
from treadle.grammars import jsontext


def effects_in(record: Iterable[events.Event]) -> list[Effect]:
    """Each call of a tool that is not repeatable, in the order in which they began."""
    found: list[Effect] = []
    unfinished: dict[str, int] = {}
    for event in record:
        if isinstance(event, events.ToolStarted) and not event.repeatable:
            unfinished[event.path] = len(found)
            arguments = {name: jsontext.expanded(value) for name, value in event.arguments.items()}
            found.append(Effect(step=event.path, tool=event.name, arguments=arguments, outcome="unknown"))
        elif isinstance(event, events.ToolFinished) and (index := unfinished.pop(event.path, None)) is not None:
            outcome = "done" if event.error is None else "failed" if event.fault == "raised" else "unknown"
            found[index] = found[index].model_copy(
                update={"outcome": outcome, "result": jsontext.expanded(event.value)}
            )
    return found


def _key(effect: Effect) -> tuple[str, str, str]:
    return effect.tool, jsontext.fingerprint(effect.arguments), effect.outcome


def without(effects: Iterable[Effect], others: Iterable[Effect]) -> list[Effect]:
    """`effects`, less one for each equal call among `others`."""
    spare, kept = Counter(map(_key, others)), []
    for effect in effects:
        if spare[key := _key(effect)] > 0:
            spare[key] -= 1
        else:
            kept.append(effect)
    return kept


class EarlierEffects:
    """The calls with effects that a batch row made before it was mended, less those that this run has reused."""

    def __init__(self, effects: Sequence[Effect]) -> None:
        self._left = list(effects)

    def take(self, tool: str, arguments: Mapping[str, Any]) -> Effect | None:
        """Takes the finished call that this one would repeat exactly, if there is one, so that its result is reused."""
        for effect in self._left:
            if (effect.tool, effect.arguments, effect.outcome) == (tool, arguments, "done"):
                self._left.remove(effect)
                return effect
        return None

    def may_repeat(self, tool: str, arguments: Mapping[str, Any]) -> bool:
        """Whether the tool has acted for this row, or may have. Only a failure with other arguments did not act."""
        return any(e.tool == tool and (e.outcome != "failed" or e.arguments == arguments) for e in self._left)
