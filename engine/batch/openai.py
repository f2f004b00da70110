"""The lines of OpenAI's Batch files: a chat completion's request in, and its response out."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

from treadle.engine.core.requests import RunRequest
from treadle.engine.core.results import Result
from treadle.engine.runtime import chat_responses
from treadle.engine.runtime.chat_requests import Completion

ID = "custom_id"
_KEYS = ("id", ID, "response", "error")


class _Line(BaseModel):
    custom_id: str
    method: Literal["POST"] = "POST"
    url: Literal["/v1/chat/completions"] = "/v1/chat/completions"
    body: Completion


def is_request(row: Mapping[str, Any]) -> bool:
    return ID in row and "body" in row


def request(row: Mapping[str, Any]) -> RunRequest:
    """Raises ValueError for a line that is wrong in itself."""
    return _Line.model_validate(row).body.request()


def response(number: int, row: Mapping[str, Any], result: Mapping[str, Any]) -> dict[str, Any]:
    """A row's line in the output. `result` may also be that line, as a restarted job has read it back."""
    if ID in result:
        return {key: result[key] for key in _KEYS}
    line = {"id": f"batch_req_{number}", ID: row.get(ID), "response": None, "error": None}
    if result["status"] != "done":
        return line | {"error": {"code": result["status"], "message": result["error"]}}
    run = result.get("run") or line["id"]
    found = Result.model_validate({**result, "id": run, "loops": []})
    body = chat_responses.completion(Completion.model_validate(row["body"]), found)
    return line | {"response": {"status_code": 200, "request_id": run, "body": body}}
