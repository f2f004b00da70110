"""A run's result in the form of OpenAI's chat completions."""

import time
from typing import Any

from treadle.engine.core.results import Result
from treadle.engine.runtime.chat_requests import Completion, model_for
from treadle.grammars import jsontext

_NOT_FOUND = "The messages do not answer this."


def head(asked: Completion, run_id: str) -> dict[str, Any]:
    """What a completion and each of its chunks start with."""
    return {"id": run_id, "created": int(time.time()), "model": model_for(asked.model)}


def message(asked: Completion, result: Result) -> dict[str, Any]:
    """The assistant's message for a run that is done."""
    found: dict[str, Any] = {"role": "assistant", "content": result.answer}
    if result.tool_calls:
        functions = ((c.id, {"name": c.name, "arguments": jsontext.dump(c.arguments)}) for c in result.tool_calls)
        return found | {"tool_calls": [{"id": name, "type": "function", "function": f} for name, f in functions]}
    if result.not_found:
        return found | {"content": None} | {"refusal" if asked.wants_json else "content": _NOT_FOUND}
    return found | {"content": jsontext.dump(result.answer)} if asked.wants_json and not result.truncated else found


def finish_reason(result: Result) -> str:
    return "tool_calls" if result.tool_calls else "length" if result.truncated else "stop"


def usage(result: Result) -> dict[str, Any]:
    """Clients trim their history by these counts, so a prompt counts once however often the engine was sent it."""
    spent = result.usage
    prompt, written = result.turn_tokens or (spent.prompt_tokens, spent.decoded_tokens)
    details = {"prompt_tokens_details": {"cached_tokens": max(prompt - (spent.prompt_tokens - spent.cached_tokens), 0)}}
    return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written, **details}


def completion(asked: Completion, result: Result) -> dict[str, Any]:
    choice = {"index": 0, "message": message(asked, result), "logprobs": None, "finish_reason": finish_reason(result)}
    return {**head(asked, result.id), "object": "chat.completion", "choices": [choice], "usage": usage(result)}
