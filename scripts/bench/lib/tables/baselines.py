"""The baselines, each one chat request: `sql` writes a query from the schema, and `direct` reads the whole table."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import httpx

from lib.tables.database import Database
from lib.tables.question import Question
from lib.tables.trials import Record

PROMPTS = tomllib.loads(Path(__file__).with_name("baselines.toml").read_text(encoding="utf-8"))


@cache
def _described(tables: tuple[tuple[str, str], ...]) -> str:
    with Database(dict(tables)) as database:
        return database.describe()


def request(method: str, question: Question) -> dict[str, Any]:
    """The request's body, short of the model's name."""
    prompt, tables = PROMPTS[method], question.tables
    shown = _described(tuple(tables.items())) if method == "sql" else "\n".join(tables.values()).strip()
    returns = f"\nAnswer type: {question.returns}" if question.returns else ""
    return {
        "messages": [
            {"role": "system", "content": prompt["system"]},
            {"role": "user", "content": prompt["user"].format(tables=shown, question=question.text, returns=returns)},
            {"role": "assistant", "content": prompt["begin"]},
        ],
        "continue_final_message": True,
        "add_generation_prompt": False,
        "chat_template_kwargs": {"enable_thinking": False},
        "temperature": 0,
        "repetition_penalty": 1.0,
        "stop": prompt["stop"],
        "max_tokens": prompt["max_tokens"],
    }


async def served_name(client: httpx.AsyncClient) -> str:
    response = await client.get("/v1/models", timeout=60)
    return str(response.raise_for_status().json()["data"][0]["id"])


async def ask(client: httpx.AsyncClient, model: str, body: dict[str, Any]) -> Record:
    """Raises httpx.HTTPError, since a server's failure says nothing about the method."""
    response = await client.post("/v1/chat/completions", json={"model": model, **body})
    reply = response.raise_for_status().json()
    usage = reply["usage"]
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return {
        "reply": reply["choices"][0]["message"]["content"] or "",
        "computed": usage["prompt_tokens"] - cached,
        "decoded": usage["completion_tokens"],
    }


def answered(method: str, question: Question, record: Record) -> Record:
    """The record with the `status`, `answer` and `error` that its reply comes to."""
    if method == "direct":
        return {**record, "status": "done", "answer": record["reply"].strip().strip("*"), "error": None}
    with Database(question.tables) as database:
        try:
            rows = database.rows(record["reply"].partition("```")[0])
        except duckdb.Error as error:
            return {**record, "status": "failed", "answer": None, "error": str(error).partition("\n")[0]}
    return {**record, "status": "done", "answer": rows, "error": None}
