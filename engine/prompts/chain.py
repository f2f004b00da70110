"""What the model sees of a chain: the inputs and the question, which stay cached, and then a bounded state."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

from treadle.engine.core.previews import describe
from treadle.engine.data.passages import Corpus, Passage, as_text, terms
from treadle.engine.llm.decoder import Decoder
from treadle.engine.prompts import wording
from treadle.engine.prompts.room import answer_room, full_context
from treadle.grammars.reasoning import MAX_DOUBTS, State
from treadle.grammars.types import ValueType

_RULED_OUT, _RULED_OUT_CHARS = 3, 200
_STATE_TOKENS = 1200
_EXCERPT_TOKENS = 3000
_WORKING_TOKENS = 1024


def _say(key: str, /, **values: Any) -> str:
    return wording.say(key, "chain", **values)


def note_on(problem: str) -> str:
    return str(wording.load("chain")["notes"][problem])


def _turn(state: State, fields: Mapping[str, ValueType], note: str, returns: str | None) -> str:
    """The user's turn that shows the state. With `returns` it asks for the answer, and shows only the conclusion."""
    conclusion = _say("conclusion", text=state.stable_conclusion) if state.stable_conclusion else ""
    lines = [_say("question", question=state.question)]
    own = [
        _say("field", name=name, type=kind.description, value=describe(getattr(state, name)))
        for name, kind in fields.items()
    ]
    if returns:
        return "".join([*lines, conclusion, *own, _say("note", note=note) * bool(note), _say("answer", type=returns)])
    if (earlier := len(state.ruled_out) - _RULED_OUT) > 0:
        lines.append(_say("earlier", count=earlier))
    lines += [_say("ruled_out", text=text[:_RULED_OUT_CHARS]) for text in state.ruled_out[-_RULED_OUT:]]
    lines += [_say("hypothesis", text=state.hypothesis) * bool(state.hypothesis), conclusion]
    lines += [_say("doubt", number=n, text=text) for n, text in enumerate(state.remaining_doubts[:MAX_DOUBTS], 1)]
    return "".join([*lines, *own, _say("note", note=note) * bool(note), _say("edit")])


@cache
def _examples() -> tuple[tuple[str, str], ...]:
    shown = wording.load("chain")["examples"]
    states = (State(**{key: value for key, value in e.items() if key in State.model_fields}) for e in shown)
    return tuple((_turn(state, {}, "", e.get("returns")), e["edit"]) for state, e in zip(states, shown, strict=True))


class ChainPromptBuilder:
    """Builds the prompt of each round of one chain."""

    def __init__(
        self,
        decoder: Decoder,
        inputs: Mapping[str, Corpus],
        fields: Mapping[str, ValueType],
        thinking: int,
        system: str,
    ) -> None:
        self._decoder, self._fields = decoder, fields
        self._encode = decoder.vocabulary.encode
        context = decoder.profile.context
        self._room = context - answer_room(context) - len(decoder.chat.reply) - thinking
        rules = wording.with_system(_say("rules"), system)
        openings = (decoder.chat.opening(rules, _examples()[start:]) for start in (0, -1))
        self._head = next((head for head in openings if len(head) < self._room // 2), ()) or decoder.chat.opening(
            rules, ()
        )
        self._afresh = decoder.chat.opening(wording.with_system(_say("afresh_rules"), system), ())
        self._corpora = inputs
        self._whole: list[int] = []
        self._long: dict[str, Corpus] = {}
        self.topic: set[str] = set()
        """The terms of the question and of what has been shown of the inputs."""
        self.passages: dict[Passage, None] = {}
        """The passages of the inputs that have been shown."""

    async def prepare(self, question: str) -> None:
        await asyncio.to_thread(self._prepare, question)

    def _prepare(self, question: str) -> None:
        """Shows inputs whole, the shortest first, while they fit. The others are searched in each round."""
        self.topic.update(terms(question))
        room = self._room - len(self._head) - len(self._encode(question)) - min(_STATE_TOKENS, self._room // 4)
        texts = {name: _say("input", name=name, text=as_text(corpus.value)) for name, corpus in self._corpora.items()}
        for left, name in zip(range(len(texts), 0, -1), sorted(texts, key=lambda name: len(texts[name])), strict=True):
            share = room if left == 1 else room // 2
            if (tokens := self._decoder.vocabulary.encode_within(texts[name], share)) is None:
                self._long[name] = self._corpora[name]
            else:
                self._whole += tokens
                room -= len(tokens)
                self.topic.update(terms(texts[name]))
                self.passages |= dict.fromkeys(self._corpora[name].passages)

    async def turn(self, state: State, note: str = "", returns: ValueType | None = None) -> list[int]:
        """The prompt up to the end of the user's turn."""
        text = _turn(state, self._fields, note, returns.description if returns else None)
        return await self._with_inputs(self._head, state, text)

    async def afresh(self, question: str, notes: Sequence[str]) -> tuple[list[int], int]:
        """The turn of an attempt, which shows nothing of the state, and the tokens that its working may take."""
        text = _say("afresh", question=question, notes="".join(_say("afresh_note", note=note) for note in notes))
        turn = await self._with_inputs(self._afresh, State(question=question), text)
        spare = self._room - len(turn) + answer_room(self._decoder.profile.context) // 2
        return turn, min(spare, _WORKING_TOKENS)

    def closing(self, returns: ValueType) -> list[int]:
        """What leads from an attempt's working to its answer."""
        return self._encode(_say("closing", type=returns.description))

    async def _with_inputs(self, head: Sequence[int], state: State, text: str) -> list[int]:
        ending = self._encode(text)
        if (spare := self._room - len(head) - len(self._whole) - len(ending)) < 0:
            context = self._decoder.profile.context
            raise full_context("the question and its state", context - spare, context)
        excerpts = await asyncio.to_thread(self._excerpts, state, min(spare, _EXCERPT_TOKENS)) if self._long else []
        return [*head, *self._whole, *excerpts, *ending]

    def _excerpts(self, state: State, room: int) -> list[int]:
        """The passages of the long inputs to show in this round.

        The question, each doubt and the hypothesis take turns to pick their best passages.
        """
        tokens: list[int] = []
        for name, corpus in self._long.items():
            queries = filter(None, (state.question, *state.remaining_doubts, state.hypothesis))
            ranks = zip_longest(*(corpus.search(query, 8) for query in queries))
            found = [passage for rank in ranks for passage in rank if passage] or corpus.passages[:8]
            share, texts = room // len(self._long) - len(self._encode(_say("excerpts", name=name, text=""))), []
            for passage in dict.fromkeys(found):
                text = f"[{passage.place}]\n{passage.text.strip()}"
                if (share := share - len(self._encode(text)) - 2) < 0:
                    break
                texts.append(text)
                self.passages[passage] = None
                self.topic.update(terms(text))
            if not texts:
                context = self._decoder.profile.context
                raise full_context(f"the state and one passage of {name}", context - share, context)
            tokens += self._encode(_say("excerpts", name=name, text="\n\n".join(texts)))
        return tokens
