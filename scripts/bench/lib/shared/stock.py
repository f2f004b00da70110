"""The baseline of the batch benchmark: one JSON Schema request to vLLM for the whole output."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

Schema = dict[str, Any]
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_IDS = itertools.count()


def record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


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
