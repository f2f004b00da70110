"""How far each request for an output goes, and under which constraint."""

from collections.abc import Sequence
from dataclasses import dataclass

from treadle.engine.llm.backends.protocol import MAX_ALLOWED, MAX_SCORED, MAX_STOPS, Profile
from treadle.engine.llm.sampling import Sampling
from treadle.engine.llm.vocabulary import Vocabulary
from treadle.grammars.cursor import Cursor
from treadle.grammars.template import Choice, Hole

_TOKEN_COST = 1.5  # a decoded token's own work, beside its share of the pass, in prompt tokens
_SCALAR_CLOSERS = (b'"', b"")
Options = Sequence[tuple[int, ...]]
"""The tokens of each fixed text that can come next. An empty one stands for a hole."""


@dataclass(frozen=True, slots=True)
class Plan:
    """One request: a choice among `allowed` tokens, or else a stretch that ends at a `stop` token."""

    max_tokens: int = 1
    allowed: Sequence[int] | None = None
    stop: Sequence[int] = ()
    scored: bool = False
    resumable: bool = False
    """The request takes no grammar and can be continued. The decoder checks its tokens."""
    masks_first: bool = False
    """Its first token is asked for apart, among those that the grammar allows."""
    streamed: bool = False
    """It can reach a hole, so it is read as it comes: nothing else would end a text that goes round in circles."""


@dataclass(frozen=True, slots=True)
class Planner:
    """Plans the requests of one output, at one moment's load."""

    vocabulary: Vocabulary
    profile: Profile
    sampling: Sampling
    load: int
    cursor: Cursor
    length: int
    """The tokens of the prompt and of the output so far."""
    can_resume: bool
    """The engine can keep a request, and has room for one."""

    def jump_pays(self, forced: float, stale: float) -> bool:
        """Whether a new request beats decoding through `forced` tokens, when it must recompute `stale` ones.

        This is the only place where the load decides anything: the fuller the engine, the cheaper a decoded token.
        """
        decoded = _TOKEN_COST + self.profile.pass_cost / max(self.load, 1)
        return forced * decoded > forced + stale + self.profile.request_cost

    def resumed(self, options: Options, is_parked: bool) -> Plan | None:
        """The plan where the engine keeps its state, so that every jump pays. None if an ordinary request is better."""
        cursor = self.cursor
        goes_on = is_parked or self.sampling.continues
        if all(options):
            allowed = sorted({option[0] for option in options})
            is_only = not goes_on and cursor.ends_with_choice and len(allowed) == len(options)
            return self._choice(allowed, resumable=not is_only) if len(allowed) <= MAX_ALLOWED else None
        # Left free, a model lays a long list or object out in its own way, and all of it would be written again.
        is_scalar = any(hole.closer in _SCALAR_CLOSERS for hole, _ in cursor.holes)
        if not (is_scalar or self.sampling.continues) or (cursor.ends_with_hole and not goes_on):
            return None
        firsts = [option[0] for option in options if option]
        stop = [*dict.fromkeys([*firsts[: MAX_STOPS // 4], *self._closers(surely=False)])][:MAX_STOPS]
        # Only plain text can start in any way. Left free, a model often quotes a number.
        masks_first = any(not hole.rest for hole, _ in cursor.holes)
        return Plan(self.profile.context - self.length, stop=stop, resumable=True, masks_first=masks_first)

    def ordinary(self, options: Options, may_stop: bool) -> Plan:
        """A request to the end of a choice or a hole where jumping pays, and otherwise onward."""
        cursor, profile = self.cursor, self.profile
        if all(options):
            allowed = sorted({option[0] for option in options})
            mid_character = any(0x80 <= text[0] < 0xC0 for text in cursor.spellings)
            is_last = cursor.ends_with_choice and len(allowed) == len(options)
            alone = mid_character or is_last or self.sampling.scored
            # Going on would waste a token on the way out, unless the request runs to the end anyway.
            forced = sum(map(len, options)) / len(options) - (not profile.drops)
            if len(allowed) <= MAX_ALLOWED and (alone or self.jump_pays(forced, (self.length + 1) % profile.block)):
                return self._choice(allowed, resumable=False)
        stop: list[int] = []
        if cursor.holes and may_stop and self._worth_stopping():
            opening = {option[0] for option in options if option and self.vocabulary.pieces[option[0]] == b' {"'}
            stop = [*opening, *self._closers(surely=True)][:MAX_STOPS]
        is_open = any(isinstance(part, Hole) for part in cursor.parts())
        return Plan(profile.context - self.length, stop=stop, streamed=is_open)

    def _choice(self, allowed: list[int], resumable: bool) -> Plan:
        return Plan(allowed=allowed, scored=self.sampling.scored and len(allowed) <= MAX_SCORED, resumable=resumable)

    def _closers(self, surely: bool) -> list[int]:
        """The tokens that can end a hole here. There are more than a request can stop at, so the likeliest come first.

        Those have the least text before their quote, and then the lowest id.
        """
        ends = {
            (hole.closer, text[:6]) for hole, texts in self.cursor.holes for text in texts if hole.closer is not None
        }
        tokens = {token for closer, text in ends for token in self.vocabulary.closers(closer, text, surely)}
        return sorted(tokens, key=lambda token: (self.vocabulary.pieces[token].find(b'"'), token))

    def _worth_stopping(self) -> bool:
        cursor = self.cursor
        if cursor.ends_with_hole or (self.sampling.scored and any(map(_has_score, cursor.parts()))):
            return True
        if self.can_resume:  # one more request then jumps all the fixed text that is left, and serves the next step
            left = min(
                sum(len(self.vocabulary.fixed(p)) for p in path if isinstance(p, bytes)) for path in cursor.paths
            )
            return self.sampling.continues or self.jump_pays(left, self.profile.block / 2)
        following = min(len(self.vocabulary.fixed(text)) for _, texts in cursor.holes for text in texts)
        wasted = self.profile.runs_ahead or not self.profile.drops
        return self.jump_pays(following - wasted, self.profile.block / 2)


def _has_score(part: Hole | Choice) -> bool:
    """Whether it is a choice among fixed texts, which only a request of its own can score."""
    return isinstance(part, Choice) and not any(option and isinstance(option[0], Hole) for option in part.options)
