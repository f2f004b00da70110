"""An engine that stands for the worst model."""

import random
from typing import Any

import numpy
from llguidance import LLMatcher

from treadle.engine.llm.backends.protocol import Request
from treadle.testing import ScriptedEngine


class RandomEngine(ScriptedEngine):
    """Picks any legal token. With probability `closing` it picks one that closes something, if one is legal."""

    def __init__(self, seed: int, closing: float, **options: Any) -> None:
        super().__init__(**options)
        self.random, self.closing = random.Random(seed), closing
        self.closers = [self.chat.vocabulary.encode(mark)[0] for mark in "\"')]},"]

    def choose(self, request: Request, written: bytes, matcher: LLMatcher | None) -> int:
        if not matcher:
            return self.random.choice(request.allowed or [*self.closers, self.chat.vocabulary.guidance.eos_token])
        legal = numpy.frombuffer(matcher.compute_logit_bias(), dtype=numpy.uint8)
        closers = [token for token in self.closers if legal[token]]
        if closers and self.random.random() < self.closing:
            return closers[0]
        return int(self.random.choice(numpy.flatnonzero(legal)))
