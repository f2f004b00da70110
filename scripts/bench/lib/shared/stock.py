"""The baseline of the step and batch benchmarks: one JSON Schema request to vLLM for the whole output."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.grammars.signatures import Signature

Schema = dict[str, Any]
_TEXT = {"type": "string"}
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_IDS = itertools.count()


def record(optional: Sequence[str] = (), **properties: Any) -> Schema:
    fields = {key.rstrip("_"): {"const": v} if isinstance(v, str) else v for key, v in properties.items() if v}
    required = [key for key in fields if key not in optional]
    return {"type": "object", "properties": fields, "required": required, "additionalProperties": False}


def step_schema(variables: Mapping[str, Any], tools: Sequence[Signature], only: str = "") -> Schema:
    """As tight as a schema gets: live names, typed arguments, no free whitespace."""

    def arguments(tool: Signature, names: list[str]) -> Schema:
        reference = [record(var={"enum": names})] if names else []
        return record(**{key: {"anyOf": [kind.schema, *reference]} for key, kind in tool.parameters.items()})

    names = list(variables)
    given = {"type": "array", "items": {"enum": names}} if names else None
    returns = {"anyOf": [{"enum": ["text", "integer", "number", "boolean", "list"]}, {"type": "array", "items": _TEXT}]}
    leaf = {"op": "call", "task": _TEXT, "with_": given, "steps": {"const": True}, "returns": returns}
    forms = [record(op="write", expr=_TEXT), record(["task", "steps"], **leaf)]
    forms += [record(op="call", name=tool.name, args=arguments(tool, names)) for tool in tools]
    forms += [
        record(op="return", expr=_TEXT),
        record(
            ["why"],
            op="return",
            why=_TEXT,
            value={"type": ["string", "number", "boolean"]},
            done=tools and {"type": "boolean"},
        ),
        record(op="return", value_from="reading"),
        record(op="reply"),
    ]
    forms.append(record(op="assert", expr=_TEXT, message=_TEXT))
    if large := [name for name, value in variables.items() if value and isinstance(value, str | list | dict)]:
        bodies = [record(["with", "steps"], **leaf)]
        bodies.append(record(["with"], op="call", steps={"const": True}, task=_TEXT, with_=given, returns=returns))
        bodies += [record(op="call", name=tool.name, args=arguments(tool, [*names, "item"])) for tool in tools]
        loop = record(["field"], op="loop", over={"enum": large}, field=_TEXT, do={"anyOf": bodies})
        forms += [loop, record(["find"], op="read", from_={"enum": large}, find=_TEXT)]
    return {"anyOf": [form for form in forms if only in ("", form["properties"]["op"]["const"])]}


async def generate(engine: Any, prompt: Sequence[int], schema: Schema, compact: bool = False) -> tuple[list[int], int]:
    """The tokens, and how many of the prompt's were cached."""
    from vllm.inputs import tokens_input
    from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

    constraint = StructuredOutputsParams(
        json=json.dumps({**schema, "x-guidance": {"whitespace_flexible": False} if compact else _SPACING})
    )
    kind = RequestOutputKind.FINAL_ONLY
    params = SamplingParams(
        max_tokens=128, temperature=0, structured_outputs=constraint, detokenize=False, output_kind=kind
    )
    [output] = [part async for part in engine.generate(tokens_input(list(prompt)), params, f"stock-{next(_IDS)}")]
    return list(output.outputs[0].token_ids), output.num_cached_tokens or 0
