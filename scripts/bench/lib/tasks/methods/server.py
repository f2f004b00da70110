"""The baselines' model: its own chat template, and a vLLM server's completions."""

from dataclasses import dataclass, field
from typing import Any

import httpx

from lib.tasks.families.workbench import NOW
from treadle.engine.llm.backends import models

Message = dict[str, str]


class Template:
    """A model's chat template, with thinking off.

    It is rendered here and not by the server, whose date would contradict WorkBench's and change the prompts daily.
    """

    def __init__(self, model: str) -> None:
        from transformers import AutoTokenizer

        self._tokenizer: Any = AutoTokenizer.from_pretrained(models.locate(model, False))
        self.added_tokens: dict[str, int] = self._tokenizer.get_added_vocab()

    def render(self, messages: list[Message], tools: list[dict[str, Any]] | None = None) -> str:
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return str(self._tokenizer.apply_chat_template(messages, tools=tools, strftime_now=NOW.strftime, **options))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


class Stopped(Exception):
    """A baseline cannot go on. Its arguments are the status and the reason."""


@dataclass(frozen=True)
class Server:
    client: httpx.AsyncClient
    template: Template
    name: str
    context: int
    salt: str = ""
    """Requests share the prefix cache only with those that have the same salt."""


@dataclass
class Session:
    """One trial's requests, and what they cost."""

    server: Server
    trace: list[str] = field(default_factory=list)
    computed: int = 0
    decoded: int = 0
    outputs: int = 0
    discarded: int = 0

    async def complete(self, prompt: str, most: int, grammar: str = "", **options: Any) -> str:
        """Raises httpx.HTTPError, since a server's failure says nothing about the method."""
        server, tokens = self.server, self.server.template.encode(prompt)
        if (room := min(most, server.context - len(tokens))) < 1:
            raise Stopped("limit", "the context is full")
        body = {"model": server.name, "prompt": tokens, "max_tokens": room, "skip_special_tokens": False}
        # The server would otherwise fill these in from the model's generation config.
        body |= {"temperature": 0, "repetition_penalty": 1.0, "top_p": 1.0, **options}
        body |= {"structured_outputs": {"grammar": grammar}} if grammar else {}
        body |= {"cache_salt": server.salt} if server.salt else {}
        reply = (await server.client.post("/v1/completions", json=body)).raise_for_status().json()
        usage, text = reply["usage"], str(reply["choices"][0]["text"])
        self.computed += usage["prompt_tokens"] - ((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
        self.decoded += usage["completion_tokens"]
        self.outputs += 1
        self.trace.append(text)
        return text
