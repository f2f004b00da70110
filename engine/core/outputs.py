"""One output of the model, and what it cost."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Cost:
    """The requests and tokens that an output took."""

    model_requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    decoded_tokens: int = 0
    forced_tokens: int = 0


@dataclass(slots=True)
class Output:
    """A text that the model wrote under a template."""

    tokens: list[int] = field(default_factory=list)
    text: str = ""
    cost: Cost = field(default_factory=Cost)
    probability: float | None = None
    problem: str | None = None
    """Why the text is not whole. Such a text must not be used."""
    capped: bool = False
    seconds: float = 0.0
    """How long the output took, with the wait for a slot."""
