"""Treadle's prompts against what each chat template itself renders for the same messages."""

import copy
import json
import re
from functools import partial

import pytest
from helpers import ROOT, SMALL_MODEL, leaf, value

from treadle import UsageError
from treadle.engine.llm.backends import models
from treadle.engine.llm.backends.protocol import Chunk
from treadle.engine.llm.chat import Chat
from treadle.testing import ScriptedEngine

TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</>{% endfor %}"
ASK = "{% if add_generation_prompt %}<assistant>THOUGHT{% endif %}"
OWN = {
    "trims": TURNS.replace("m.content", "m.content | trim") + ASK.replace("THOUGHT", ""),
    "moves the system text": """{% for m in messages if m.role != 'system' %}<{{ m.role }}>
{%- if loop.last and messages[0].role == 'system' %}{{ messages[0].content }} {% endif %}{{ m.content }}</>
{%- endfor %}<assistant>""",
    "switch in a message": TURNS.replace("m.content", "m.content.replace('/no_think', '') | trim")
    + ASK.replace("THOUGHT", "<think>{{ '</think>' if '/no_think' in messages[0].content }}"),
    "thinks by default": "{{ 'Think in [THINK][/THINK].' if messages[0].role != 'system' }}" + TURNS + "<assistant>",
}
FAMILIES = [SMALL_MODEL, "HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.3-2b-instruct"]
OUTSIDE = {file.stem: file for file in ROOT.parent.glob("shared/templates/*.jinja")}
CANNOT_THINK = "trims|moves|SmolLM2|Qwen2.5|Coder|gemma-2|granite-4|Llama-3|Mistral-Nemo"
THOUGHT = "Let me see."


class Thinker(ScriptedEngine):
    """Writes one thought, closes it, and would run on."""

    async def generate(self, request):
        chat = self.chat.thinker
        if request.prompt[-len(chat.thinking_reply) :] != chat.thinking_reply:
            async for chunk in super().generate(request):
                yield chunk
        else:
            yield Chunk(chat.vocabulary.encode_template(f"{THOUGHT}{chat.markers.close} More."), 0, True)


def template_of(name):
    if name not in FAMILIES:
        return OWN.get(name) or OUTSIDE[name].read_text()
    folder = models.locate(name, weights=False)
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text()
    return json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]


@pytest.fixture(scope="module")
def renderer():
    original = models.load_tokenizer(models.locate(SMALL_MODEL, weights=False))

    def make(template):
        tokenizer = copy.copy(original)
        tokenizer.chat_template = template
        return partial(models.render, tokenizer)

    return make


def prompts_of(scripted, chat, thinking=0):
    """The prompts of a step, and of a leaf with examples."""
    runtime = scripted(engine=Thinker([value("ok")], ["b"], chat=chat), thinking=thinking)
    assert runtime.run("Say ok \n").answer == "ok"
    question = leaf("Which?", ["text"], examples=[{"input": " one\n", "answer": "a"}])
    assert runtime.run(program=[question], inputs={"text": "two\n\n"}).answer == "b"
    return runtime.engine.prompts


@pytest.mark.parametrize("name", [*OWN, *FAMILIES, *OUTSIDE])
def test_a_prompt_is_the_templates_own_rendering(scripted, real_chat, renderer, name):
    render = renderer(template_of(name))
    chat = Chat(real_chat.vocabulary, render)
    assert chat.can_think != bool(re.search(CANNOT_THINK, name))
    turns = [re.findall(r"<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>", p, re.S) for p in prompts_of(scripted, real_chat)]
    for thinking in {False, chat.can_think}:
        mode, markers = chat.thinker if thinking else chat, chat.markers
        for prompt, pairs in zip(prompts_of(scripted, chat, 50 * thinking), turns, strict=True):
            messages = [{"role": role, "content": content} for role, content in pairs]
            if not mode.has_system:
                messages[:2] = [{"role": "user", "content": f"{pairs[0][1]}\n\n{pairs[1][1]}"}]
            if not thinking and re.search("switch|Nemotron", name):
                messages[0]["content"] += " /no_think"
            expected = render(messages, True, thinking)
            if thinking:
                thought = markers.open * (not markers.is_open(expected)) + THOUGHT
                assert prompt == expected + thought + chat.vocabulary.decode(mode.thought_end)
            elif "R1" in name:  # it always opens a thought, and renders an answer without one
                assert prompt == expected.removesuffix("<think>\n")
            else:
                assert prompt == expected + "<|channel|>final<|message|>" * ("gpt-oss" in name)


def test_thinking_keeps_the_templates_own_request_for_thoughts(scripted, real_chat, renderer):
    prompt = prompts_of(scripted, Chat(real_chat.vocabulary, renderer(template_of(FAMILIES[2]))), 50)[0]
    assert "Write your thoughts between" in prompt and prompt.endswith(f"<think>{THOUGHT}</think><response>")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages[-1].content }}", "drops, repeats or reorders"),
        (TURNS * 2, "drops, repeats or reorders"),
        ("{{ raise_exception('one turn only') }}", "does not render: one turn only"),
    ],
)
def test_a_template_that_cannot_be_served_is_refused_with_the_cause(real_chat, renderer, template, cause):
    with pytest.raises(UsageError, match=cause):
        Chat(real_chat.vocabulary, renderer(template))


def test_a_large_cache_block_adds_no_padding(real_chat):
    assert real_chat.opening("Rules", (), block=528) == real_chat.opening("Rules", ())
