"""Chat templates and tokenizers of every kind that users bring."""

import copy

import pytest
from helpers import SMALL_MODEL, leaf, value
from tokenizers import Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE

from treadle.engine.llm.backends import models, tokenizer_cache
from treadle.engine.llm.backends.protocol import Chunk
from treadle.engine.llm.chat import Chat
from treadle.engine.llm.vocabulary import Vocabulary
from treadle.testing import ScriptedEngine

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
ASK = "{% if add_generation_prompt %}<|im_start|>assistant\n"
STRICT = """{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}
{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}"""
THINKING = TURNS + ASK + "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
TEMPLATES = {
    "no system role, strict order": (STRICT + TURNS + ASK + "{% endif %}", "assistant\n"),
    "drops the system turn": (
        TURNS.replace("in messages", "in messages if m.role != 'system'") + ASK + "{% endif %}",
        "assistant\n",
    ),
    "thinking": (THINKING, "assistant\n<think>\n\n</think>\n\n"),
    "always thinks": (TURNS + ASK + "<think>\n{% endif %}", "assistant\n"),
    "answers on a channel": (
        TURNS.replace("\n{{ m.content", "\n{{ 'final:' if m.role == 'assistant' }}{{ m.content") + ASK + "{% endif %}",
        "assistant\nfinal:",
    ),
}


@pytest.fixture(scope="module")
def chat_with():
    original = models.load_tokenizer(models.locate(SMALL_MODEL, weights=False))
    original.add_tokens(["<think>", "</think>", "<tool_call>"])

    def make(template):
        tokenizer = copy.copy(original)
        tokenizer.chat_template = template
        return models.make_chat(tokenizer)

    return make


@pytest.mark.parametrize(("template", "ending"), TEMPLATES.values(), ids=TEMPLATES)
def test_templates(scripted, chat_with, template, ending):
    runtime = scripted([value("ok")], chat=chat_with(template))
    assert runtime.run("Say ok").answer == "ok"
    [prompt] = runtime.engine.prompts
    assert prompt.count("You solve a task in steps") == 1
    assert prompt.endswith(f"Task: Say ok<|im_end|>\n<|im_start|>{ending}")


def test_thinking_can_be_turned_on(scripted, chat_with):
    class Thinker(ScriptedEngine):
        async def generate(self, request):
            if request.grammar or request.allowed:
                async for chunk in super().generate(request):
                    yield chunk
            else:
                yield Chunk(self.chat.vocabulary.encode("one two three four")[: request.max_tokens], 0, True)

    runtime = scripted(engine=Thinker(answers=["yes"], chat=chat_with(THINKING)), thinking=3)
    assert runtime.run(program=[leaf("Well?")]).answer == "yes"
    assert runtime.engine.prompts[0].endswith("assistant\n<think>\none two three</think>\n\n")


def test_added_tokens_that_are_not_special_stay_text_too(chat_with):
    vocabulary = chat_with(THINKING).vocabulary
    assert len(vocabulary.encode_template("<tool_call>")) == 1 < len(vocabulary.encode("<tool_call>"))


def test_a_tokenizer_that_adds_spaces_and_normalises_spells_fixed_text_exactly(scripted):
    words = ["<unk>", *(f"<0x{n:02X}>" for n in range(256)), "▁", *map(chr, range(33, 127)), '▁"', '",', '"}']
    tokenizer = Tokenizer(
        BPE({word: n for n, word in enumerate(words)}, [("▁", '"'), ('"', ","), ('"', "}")], byte_fallback=True)
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFC(), pre_tokenizers.Metaspace(split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["</s>"])
    vocabulary = Vocabulary(tokenizer.to_str(), tokenizer.token_to_id("</s>"))
    chat = Chat(vocabulary, lambda messages, *_: "".join(f"{message['content']}</s>" for message in messages))
    labels = ["cafe\u0301 猫", "cafe\u0301 狗"]
    assert scripted(answers=labels[1:], chat=chat).run(program=[leaf("Which?", returns=labels)]).answer == labels[1]


@pytest.mark.parametrize(
    "text", ["A sentence here. " * 30_000, "没有空格的文字" * 5000, "x" * 20_000, "🧵" * 3000, ""], ids=len
)
def test_splitting_loses_nothing_and_fits(real_chat, text):
    pieces = [text[start:end] for start, end in real_chat.vocabulary.split(text, 200)]
    assert "".join(pieces) == text
    assert all(len(real_chat.vocabulary.encode(piece)) <= 204 for piece in pieces)


def test_a_cached_tokenizer_gives_the_same_prompts_until_its_files_change(tmp_path, monkeypatch, real_chat):
    monkeypatch.setattr(tokenizer_cache, "user_cache_path", lambda _: tmp_path / "cache")
    tokenizer, folder = models.load_tokenizer(models.locate(SMALL_MODEL, weights=False)), tmp_path / "model"
    tokenizer.save_pretrained(folder)
    tokenizer_cache.CachedTokenizer(folder).chat()
    with monkeypatch.context() as patch:
        patch.delattr(models, "load_tokenizer")
        chat, shots = tokenizer_cache.CachedTokenizer(folder).chat(), (("Hi", "Ho"),) * 9
        assert (chat.reply, chat.opening("Rules", shots)) == (real_chat.reply, real_chat.opening("Rules", shots))
    tokenizer.chat_template += "Well:"
    tokenizer.save_pretrained(folder)
    assert chat.vocabulary.decode(tokenizer_cache.CachedTokenizer(folder).chat().reply).endswith("Well:")
