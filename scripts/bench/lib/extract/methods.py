"""Treadle, with and without evidence, one stock request with the JSON Schema, and LangExtract."""

import asyncio
import json
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from lib.extract.cases import Case, converted
from lib.tasks import trials
from lib.tasks.methods.chat import SPACING, closed
from lib.tasks.methods.product import Runtime
from lib.tasks.methods.server import Server, Session
from lib.tasks.task import Record

METHODS = ("treadle", "evidence", "stock")
PEER = "langextract"
STOCK_RULES = (
    "Reply with JSON that fits this schema. Write dates as YYYY-MM-DD, "
    "and null where the text does not give the answer."
)
_MAX_TOKENS = 300


async def _stock(server: Server, case: Case) -> Record:
    """What all documents share comes first, where it stays cached."""
    is_object, session = case.schema["type"] == "object", Session(server)
    schema = case.schema if is_object else closed(answer={"anyOf": [case.schema, {"type": "null"}]})
    turns = {"system": f"{STOCK_RULES}\n{json.dumps(schema)}", "user": f"{case.text}\n\n{case.task}"}
    prompt = server.template.render([{"role": role, "content": text} for role, text in turns.items()])
    reply = await session.complete(prompt, _MAX_TOKENS, f"start: %json {json.dumps(schema | {'x-guidance': SPACING})}")
    record = {"status": "failed", "answer": None, "computed": session.computed, "decoded": session.decoded}
    with suppress(ValueError):
        record |= {"status": "done", "answer": json.loads(reply) if is_object else json.loads(reply)["answer"]}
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


@asynccontextmanager
async def solver(method: str, engine: trials.Engine, python: str) -> AsyncIterator[Callable[[Case], Awaitable[Record]]]:
    async with AsyncExitStack() as stack:
        if method == "stock":
            server = await trials.connected(engine, stack)
            yield lambda case: _stock(server, case)
        elif method == PEER:
            server = await trials.connected(engine, stack)
            yield lambda case: _peer(python, engine.url, server.name, case)
        else:
            runtime = await trials.started(engine, False, stack)
            yield lambda case: _treadle(runtime, method == "evidence", case)
