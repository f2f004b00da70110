"""Resumable requests, on an engine that counts what it computes and holds."""

import asyncio
import json
from dataclasses import replace

import pytest
from helpers import call, leaf, loop, ret, write

from treadle import tool
from treadle.engine.llm import jumps, sessions
from treadle.engine.llm.backends.protocol import Capacity, Chunk
from treadle.engine.llm.decoder import Decoder, Sampling
from treadle.grammars.steps import answer_template
from treadle.grammars.types import ValueType
from treadle.testing import ScriptedEngine

ANYTHING = "start: /(.|\\n)*/"
TEXT = {"type": "string"}
FIELDS = {"name": TEXT, "age": {"type": "integer"}, "pet": {"enum": ["cat", "dog"]}, "note": TEXT}
RECORD = answer_template(ValueType.of({"type": "object", "properties": FIELDS, "required": list(FIELDS)}), False)


class Keeping(ScriptedEngine):
    """Left free, it writes a raw line break wherever the output so far ends in `slip`."""

    def __init__(self, *script, capacity=None, slip=None, **options):
        super().__init__(*script, **options)
        self.capacity, self.slip = capacity or Capacity(8, 1000, 512), slip
        self.profile = replace(self.profile, block=self.capacity.block)
        self.open, self.opened, self.ordinary, self.computed = set(), 0, [], 0

    def generate(self, request):
        self.ordinary.append(request)
        return super().generate(request if request.allowed or request.grammar else replace(request, grammar=ANYTHING))

    def session(self):
        self.open.add(session := Session(self))
        self.opened += 1
        assert len(self.open) <= self.capacity.requests
        return session


class Session:
    def __init__(self, engine):
        self.engine, self.tokens = engine, []

    def takes(self, request):
        return True

    async def generate(self, request, kept):
        engine, vocabulary = self.engine, self.engine.chat.vocabulary
        assert not request.grammar and self in engine.open and request.prompt[:kept] == self.tokens[:-1]
        assert len(request.prompt) > kept
        self.tokens, engine.computed = list(request.prompt), engine.computed + len(request.prompt) - kept
        async for chunk in ScriptedEngine.generate(
            engine, request if request.allowed else replace(request, grammar=ANYTHING)
        ):
            if engine.slip and not request.allowed and vocabulary.decode(self.tokens[-20:]).endswith(engine.slip):
                chunk = Chunk(vocabulary.encode("\n"), kept, False)
            self.tokens += chunk.tokens
            engine.computed += not chunk.last
            yield replace(chunk, cached=kept)

    def close(self):
        self.engine.open.remove(self)


@tool(repeatable=True)
def stock(product: str, shelf: int) -> int:
    return len(product) + shelf


def test_no_token_of_a_frame_is_computed_twice(scripted, real_chat):
    steps, seen = [call("stock", product="oak desk", shelf=12), write("stock * n"), ret("value + 1")], []
    engine = Keeping(steps, chat=real_chat)
    assert scripted(engine=engine, tools=[stock]).run("Go", inputs={"n": 2}, on_event=seen.append).answer == 41
    last = [event for event in seen if getattr(event, "template", None)][-1]
    assert engine.opened == 1 and not any(request.grammar for request in engine.ordinary)
    assert len(last.prompt) < engine.computed < len(last.prompt) + len(last.output.tokens)


def test_an_expression_cannot_start_wrong(scripted, real_chat):
    engine = Keeping([write("sum(xs)"), ret("value")], chat=real_chat, slip='"write", "expr": "')
    assert scripted(engine=engine).run("Go", inputs={"xs": [1, 2]}).answer == 3 and not engine.ordinary


def test_a_frame_is_kept_where_more_tokens_can_end_a_text_than_the_engine_stops_at(scripted, real_chat, monkeypatch):
    monkeypatch.setattr(jumps, "MAX_STOPS", 8)
    engine = Keeping([call("count", word="Fjord"), call("count", word="Elm"), ret("count")], chat=real_chat)

    @tool(repeatable=True)
    def count(word: str) -> int:
        return len(word)

    assert scripted(engine=engine, tools=[count]).run("Go").answer == 5 and engine.opened == 1


@pytest.mark.parametrize("slip", [None, '"name":', "Ada", '"age": 3', "said", "\\u0001", "🧵"])
@pytest.mark.parametrize("note", ['He said "no", then "yes"}', "\x01 🧵 \x01 ends in \\", ""])
async def test_the_tokens_are_those_that_the_grammar_gives(real_chat, note, slip):
    answer = {"name": "Ada L.", "age": 36, "pet": "dog", "note": note}
    engine = Keeping((), lambda _: answer, chat=real_chat, slip=slip)
    plain = ScriptedEngine((), lambda _: answer, chat=real_chat)
    kept, masked = [await Decoder(one, 4).decode([100], RECORD, Sampling(scored=True)) for one in (engine, plain)]
    assert json.loads(kept.text) == {"answer": answer} and (kept.tokens, kept.scores) == (masked.tokens, masked.scores)
    assert not engine.open and bool(engine.ordinary) == bool(slip and slip in kept.text)


async def test_a_number_cannot_start_wrong_and_a_slip_costs_only_its_own_hole(real_chat):
    answer = {"name": "Ada L.", "age": 36, "pet": "dog", "note": "Fine"}
    engines = [Keeping((), [answer], chat=real_chat, slip=slip) for slip in (None, '"age":', "Ada")]
    clean, typed, slipped = [await Decoder(engine, 4).decode([100], RECORD, Sampling()) for engine in engines]
    assert typed.cost == clean.cost and not engines[1].ordinary
    assert slipped.cost.decoded_tokens == clean.cost.decoded_tokens + 1 and engines[2].opened == 2


async def test_a_long_text_goes_on_from_an_illegal_token(real_chat):
    answer = {"name": "".join(f"word{n} " for n in range(50)) + "slip end", "age": 1, "pet": "cat", "note": ""}
    output = await Decoder(Keeping((), [answer], chat=real_chat, slip="slip"), 4).decode([100], RECORD, Sampling())
    assert json.loads(output.text) == {"answer": answer} and output.cost.decoded_tokens < len(output.tokens)


def test_a_parked_frame_gives_way_to_its_children(scripted):
    answers, steps = (lambda _: "fine"), [loop("texts", leaf("How is it?")), ret("len(results)")]
    engine = Keeping(steps, answers, capacity=Capacity(1, 1000, 512))
    result = scripted(engine=engine).run("Go", inputs={"texts": ["a", "b", "c"]})
    assert result.answer == 3 and engine.opened == 2


@pytest.mark.parametrize(("shares", "parked"), [(True, 8), (False, 2)])
async def test_parked_requests_never_hold_more_cache_than_there_is(real_chat, shares, parked):
    answer = {"name": "A", "age": 1, "pet": "cat", "note": ""}
    engine = Keeping((), lambda _: answer, chat=real_chat, capacity=Capacity(8, 100, 32, shares=shares))
    decoder = Decoder(engine, 64)
    for rank in range(12):
        await decoder.decode([100] * 1030, RECORD, Sampling(rank=rank, continues=True))
    assert len(engine.open) == parked
    assert not (await decoder.decode([101] * 4000, RECORD, Sampling(continues=True))).problem and not engine.open


async def test_a_parked_request_is_not_shared_between_salts_and_expires(real_chat, monkeypatch):
    monkeypatch.setattr(sessions, "PARKED_SECONDS", 0.05)
    engine = Keeping((), lambda _: {"name": "A", "age": 1, "pet": "cat", "note": ""}, chat=real_chat)
    decoder = Decoder(engine, 4)
    first = await decoder.decode([100], RECORD, Sampling(continues=True, salt="a"))
    await decoder.decode([100, *first.tokens], RECORD, Sampling(continues=True, salt="b"))
    assert engine.opened == 2
    await asyncio.sleep(0.1)
    assert not engine.open


async def test_a_cancelled_output_frees_its_request(real_chat):
    engine = Keeping((), lambda _: {"name": "A", "age": 1, "pet": "cat", "note": ""}, chat=real_chat)
    work = asyncio.create_task(Decoder(engine, 4).decode([100], RECORD, Sampling(continues=True)))
    for _ in range(3):
        await asyncio.sleep(0)
    assert engine.open
    work.cancel()
    await asyncio.gather(work, return_exceptions=True)
    assert not engine.open
