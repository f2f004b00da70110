"""What transformers makes of a tokenizer, kept on disk, since importing it takes seconds where no model is loaded."""

import hashlib
import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from treadle.engine.llm.backends import models
from treadle.engine.llm.chat import Chat
from treadle.engine.llm.turns import Turns
from treadle.engine.llm.vocabulary import Vocabulary

_USUAL_EXAMPLES = 32


class CachedTokenizer:
    """A model's tokenizer and chat template, answered from a cache on disk where possible.

    It holds no user's text: templates are rendered around placeholders. Its methods block.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        files = [file.read_bytes() for kind in models.TOKENIZER_FILES for file in sorted(folder.glob(kind))]
        today = date.today() if any(b"strftime_now" in file for file in files) else ""
        digest = hashlib.sha256(b"".join([f"{version('transformers')} {today}".encode(), *files])).hexdigest()
        self._path = user_cache_path("treadle") / f"tokenizer-{digest[:32]}.json"
        self._known: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self._known = json.loads(self._path.read_bytes())
        self._saved = len(self._known)

    @cached_property
    def _tokenizer(self) -> Any:
        return models.load_tokenizer(self._folder)

    def _recall(self, key: str, make: Callable[[Any], Any]) -> Any:
        if key not in self._known:
            self._known[key] = make(self._tokenizer)
        return self._known[key]

    def _save(self) -> None:
        if len(self._known) > self._saved:
            self._saved = len(self._known)
            with suppress(OSError):
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                (draft := self._path.with_suffix(f".{uuid.uuid4().hex}")).write_text(json.dumps(self._known))
                draft.replace(self._path)

    def tokens(self, probe: str) -> list[int]:
        """The tokens of `probe`, as a server's own tokenizer would give them."""
        found: list[int] = self._recall(probe, lambda tokenizer: tokenizer.encode(probe, add_special_tokens=False))
        self._save()
        return found

    def chat(self) -> Chat:
        def render(*shape: Any) -> str:
            key = hashlib.sha256(json.dumps(shape).encode()).hexdigest()
            return str(self._recall(key, lambda tokenizer: models.render(tokenizer, *shape)))

        chat = Chat(Vocabulary(*self._recall("vocabulary", models.vocabulary_parts)), render)
        if len(self._known) > self._saved:
            for mode in [chat, chat.thinker] if chat.can_think else [chat]:
                Turns.of(mode)
                for count in range(_USUAL_EXAMPLES):
                    mode.opening("", (("", ""),) * count)
        self._save()
        return chat
