"""The ways in which models mark a thought, and which of them a chat template uses."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Markers:
    """What stands around a thought."""

    sign: str
    """A template that renders this belongs to a model that thinks with these markers."""
    open: str
    close: str
    answer: str = ""
    """What comes between the closed thought and the answer."""
    ending: str = ""
    """What the model writes after its answer, as text."""

    def is_open(self, text: str) -> bool:
        return text.rstrip().endswith(self.open.strip())


THINK = Markers("<think>", "<think>\n", "</think>", "\n\n")
_KNOWN = (
    Markers("<response></response>", "<think>", "</think>", "<response>", "</response>"),
    THINK,
    Markers("[THINK]", "[THINK]", "[/THINK]"),
    Markers("<|think|>", "<|channel>thought\n", "<channel|>"),
    Markers(
        "<|channel|>final<|message|>",
        "<|channel|>analysis<|message|>",
        "<|end|>",
        "<|start|>assistant<|channel|>final<|message|>",
    ),
)
NO_THINK = " /no_think"
"""Some templates have no option for thinking, and look for this in a message."""


def markers_in(rendered: str) -> Markers | None:
    """The markers that a template's renderings show. A vocabulary proves nothing, since families share one."""
    return next((markers for markers in _KNOWN if markers.sign in rendered), None)
