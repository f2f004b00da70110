"""Runs in the peers' own environment: one peer on the tasks in a file, each in a process and a folder of its own."""

import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

Spec = dict[str, Any]
MAX_TOKENS = 512


def post(url: str, body: Any) -> Any:
    with urllib.request.urlopen(url, json.dumps(body, default=str).encode()) as response:
        return json.load(response)


def tool_function(task: Spec, tool: Spec) -> Callable[..., Any]:
    """The tool itself runs in the harness, which notes each call."""

    def call(*positional: Any, **named: Any) -> Any:
        arguments = dict(zip(tool["parameters"], positional, strict=False)) | named
        if "error" in (outcome := post(task["harness"], {"tool": tool["name"], "arguments": arguments})):
            raise RuntimeError(outcome["error"])
        return outcome["value"]

    call.__name__ = tool["name"].replace(".", "_")
    return call


def with_rlms(task: Spec) -> Any:
    from rlm import RLM

    tools = {(f := tool_function(task, t)).__name__: {"tool": f, "description": t["summary"]} for t in task["tools"]}
    server = {"base_url": task["server"], "model_name": "model", "api_key": "EMPTY", "timeout": 3600}
    sampling = {"temperature": 0, "max_tokens": MAX_TOKENS}
    agent = RLM("vllm", server, max_iterations=task["steps"], custom_tools=tools, sampling_args=sampling)
    return agent.completion(json.dumps(task["inputs"]) if task["inputs"] else task["text"], task["text"]).response


def with_dspy(task: Spec) -> Any:
    import dspy

    class Constrained(dspy.LM):
        """DSPy does not know that this server takes a response format."""

        supported_params, supports_response_schema = frozenset({"response_format"}), True

    model = Constrained(
        "hosted_vllm/model", api_base=task["server"], api_key="EMPTY", cache=False, temperature=0, max_tokens=MAX_TOKENS
    )
    dspy.configure(lm=model, adapter=dspy.JSONAdapter(use_native_function_calling=False))
    tools = [
        dspy.Tool(f := tool_function(task, t), f.__name__, t["description"], t["parameters"]) for t in task["tools"]
    ]
    kind = {"integer": "int", "number": "float", "boolean": "bool", "text": "str"}[task["returns"]]
    agent = dspy.ReAct(f"data: dict, task -> answer: {kind}", tools, max_iters=task["steps"])
    return agent(data=task["inputs"], task=task["text"]).answer


def with_smolagents(task: Spec) -> Any:
    from smolagents import CodeAgent, OpenAIModel, Tool

    def wrapped(tool: Spec) -> Any:
        function = tool_function(task, tool)
        inputs = {
            key: {"type": schema.get("type", "any"), "description": schema.get("description", key)}
            for key, schema in tool["parameters"].items()
        }
        parts = {"name": function.__name__, "description": tool["description"], "inputs": inputs, "output_type": "any"}
        return type(
            "Own", (Tool,), parts | {"skip_forward_signature_validation": True, "forward": staticmethod(function)}
        )()

    model = OpenAIModel("model", task["server"], "EMPTY", temperature=0, max_tokens=MAX_TOKENS)
    tools = list(map(wrapped, task["tools"]))
    agent = CodeAgent(tools, model, max_steps=task["steps"], use_structured_outputs_internally=True, verbosity_level=0)
    return agent.run(task["text"], additional_args=task["inputs"] or None)


PEERS = {
    "rlms": (with_rlms, ("rlm", "openai")),
    "dspy": (with_dspy, ("dspy",)),
    "smolagents": (with_smolagents, ("smolagents", "openai")),
}


def attempt(agent: Callable[[Spec], Any], task: Spec) -> None:
    os.chdir(tempfile.mkdtemp())
    post(task["harness"], {"begun": True})
    try:
        outcome = {"answer": agent(task)}
    except Exception as error:
        outcome = {"answer": None, "error": f"{type(error).__name__}: {error}"[:300]}
    post(task["harness"], outcome)


if __name__ == "__main__":
    agent, modules = PEERS[sys.argv[1]]
    for module in modules:
        importlib.import_module(module)
    for task in json.loads(Path(sys.argv[2]).read_bytes()):
        multiprocessing.get_context("fork").Process(target=attempt, args=(agent, task)).start()
