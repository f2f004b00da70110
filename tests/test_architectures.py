"""The transformers back end on tiny models with random weights. It needs no download, and uses any GPU."""

import pytest
import torch
import transformers
from helpers import leaf, loop, was_cut

from treadle import Runtime
from treadle.engine.core.settings import Settings
from treadle.engine.llm.backends.protocol import Request
from treadle.engine.llm.backends.start import start_backend
from treadle.testing import ScriptedEngine

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SHAPE = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


@pytest.fixture(scope="module", params=[("qwen3", {}), ("mistral", {"sliding_window": 64})], ids=lambda p: p[0])
def model(request, tmp_path_factory):
    folder, (kind, options) = tmp_path_factory.mktemp("model"), request.param
    words = ScriptedEngine().chat.vocabulary._trusted
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<|im_end|>", chat_template=TEMPLATE
    )
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(tokenizer) + 30, "num_key_value_heads": 2, "max_position_embeddings": 8192}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHAPE, **sizes, **options, initializer_range=0.2)
    dtype = torch.bfloat16 if kind == "qwen3" else torch.float32
    transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    return folder


async def test_a_cached_prefix_gives_the_scores_of_a_cold_one(model):
    backend = await start_backend(Settings(model=str(model), engine="transformers"))
    assert backend._model.device.type == ("cuda" if torch.cuda.is_available() else "cpu")
    shared = list(range(1000, 1400))

    async def scores(ending):
        request = Request([*shared, *ending], 1, allowed=list(range(300, 320)), scored=True)
        [chunk] = [chunk async for chunk in backend.generate(request)]
        return chunk.cached, list(chunk.logprobs.values())

    (_, cold), (_, other), (cached, warm) = [await scores(ending) for ending in ([5, 6, 7], [8, 9], [5, 6, 7])]
    await backend.close()
    assert cached == len(shared) and warm == pytest.approx(cold, abs=0.15) and other != pytest.approx(cold, abs=0.15)


def test_outputs_obey_their_grammars(model):
    code = {"type": "string", "pattern": "^[A-C]{2}-[0-9]{3}$"}
    program = [
        loop("xs", leaf("Which?", returns=["猫", "狗", "label_1", "label_10"]), "kinds"),
        leaf("Code?", returns=code),
    ]
    with Runtime(model, engine="transformers") as runtime:
        result = runtime.run(program=program, inputs={"xs": ["a", "b", "c"]}, id="job")
        assert (result.status, len(result.answer), sum(result.loops[0].counts.values())) == ("done", 6, 3)
        assert all(0 < probability <= 1 for probability in result.loops[0].probabilities)
        assert runtime.replay("job").same
        seen = []
        runtime.run("Go", inputs={"n": 1}, limits={"instructions": 2, "retries": 2}, on_event=seen.append)
    outputs = [event.output for event in seen if hasattr(event, "output")]
    assert outputs and all(not output.problem or was_cut(output) for output in outputs)
