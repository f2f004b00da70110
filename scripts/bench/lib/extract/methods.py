"""Treadle, with and without evidence, one stock request with the JSON Schema, and LangExtract."""

import argparse
import asyncio
import json
import subprocess
from contextlib import suppress
from pathlib import Path

from lib.extract.cases import Case, converted
from lib.tasks.methods.chat import SPACING, closed
from lib.tasks.methods.product import Runtime
from lib.tasks.task import Record
from lib.tasks.trials import template_of
from treadle.engine.llm.backends.protocol import Request

METHODS = ("treadle", "evidence", "stock")
PEER = "langextract"
STOCK_RULES = (
    "Reply with JSON that fits this schema. Write dates as YYYY-MM-DD, "
    "and null where the text does not give the answer."
)
_MAX_TOKENS = 300


async def _stock(runtime: Runtime, model: str, case: Case) -> Record:
    """What all documents share comes first, where it stays cached."""
    is_object, template, decoder = case.schema["type"] == "object", template_of(model), await runtime.resources.engine()
    schema = case.schema if is_object else closed(answer={"anyOf": [case.schema, {"type": "null"}]})
    turns = {"system": f"{STOCK_RULES}\n{json.dumps(schema)}", "user": f"{case.text}\n\n{case.task}"}
    prompt = template.encode(template.render([{"role": role, "content": text} for role, text in turns.items()]))
    grammar = f"start: %json {json.dumps(schema | {'x-guidance': SPACING})}"
    chunks = [chunk async for chunk in decoder.generate(Request(prompt, _MAX_TOKENS, grammar, salt=runtime.salt))]
    tokens = [token for chunk in chunks for token in chunk.tokens]
    record = {"status": "failed", "answer": None, "computed": len(prompt) - chunks[-1].cached, "decoded": len(tokens)}
    with suppress(ValueError):
        reply = json.loads(decoder.vocabulary.decode([*filter(decoder.vocabulary.is_text, tokens)]))
        record |= {"status": "done", "answer": reply if is_object else reply["answer"]}
    return record


async def _peer(python: str, url: str, model: str, case: Case) -> Record:
    """It gives spans of the text, which are converted for it. Its tokens are not known."""
    given = json.dumps({"text": case.text, "fields": case.schema["properties"], "url": url, "model": model})
    command = [python, "-P", Path(__file__).with_name("peer.py")]
    process = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    output, _ = await process.communicate(given.encode())
    if process.returncode:
        return {"status": "failed", "answer": None}
    return {"status": "done", "answer": converted(json.loads(output))}


async def _treadle(runtime: Runtime, evidence: bool, case: Case) -> Record:
    [result] = await runtime.abatch([case.text], task=case.task, returns=case.schema, evidence=evidence)
    usage = {
        "computed": result.usage.prompt_tokens - result.usage.cached_tokens,
        "decoded": result.usage.decoded_tokens,
    }
    return result.model_dump(mode="json", include={"status", "error", "answer", "sources"}) | usage


async def solve(method: str, runtime: Runtime, options: argparse.Namespace, case: Case) -> Record:
    """It runs on the runtime's own loop, so that all methods share one engine."""
    if method == PEER:
        return await _peer(options.python, options.engine.rstrip("/").removesuffix("/v1"), options.model, case)
    if method == "stock":
        return await _stock(runtime, options.model, case)
    return await _treadle(runtime, method == "evidence", case)
