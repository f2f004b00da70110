"""Finds a model's files, and loads its tokenizer and chat template."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from treadle.engine.core.settings import DEFAULT_CONTEXT
from treadle.engine.llm.chat import Chat
from treadle.engine.llm.vocabulary import Vocabulary
from treadle.grammars.errors import UsageError, one_line

TOKENIZER_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]


def locate(model: str, weights: bool = True) -> Path:
    """A model's folder. A name is looked up in the local cache first, so a fetched model needs no network."""
    if Path(model).expanduser().is_dir():
        return Path(model).expanduser()
    if model.startswith((".", "/", "~")) or model.count("/") > 1:
        raise UsageError(f"there is no model folder {model}")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    files: dict[str, Any] = {"allow_patterns": TOKENIZER_FILES + ["*.safetensors"] * weights, "ignore_patterns": "*/*"}
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(model, local_files_only=True, **files))
        if is_complete(folder, weights):
            return folder
    try:
        return Path(snapshot_download(model, **files))
    except Exception as error:
        reason = one_line(error)[:120]
        raise UsageError(f"the model {model} is neither a folder nor a model that can be fetched: {reason}") from None


def is_complete(folder: Path, weights: bool) -> bool:
    shards = sorted(folder.glob("*.safetensors"))
    wanted = max((int(shard.stem.rpartition("-of-")[2]) for shard in shards if "-of-" in shard.stem), default=1)
    return (folder / "tokenizer_config.json").exists() and (not weights or len(shards) >= wanted)


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder)
    except Exception as error:
        raise UsageError(f"no tokenizer can be loaded from {folder}: {one_line(error)[:200]}") from None
    if not tokenizer.chat_template:
        raise UsageError(f"the model in {folder} has no chat template: use an instruction-tuned model")
    return tokenizer


def render(tokenizer: Any, messages: list[dict[str, str]], reply: bool, thinking: bool, tools: Any = None) -> str:
    options = {"add_generation_prompt": reply, "enable_thinking": thinking, "thinking": thinking}
    return str(tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, **options))


def vocabulary_parts(tokenizer: Any) -> tuple[str, int]:
    return tokenizer.backend_tokenizer.to_str(), tokenizer.eos_token_id


def make_chat(tokenizer: Any) -> Chat:
    return Chat(Vocabulary(*vocabulary_parts(tokenizer)), partial(render, tokenizer))


def default_context(folder: Path) -> int:
    from transformers import PretrainedConfig

    config = PretrainedConfig.get_config_dict(folder)[0]
    return min(DEFAULT_CONTEXT, int(config.get("text_config", config).get("max_position_embeddings", DEFAULT_CONTEXT)))


def cpu_dtype() -> str:
    """The type for a model's weights on this CPU. Without instructions for bfloat16, that is many times slower."""
    import torch

    return "bfloat16" if torch.ops.mkldnn._is_mkldnn_bf16_supported() else "float32"
