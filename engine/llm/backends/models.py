"""Finds a model's files, and loads its tokenizer and chat template."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from treadle.engine.core.settings import DEFAULT_CONTEXT
from treadle.engine.llm.chat import Chat
from treadle.engine.llm.vocabulary import Vocabulary
from treadle.grammars.errors import UsageError, one_line

TOKENIZER_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]


@dataclass(frozen=True)
class Files:
    """The folders of a model and of its tokenizer, as vLLM's engine arguments choose them."""

    model: Path
    tokenizer: Path
    trusted: bool
    """Whether their own code may run."""

    @classmethod
    def of(cls, model: str, arguments: Mapping[str, Any]) -> Files:
        trusted, revision = bool(arguments.get("trust_remote_code")), arguments.get("revision")
        folder = locate(model, True, revision, trusted)
        if not (arguments.get("tokenizer") or arguments.get("tokenizer_revision")):
            return cls(folder, folder, trusted)
        tokenizer = locate(arguments.get("tokenizer") or model, False, arguments.get("tokenizer_revision"), trusted)
        return cls(folder, tokenizer, trusted)


def locate(model: str, weights: bool = True, revision: str | None = None, code: bool = False) -> Path:
    """A model's folder. A name is looked up in the local cache first, so a fetched model needs no network."""
    if Path(model).expanduser().is_dir():
        if revision:
            raise UsageError(f"{model} is a folder, which has no revision {revision}")
        return Path(model).expanduser()
    if model.startswith((".", "/", "~")) or model.count("/") > 1:
        raise UsageError(f"there is no model folder {model}")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    patterns = TOKENIZER_FILES + ["*.safetensors"] * weights + ["*.py"] * code
    files: dict[str, Any] = {
        "allow_patterns": patterns,
        "ignore_patterns": "*/*",
        "revision": revision and str(revision),
    }
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(model, local_files_only=True, **files))
        if is_complete(folder, weights) and not (code and _lacks_code(folder)):
            return folder
    try:
        return Path(snapshot_download(model, **files))
    except Exception as error:
        reason = one_line(error)[:120]
        model += f" at {revision}" if revision else ""
        raise UsageError(f"the model {model} is neither a folder nor a model that can be fetched: {reason}") from None


def is_complete(folder: Path, weights: bool) -> bool:
    shards = sorted(folder.glob("*.safetensors"))
    wanted = max((int(shard.stem.rpartition("-of-")[2]) for shard in shards if "-of-" in shard.stem), default=1)
    return (folder / "tokenizer_config.json").exists() and (not weights or len(shards) >= wanted)


def _lacks_code(folder: Path) -> bool:
    names_code = any(b'"auto_map"' in file.read_bytes() for file in folder.glob("*config.json"))
    return names_code and not any(folder.glob("*.py"))


def load_tokenizer(folder: Path, trusted: bool = False) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted, mistral_format=False)
    except Exception as error:
        raise UsageError(f"no tokenizer can be loaded from {folder}: {one_line(error)[:200]}") from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(f"the tokenizer in {folder} is Python code only, and grammars need a tokenizer.json")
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
