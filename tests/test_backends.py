"""One contract for every back end, run on the real engines with a small model."""

import asyncio
import json
import math
from contextlib import aclosing, suppress

import pytest
from helpers import SMALL_MODEL, call, leaf, loop, was_cut
from lib.shared.random_engine import RandomEngine
from lib.shared.vllm_server import free_port, vllm_server

from treadle import Runtime, UsageError
from treadle.engine.core.settings import Settings
from treadle.engine.llm.backends import models
from treadle.engine.llm.backends.protocol import Request
from treadle.engine.llm.backends.start import start_backend
from treadle.engine.llm.decoder import Decoder, Sampling
from treadle.engine.llm.prose import Prose
from treadle.engine.llm.sessions import PARKED_SECONDS
from treadle.grammars.errors import BackendError
from treadle.grammars.shorthand import Setting, parse_step
from treadle.grammars.steps import Scope, answer_template, step_template
from treadle.grammars.types import ValueType
from treadle.testing import ScriptedEngine

KEY = "test-key"
PASS = 256
"""The most tokens that an engine computes in one pass."""


@pytest.fixture(scope="module")
def model(tmp_path_factory, real_chat):
    """The small model, with two ordinary tokens as further end tokens."""
    folder = tmp_path_factory.mktemp("model")
    for file in models.locate(SMALL_MODEL).iterdir():
        if file.name != "generation_config.json":
            (folder / file.name).symlink_to(file)
    ends = [real_chat.vocabulary.guidance.eos_token, *real_chat.vocabulary.encode(" banana~")]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    return str(folder)


@pytest.fixture(scope="module")
def server(has_vllm, model):
    with vllm_server(model, "--api-key", KEY, "--max-model-len", "4096", "--max-num-batched-tokens", str(PASS)) as url:
        yield url


@pytest.fixture(scope="module", params=["scripted", "transformers", "vllm", "remote"])
def settings(request, model):
    if request.param == "vllm":
        request.getfixturevalue("has_vllm")
        arguments = {"max_model_len": 4096, "max_num_seqs": 8, "max_num_batched_tokens": PASS}
        return Settings(model=model, engine="vllm", engine_args=arguments)
    if request.param == "remote":
        return Settings(engine=f"{request.getfixturevalue('server')}/v1", engine_key=KEY)
    return Settings(model=model, engine="transformers", context=4096) if request.param != "scripted" else None


@pytest.fixture(scope="module")
async def backend(settings, real_chat):
    started = await start_backend(settings) if settings else RandomEngine(0, 0.7, chat=real_chat, context=4096)
    yield started
    await started.close()


def asking(backend, text):
    chat = backend.chat
    return [*chat.opening("Be brief.", ()), *chat.vocabulary.encode(text), *chat.reply]


async def collect(backend, request):
    chunks = [chunk async for chunk in backend.generate(request)]
    assert [chunk.last for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    return [token for chunk in chunks for token in chunk.tokens], chunks[-1]


def test_the_context_is_the_one_that_was_set(backend):
    assert backend.profile.context == 4096


async def test_a_grammar_and_a_token_limit_hold(backend):
    tokens, _ = await collect(
        backend, Request(asking(backend, "Say hello"), 5, grammar="%llguidance {}\nstart: /[0-9]{50}/")
    )
    assert len(tokens) == 5 and backend.chat.vocabulary.decode(tokens).isdigit()


async def test_a_stop_token_ends_the_request_and_is_returned(backend):
    seven = backend.chat.vocabulary.encode("7")
    request = Request(asking(backend, "Count"), 20, grammar='%llguidance {}\nstart: "123789"', stop=seven)
    assert backend.chat.vocabulary.decode((await collect(backend, request))[0]) == "1237"


async def test_allowed_tokens_hold_and_are_scored(backend):
    allowed = [2000 + 7 * n for n in range(30)]
    [token], chunk = await collect(backend, Request(asking(backend, "Pick"), 1, allowed=allowed, scored=True))
    assert token in allowed and all(math.isfinite(chunk.logprobs[other]) for other in allowed)
    assert chunk.logprobs[token] == max(chunk.logprobs[other] for other in allowed)


async def test_a_prefix_is_cached_up_to_its_last_block_even_after_other_work(backend):
    prompt = asking(backend, "one two three four " * 100)
    await collect(backend, Request(prompt, 1, allowed=[100, 200]))
    await collect(backend, Request(asking(backend, "something else"), 1, allowed=[100, 200]))
    _, chunk = await collect(backend, Request([*prompt, 300], 1, allowed=[100, 200]))
    assert len(prompt) - 32 < chunk.cached <= len(prompt)


async def test_salts_share_no_cache_and_the_engine_reports_itself_well(backend):
    prompt = asking(backend, "seven eight " * 100)
    cached = [(await collect(backend, Request(prompt, 1, allowed=[100], salt=salt)))[1].cached for salt in "aba"]
    assert cached[:2] == [0, 0] and cached[2] > 150
    await backend.check()


async def test_a_sampled_request_with_a_prompt_of_several_passes(backend):
    request = Request(asking(backend, "five six " * PASS), 1, allowed=[100, 200], temperature=0.7, seed=1)
    assert (await collect(backend, request))[0] in ([100], [200])


async def test_the_engine_goes_on_after_a_request_is_dropped(backend):
    long = Request(asking(backend, "Count"), 40, grammar="%llguidance {}\nstart: /[0-9]{50}/")
    async with aclosing(backend.generate(long)) as chunks:
        await anext(chunks)
    assert (await collect(backend, Request(asking(backend, "Pick"), 1, allowed=[100])))[0] == [100]


async def test_steps_are_valid_alone_and_under_load(backend):
    decoder = Decoder(backend, 64)
    template = step_template(
        Scope({"数": 3, "rows": [{"a": 1}]}, ValueType.of(int), without={"leaf", "read", "assert", "reply"})
    )

    def decode(seed):
        prompt = asking(backend, 'Write one like {"op": "write", "expr": " len(rows)"}')
        return decoder.decode(prompt, template, Sampling(0.7, seed))

    outputs = [await decode(0), *await asyncio.gather(*map(decode, range(1, 13)))]
    whole = [output for output in outputs if not was_cut(output)]
    assert len(whole) >= 10 and {parse_step(output.text, Setting()).instructions[0].op for output in whole} <= {
        "write",
        "return",
    }


@pytest.mark.parametrize("labels", [["猫", "狗", "鱼 🐟"], ["label_1", "label_10"], ["<|im_end|>", "<|im_start|>"]])
async def test_a_choice_comes_back_whole_with_its_probability(backend, labels):
    template = answer_template(ValueType.of(labels), nullable=False)
    output = await Decoder(backend, 4).decode(asking(backend, "Pick one"), template, Sampling(scored=True))
    assert json.loads(output.text)["answer"] in labels
    assert 0.2 < output.probability <= 1 and output.cost.decoded_tokens <= 3


async def test_a_further_end_token_does_not_cut_a_string(backend):
    template = answer_template(ValueType.of({"type": "string", "pattern": "^a banana~ [ab] banana~ z$"}), False)
    output = await Decoder(backend, 4).decode(asking(backend, "Say it"), template, Sampling())
    assert output.problem is None and json.loads(output.text)["answer"].endswith(" banana~ z")


async def test_plain_text_streams_and_ends_at_a_stop_string(backend):
    decoder, prompt, pieces = Decoder(backend, 4), asking(backend, "Name some colours"), []
    if isinstance(backend, RandomEngine):
        decoder = Decoder(ScriptedEngine(answers=lambda _: "Red, green and blue.", chat=backend.chat), 4)
    whole = await decoder.prose(prompt, Sampling(), Prose(max_tokens=12))
    stop = whole.text[len(whole.text) // 2 :][:5]
    output = await decoder.prose(prompt, Sampling(1.0, top_p=1e-6), Prose((stop,), 12, pieces.append))
    assert "".join(pieces) == output.text == whole.text.partition(stop)[0] and len(pieces) > 1


async def test_a_resumed_request_writes_the_same_and_computes_less(backend):
    person = {"name": {"type": "string", "maxLength": 20}, "age": {"type": "integer"}, "pet": {"enum": ["cat", "dog"]}}
    template = answer_template(ValueType.of({"type": "object", "properties": person, "required": list(person)}), False)
    prompt = asking(backend, 'Bo, 7, has a dog: {"answer": {"name": "Bo", "age": 7, "pet": "dog"}}. Al, 9, has a cat:')
    resuming, ordinary = Decoder(backend, 4), Decoder(backend, 4)
    ordinary.sessions = []
    assert bool(resuming.sessions) == (type(backend).__name__ == "VllmBackend")
    if not resuming.sessions:
        return
    kept, fresh = [
        await one.decode(prompt, template, Sampling(scored=True, salt=str(id(one)))) for one in (resuming, ordinary)
    ]
    assert kept.tokens == fresh.tokens and kept.scores[-1][2] == pytest.approx(fresh.scores[-1][2], abs=0.05)
    computed = [output.cost.prompt_tokens - output.cost.cached_tokens for output in (kept, fresh)]
    assert computed[0] < computed[1] and computed[0] < len(prompt) + len(kept.tokens)


async def test_more_frames_than_the_engine_has_slots_starve_nobody(backend):
    decoder, template = Decoder(backend, 64), answer_template(ValueType.of(int), False)
    if not decoder.sessions:
        return
    prompts = [backend.chat.vocabulary.encode(f'{{"answer": {n}}}\n' * 4) for n in range(10)]
    frames = (decoder.decode(prompt, template, Sampling(rank=n, continues=True)) for n, prompt in enumerate(prompts))
    kept = [output.tokens for output in await asyncio.gather(*frames)]
    async with asyncio.timeout(PARKED_SECONDS):
        await asyncio.gather(*(decoder.odds(prompt, True, Sampling()) for prompt in prompts))
    thought = await decoder.prose(prompts[0], Sampling(continues=True), Prose(max_tokens=2))
    await decoder.decode([*prompts[0], *thought.tokens], template, Sampling(0.7))
    await asyncio.sleep(0.5)
    assert not backend.engine.output_processor.has_unfinished_requests()
    decoder.sessions = []
    fresh = await asyncio.gather(*(decoder.decode(prompt, template, Sampling()) for prompt in prompts))
    assert kept == [output.tokens for output in fresh]


async def test_a_server_tells_its_block_size(server):
    backend = await start_backend(Settings(engine=server, engine_key=KEY))
    await backend.close()
    assert (backend.profile.block, backend.profile.pass_cost) == (32, 18)


class Link:
    """A connection to the test's own server, which can be cut and restored."""

    def __init__(self, server):
        self.target, self.port, self.writers = int(server.rpartition(":")[2]), free_port(), []

    async def restore(self):
        self.listener = await asyncio.start_server(self.join, "127.0.0.1", self.port)

    def cut(self):
        self.listener.close()
        for writer in self.writers:
            writer.transport.abort()

    async def join(self, reader, writer):
        async def carry(source, sink):
            self.writers.append(sink)
            with suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)
            sink.close()

        theirs, ours = await asyncio.open_connection("127.0.0.1", self.target)
        await asyncio.gather(carry(reader, ours), carry(theirs, writer))


async def test_a_short_cut_is_ridden_out_and_after_a_long_one_the_run_resumes(server, monkeypatch):
    link, loop_, cuts = Link(server), asyncio.get_running_loop(), []

    async def cut(seconds: float) -> float:
        link.cut()
        cuts.append(loop_.call_later(seconds, lambda: loop_.create_task(link.restore())))
        return seconds

    def program(seconds):
        return [leaf("Is fire hot?", returns="boolean"), call("cut", seconds=seconds), leaf("Ice?", returns="boolean")]

    await link.restore()
    async with Runtime(engine=f"http://me:secret@127.0.0.1:{link.port}", tools=[cut]) as runtime:
        with pytest.raises(UsageError, match="valid key"):
            await runtime.arun(program=program(1), id="refused")
        assert runtime.store.setup("refused").settings["engine"] == f"http://127.0.0.1:{link.port}"
    async with Runtime(engine=f"http://127.0.0.1:{link.port}", engine_key=KEY, tools=[cut]) as runtime:
        assert (await runtime.arun(program=program(0.5))).status == "done"
        monkeypatch.setattr("treadle.engine.llm.backends.remote._PAUSES", (0, 0.01))
        stopped = await runtime.arun(program=program(3600))
        assert stopped.status == "failed" and "no answer from a vLLM server" in stopped.error
        await link.restore()
        assert (await runtime.aresume(stopped.id)).status == "done" and len(cuts) == 2
    cuts[1].cancel()
    link.cut()


def test_a_whole_run_on_a_server(server):
    program = [loop("texts", leaf("Is this about a cat or a car?", returns=["cat", "car"]))]
    with Runtime(engine=server, engine_key=KEY) as runtime:
        result = runtime.run(program=program, inputs={"texts": ["It purrs.", "It has four wheels."]})
    assert result.status == "done" and sum(result.loops[0].counts.values()) == 2


async def test_a_server_needs_its_key(server):
    with pytest.raises(UsageError, match="TREADLE_ENGINE_KEY"):
        await start_backend(Settings(engine=server, engine_key="wrong"))


async def test_a_different_tokenizer_is_refused(server, tmp_path):
    tokenizer = models.load_tokenizer(models.locate(SMALL_MODEL))
    tokenizer.add_tokens(["Treadle"])
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="is not the one that"):
        await start_backend(Settings(engine=server, engine_key=KEY, model=str(tmp_path)))


async def test_a_server_that_ignores_grammars_is_refused(server, monkeypatch):
    from treadle.engine.llm.backends.remote import RemoteBackend

    send = RemoteBackend._send

    def without_grammar(self, route, body=None, **options):
        return send(self, route, body and {key: v for key, v in body.items() if key != "structured_outputs"}, **options)

    monkeypatch.setattr(RemoteBackend, "_send", without_grammar)
    with pytest.raises(BackendError, match="does not enforce grammars"):
        await start_backend(Settings(engine=server, engine_key=KEY))


async def test_a_server_that_is_not_there():
    with pytest.raises(BackendError, match=r"no answer from a vLLM server at http://127\.0\.0\.1"):
        await start_backend(Settings(engine=f"http://user:secret@127.0.0.1:{free_port()}"))
