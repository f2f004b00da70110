"""What a caller says of an output, beside its prompt and its template."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from treadle.engine.llm.backends.protocol import Request
from treadle.grammars.template import Hole


@dataclass(frozen=True, slots=True)
class Sampling:
    """How one output is sampled, queued and cached."""

    temperature: float = 0.0
    seed: int = 0
    cap_scale: int = 1
    scored: bool = False
    """Report the probability of the choices that were made."""
    rank: int = 0
    """The run's place in the order of arrival."""
    salt: str = ""
    list_scale: int = 1
    """A list may take this many times its cap, for as long as it does not go round in circles."""
    top_p: float = 1.0
    continues: bool = False
    """A later prompt will start with this one and its output, so the engine should keep them."""
    presumed: str | None = None

    def most_tokens(self, hole: Hole) -> int:
        return hole.cap * self.cap_scale * max(hole.stretch, self.list_scale if set(hole.opens) & set(b"[{") else 1)

    def request(self, prompt: Sequence[int], written: Sequence[int], **plan: Any) -> Request:
        """A request that goes on from what has been `written` of the output."""
        return Request(
            prompt=[*prompt, *written],
            temperature=self.temperature,
            top_p=self.top_p,
            seed=self.seed + len(written),
            written=len(written),
            affinity=self.rank,
            salt=self.salt,
            presumed=self.presumed,
            **plan,
        )
