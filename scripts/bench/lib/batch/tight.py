"""The tightest labelling script on stock vLLM: a prefix that ends with a cache block, and one token for the label."""

import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any

Row = Mapping[str, Any]
_IDS = itertools.count()


def spellings(labels: Sequence[str], encode: Callable[[str], Sequence[int]]) -> dict[str, str]:
    """Each label as itself if their first tokens all differ, and otherwise as a code of one token."""
    if len({encode(label)[0] for label in labels}) == len(labels):
        return {label: label for label in labels}
    codes = [*ascii_uppercase, *map("".join, itertools.product(ascii_uppercase, repeat=2))]
    return dict(zip(labels, [code for code in codes if len(encode(code)) == 1][: len(labels)], strict=True))


def script(backend: Any, task: str, labels: Sequence[str], shown: Sequence[Row]) -> Callable[[Row], Awaitable[str]]:
    """A function that labels one row. `backend` gives only its chat template and its vLLM engine."""
    from vllm.inputs import tokens_input
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    chat, encode = backend.chat, backend.chat.vocabulary.encode
    spelled = spellings(labels, encode)
    firsts = {encode(text)[0]: label for label, text in spelled.items()}
    listed = ", ".join(label if text == label else f"{text} for {label}" for label, text in spelled.items())
    pairs = tuple((row["text"], spelled[row["gold"]]) for row in shown)
    opening = chat.opening(f"{task} Answer with one of: {listed}.", pairs, block=backend.profile.block)
    kind = RequestOutputKind.FINAL_ONLY
    params = SamplingParams(
        max_tokens=1, temperature=0, allowed_token_ids=[*firsts], detokenize=False, output_kind=kind
    )

    async def pick(row: Row) -> str:
        prompt = tokens_input([*opening, *encode(row["text"]), *chat.reply])
        [output] = [part async for part in backend.engine.generate(prompt, params, f"tight-{next(_IDS)}")]
        return firsts[output.outputs[0].token_ids[0]]

    return pick
