"""One output of the model, and what it cost."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Randomness:
    """How the model's tokens are drawn. At a temperature of zero the likeliest is taken."""

    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0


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
    waited: float = 0.0
    """The part of `seconds` that it waited for a slot."""
    stop: str | None = None
    """The stop string that ended a plain text."""
    scores: list[tuple[int, int, float | None]] = field(default_factory=list)
    """If scores were asked for: where in the text each choice was made, and its probability if that is known."""

    def probability_of(self, start: int, end: int) -> float | None:
        """The probability of the choices that were made within a slice of the text."""
        scores = [score for begin, until, score in self.scores if until > start and begin < end]
        return math.prod(score or 0.0 for score in scores) if scores and None not in scores else None
