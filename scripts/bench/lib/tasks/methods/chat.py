"""The baselines that use the model as it was trained: one direct call, and its own tool calling under a grammar."""

import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from lib.tasks import answers
from lib.tasks.methods.server import Message, Session, Stopped, Template
from lib.tasks.methods.toolbox import Toolbox, arguments_schema
from lib.tasks.task import MAX_STEPS, Calls, Record, Task, Trial
from treadle import UsageError

PROMPTS = tomllib.loads(Path(__file__).with_name("chat.toml").read_text(encoding="utf-8"))
WORDS, MAX_TOKENS = PROMPTS["words"], PROMPTS["max_tokens"]
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_shown, value))
    return f"{value['title']}: {value['text']}" if isinstance(value, dict) else str(value)


def material(task: Task) -> list[str]:
    """All of it, since every task's fits the context."""
    tables = [f"The table {name}, as CSV:\n{text.strip()}" for name, text in task.tables.items()]
    return [*tables, *(f"The {name}:\n{_shown(value)}" for name, value in task.inputs.items())]


def answer_type(task: Task) -> str:
    if isinstance(task.returns, list):
        return f"one of {', '.join(task.returns)}"
    return str(PROMPTS["types"][task.returns or "any"])


def _messages(task: Task, system: str, advice: str = "") -> list[Message]:
    ending = WORDS["code_ending"] if task.aid == "test_code" else WORDS["ending"].format(type=answer_type(task))
    closing = "" if task.by_calls else " ".join(filter(None, [advice, WORDS["absent"] * task.may_be_absent, ending]))
    turn = {"role": "user", "content": "\n\n".join(filter(None, [*material(task), task.text, closing]))}
    return [{"role": "system", "content": system}, turn] if system else [turn]


async def _with_answer(session: Session, task: Task, prompt: str, reply: str) -> str:
    """A reply that was cut, or did not mark its answer, is continued with "Answer:", so that its form loses nothing."""
    if task.by_calls or task.aid == "test_code" or answers.marked(reply):
        return reply
    begun = reply.rstrip() + WORDS["nudge"]
    return begun + await session.complete(prompt + begun, 32, r"start: / ?[^\s](?s:.)*/", stop=["\n"])


async def reasoned(session: Session, task: Task, most: int, **sampling: Any) -> str:
    """The reply of one call without tools."""
    prompt = session.server.template.render(_messages(task, task.system, WORDS["direct"]))
    return await _with_answer(session, task, prompt, await session.complete(prompt, most, **sampling))


async def direct(session: Session, trial: Trial) -> Record:
    return {"reply": await reasoned(session, trial.task, MAX_TOKENS)}


def closed(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


class CallFormat:
    """How one model writes its tool calls."""

    def __init__(self, template: Template) -> None:
        known = template.added_tokens
        if not (fitting := [form for form in PROMPTS["formats"] if set(form["tokens"]) <= known.keys()]):
            raise UsageError("this model's form of tool calls is not known: add it to chat.toml")
        self._opener, self.system = fitting[0]["tokens"][0], fitting[0].get("system", "")
        self._rules = fitting[0]["grammar"].format(*(known[token] for token in fitting[0]["tokens"]))

    def grammar(self, tools: list[dict[str, Any]], chars: int | None) -> str:
        """Free text, and then any calls that fit the tools' schemas.

        No call can follow a text that is near its limit of `chars`, so the limit never pushes the model into one.
        """
        whole, before = (f"{{0,{chars}}}", f"{{0,{chars - 40}}}") if chars else ("*", "*")
        if not tools:
            return f"start: /(?s:.){whole}/"
        forms = [closed(name={"const": tool["name"]}, arguments=arguments_schema(tool)) for tool in tools]
        call = json.dumps({"anyOf": forms, "x-guidance": SPACING})
        return f"start: /(?s:.){whole}/ | /(?s:.){before}/ calls\n{self._rules}call: %json {call}"

    def calls(self, reply: str) -> Calls | None:
        """The calls that are whole, or None for a reply in words alone."""
        _, opener, rest = reply.partition(self._opener)
        found = []
        with suppress(ValueError):
            while start := re.search(r"\{", rest):
                call, end = json.JSONDecoder().raw_decode(rest, start.start())
                found.append((call["name"], call["arguments"]))
                rest = rest[end:]
        return found if opener else None


async def native(session: Session, trial: Trial) -> Record:
    """Once its budget is spent or it is stuck, the model must answer with what it has."""
    task, template, toolbox = trial.task, session.server.template, Toolbox(trial)
    if not toolbox.specifications:
        return await direct(session, trial)
    form, tools = CallFormat(template), [{"type": "function", "function": tool} for tool in toolbox.specifications]
    messages = _messages(task, task.system and f"{form.system} {task.system}".strip())
    chars, most = PROMPTS["max_unjudged_chars"] if task.by_calls else None, MAX_TOKENS
    for left in reversed(range(MAX_STEPS)):
        offered = toolbox.specifications if left and not (toolbox.is_spent or toolbox.is_stuck) else []
        prompt = template.render(messages, tools)
        reply = await session.complete(prompt, most, form.grammar(offered, chars))
        if (calls := form.calls(reply)) is None:
            return {"reply": await _with_answer(session, task, prompt, reply), "made": toolbox.made}
        if calls:
            results = await toolbox.run(calls)
            session.trace += [f"=> {result}" for result in results]
            # These templates do not render a message's `tool_calls`, so the raw text is its content.
            messages += [{"role": "assistant", "content": reply}, *({"role": "tool", "content": r} for r in results)]
            continue
        session.discarded += 1
        if most > MAX_TOKENS:
            break
        most *= 2
    raise Stopped("failed", "no usable output")
