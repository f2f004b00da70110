import asyncio
import json
from dataclasses import replace

import pytest
from helpers import call, write

from treadle.engine.llm.admission import Admission
from treadle.engine.llm.backends.protocol import CPU_COSTS, GPU_COSTS, Profile
from treadle.engine.llm.decoder import Decoder, Sampling
from treadle.engine.llm.prose import Prose
from treadle.engine.tools.functions import from_function
from treadle.grammars.cursor import Cursor
from treadle.grammars.steps import Scope, answer_template, step_template
from treadle.grammars.types import ValueType
from treadle.serving.step_bench import Metered
from treadle.testing import ScriptedEngine


def send(text: str, copies: int): ...


TEMPLATE = step_template(Scope({"price": 2}, ValueType.of(None), [from_function(send).signature]))


def decoder_for(chat, step=None, answer=None, **profile):
    engine = ScriptedEngine(lambda prompt: step, lambda prompt: answer, chat=chat)
    engine.profile = replace(engine.profile, block=32, pass_cost=18, **profile)
    return Decoder(engine, 64)


async def test_only_real_choices_are_decoded(real_chat):
    output = await decoder_for(real_chat, write("price * 3")).decode([100] * 40, TEMPLATE, Sampling())
    assert output.text == '{"op": "write", "expr": " price * 3"}\n'
    assert output.tokens == real_chat.vocabulary.encode(output.text)
    assert output.cost.decoded_tokens == len(real_chat.vocabulary.encode("write")) + len(
        real_chat.vocabulary.encode(' price * 3"}')
    )
    assert output.cost.decoded_tokens + output.cost.forced_tokens == len(output.tokens)


async def test_a_label_costs_one_token(real_chat):
    template = answer_template(ValueType.of(["positive", "negative"]), nullable=False)
    output = await decoder_for(real_chat, answer="negative").decode([100], template, Sampling(scored=True))
    assert (output.cost.decoded_tokens, output.cost.model_requests, output.probability) == (1, 1, 1.0)


async def test_under_load_requests_merge_and_the_output_stays_the_same(real_chat):
    decoder = decoder_for(real_chat, call("send", text="hello", copies=2))
    alone = await decoder.decode([100] * 40, TEMPLATE, Sampling())
    together = await asyncio.gather(*(decoder.decode([100] * 40, TEMPLATE, Sampling()) for _ in range(32)))
    assert {output.text for output in together} == {alone.text}
    assert together[0].cost.model_requests < alone.cost.model_requests


@pytest.mark.parametrize("costs", [CPU_COSTS, GPU_COSTS])
@pytest.mark.parametrize("block", [16, 128, 528])
@pytest.mark.parametrize("load", [1, 8, 64])
async def test_a_server_is_given_no_more_work_than_by_a_stock_request(real_chat, costs, block, load):
    engine = ScriptedEngine(lambda _: call("send", text="hello there", copies=2), chat=real_chat)
    engine.profile = Profile(4096, block, *costs, drops=False)
    decoder, ours, stock = Metered(engine, 64), 0, 0
    decoder.admission.load, decoded = load - 1, 1.5 + costs[0] / load
    for rank, extra in enumerate(range(0, block, block // 4)):
        output = await decoder.decode([100] * (block + extra), TEMPLATE, Sampling(rank=rank))
        stock += costs[1] + extra + decoded * len(output.tokens)
        ours += decoded * output.cost.decoded_tokens
        cached = block
        for request, chunks in decoder.sent[rank]:
            ours += costs[1] * bool(request.grammar) + len(request.prompt) - cached
            cached = (len(request.prompt) + sum(len(chunk.tokens) for chunk in chunks) - 1) // block * block
    assert ours <= stock


@pytest.mark.parametrize("drops", [True, False])
@pytest.mark.parametrize("text", ['say "a", then "b"}', "ends in \\", '\\", "copies": 9}', "猫\n🧵", ""])
async def test_text_that_looks_like_the_end_of_its_hole(real_chat, text, drops):
    decoder = decoder_for(real_chat, call("send", text=text, copies=-10), drops=drops)
    output = await decoder.decode([100], TEMPLATE, Sampling())
    assert json.loads(output.text)["args"] == {"text": text, "copies": -10}


async def test_a_stop_token_inside_a_value_does_not_cut_it(real_chat):
    answer = {"a": {"b": "c"}, "d": ["e", 1]}
    output = await decoder_for(real_chat, answer=answer).decode(
        [100], answer_template(ValueType.of(None), False), Sampling()
    )
    assert json.loads(output.text) == {"answer": answer}


async def test_an_output_that_meets_the_end_of_the_context_is_reported(real_chat):
    decoder = decoder_for(real_chat, call("send", text="word " * 100, copies=1), context=100)
    assert (await decoder.decode([100] * 50, TEMPLATE, Sampling())).problem == "the output did not fit the context"


async def test_earlier_runs_are_admitted_first_and_a_cancelled_wait_frees_nothing():
    admission, order = Admission(1), []

    async def work(rank):
        async with admission.slot(rank):
            order.append(rank)
            await asyncio.sleep(0)

    tasks = [asyncio.create_task(work(rank)) for rank in (9, 5, 1, 3)]
    await asyncio.sleep(0)
    tasks[3].cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert (order, admission.load) == ([9, 1, 5], 0)


def test_a_choice_is_spelled_with_all_the_punctuation_that_follows_it():
    def look(city: str, unit: str = ""): ...

    template = step_template(
        Scope({"a": "x", "b": "y"}, ValueType.of(None), [from_function(look).signature], calls_at_once=3)
    )
    cursor = Cursor.start(template).after(b'{"op": "call", "name": "look", "args": {"city": {"var": "a')
    assert b'"}}}\n' in cursor.spellings and not {b'"}', b'"}}', b'"}}}'} & set(cursor.spellings)


@pytest.mark.parametrize(
    ("prose", "expected"),
    [
        ({}, "猫 and 🧵, then END of it\n"),
        ({"stop": ("of", "n EN")}, "猫 and 🧵, the"),
        ({"stop": ("END!", "it\n\n")}, "猫 and 🧵, then END of it\n"),
    ],
)
async def test_plain_text_is_heard_in_pieces_and_never_past_a_stop(real_chat, prose, expected):
    decoder, pieces = decoder_for(real_chat, answer="猫 and 🧵, then END of it\n"), []
    output = await decoder.prose([100], Sampling(), Prose(**prose, listener=pieces.append))
    assert output.text == "".join(pieces) == expected and len(pieces) > 3 and not output.capped


async def test_plain_text_is_cut_at_its_most_tokens(real_chat):
    output = await decoder_for(real_chat, answer="one two three").prose([100], Sampling(), Prose(max_tokens=2))
    assert (output.text, output.capped, output.problem) == ("one two", True, None)
