"""Text to token ids and back, with no way for text to become a control token."""

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from treadle.engine.data.passages import last_break

MAX_CHARS_PER_TOKEN = 32
"""The most characters that a token is taken to hold, which shows a text to be too long without encoding it."""
_WINDOW = 200_000
_PIECE = 192


def _literal(step: Any) -> Any:
    """A normaliser or pre-tokeniser that neither adds a leading space nor rewrites characters."""
    if not isinstance(step, dict) or step["type"] in ("Prepend", "NFC", "NFKC", "Strip"):
        return None
    for key in step.keys() & {"normalizers", "pretokenizers"}:
        step[key] = [kept for inner in step[key] if (kept := _literal(inner))]
    if step["type"] == "Metaspace":
        step["prepend_scheme"] = "never"
    if step.get("add_prefix_space"):
        step["add_prefix_space"] = False
    return step


class Vocabulary:
    """A model's tokenizer, which keeps users' text apart from the chat template's control tokens."""

    def __init__(self, tokenizer_json: str, end_token: int) -> None:
        spec = json.loads(tokenizer_json)
        spec |= {key: _literal(spec.get(key)) for key in ("normalizer", "pre_tokenizer")}
        spec |= {"truncation": None, "padding": None, "post_processor": None}
        self._trusted = Tokenizer.from_str(json.dumps(spec))
        self._plain = Tokenizer.from_str(json.dumps({**spec, "added_tokens": []}))
        self._added = {token["id"]: token["content"].encode() for token in spec["added_tokens"]}
        self._special = {token["id"] for token in spec["added_tokens"] if token["special"]}
        self.guidance = LLTokenizer(tokenizer_json, eos_token=end_token)
        self.fixed = lru_cache(maxsize=50_000)(self._fixed)
        self._block = lru_cache(maxsize=2048)(self.decode)
        self._compiled = lru_cache(maxsize=512)(partial(LLMatcher, self.guidance, log_level=0))
        self.firsts = lru_cache(maxsize=512)(self._firsts)
        self._known_endings = cache(self._endings)
        self.closers = lru_cache(maxsize=1024)(self._closers)

    def encode(self, text: str) -> list[int]:
        """Encodes a user's or a model's text. Whatever it spells, it never becomes a control token."""
        ids: list[int] = self._plain.encode(text, add_special_tokens=False).ids
        return ids

    def encode_within(self, text: str, most: int) -> list[int] | None:
        """Encodes a text, or gives None if it takes more than `most` tokens, which for a huge text is seen at once."""
        tokens = self.encode(text) if len(text) <= most * MAX_CHARS_PER_TOKEN else None
        return None if tokens is None or len(tokens) > most else tokens

    def encode_template(self, text: str) -> list[int]:
        """Encodes a chat template's own text, control tokens included."""
        ids: list[int] = self._trusted.encode(text, add_special_tokens=False).ids
        return ids

    def _fixed(self, data: bytes) -> tuple[int, ...]:
        """Encodes a template's fixed text, which may start in the middle of a character."""
        whole = data.lstrip(bytes(range(0x80, 0xC0)))
        broken = data[: len(data) - len(whole)]
        return (*(self.guidance.tokenize_bytes(broken) if broken else ()), *self.encode(whole.decode()))

    @cached_property
    def pieces(self) -> list[bytes]:
        """Each token's bytes."""
        return [self._added.get(n) or self.guidance.decode_bytes([n]) for n in range(self.guidance.vocab_size)]

    def is_text(self, token: int) -> bool:
        """Whether a token stands for text, and is no control token."""
        return token < len(self.pieces) and not self.guidance.is_special_token(token)

    def is_prose(self, token: int) -> bool:
        """Whether plain text can hold a token. Some vocabularies have added tokens for such text as `<code>`."""
        return self.is_text(token) or (token in self._added and token not in self._special)

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.pieces.__getitem__, tokens)).decode(errors="replace")

    def in_pieces(self, tokens: Sequence[int]) -> list[str]:
        """The text, cut so that two texts with the same start have the same first pieces."""
        pieces, start, end = [], 0, _PIECE
        while end < len(tokens):
            if b"\x80" <= self.pieces[tokens[end]] < b"\xc0":  # in the middle of a character
                end += 1
            else:
                pieces.append(self._block(tuple(tokens[start:end])))
                start, end = end, end + _PIECE
        return [*pieces, self.decode(tokens[start:])]

    def respelled(self, tokens: list[int], text: str) -> list[int]:
        """`tokens` if they spell `text` here, as they do unless another tokenizer wrote them."""
        same = max(tokens, default=0) < len(self.pieces) and self.decode(tokens) == text
        return tokens if same else self.encode(text)

    @cached_property
    def _punctuation(self) -> list[tuple[int, bytes]]:
        return [(n, piece) for n, piece in enumerate(self.pieces) if piece.translate(None, b'"]},') != piece]

    def _endings(self, closer: bytes) -> dict[bytes, list[tuple[int, bytes, bytes]]]:
        """The tokens that hold `closer`, each with its text before and after that, by the first byte after it."""
        found: dict[bytes, list[tuple[int, bytes, bytes]]] = {}
        for token, piece in self._punctuation:
            piece = piece[2:] if piece.startswith(b' ""') else piece  # an empty string
            before, middle, after = piece.partition(closer) if closer else (b"", b"", piece)
            if middle == closer and before[-1:] != b"\\":
                found.setdefault(after[:1], []).append((token, before, after))
        return found

    def _closers(self, closer: bytes, following: bytes, surely: bool) -> tuple[int, ...]:
        """The tokens that can end a hole with `closer` and go on into `following`.

        With `surely`, those that end in the quote are left out, since that could also open a string.
        """
        return tuple(
            token
            for first in {b"", following[:1]}
            for token, before, after in self._known_endings(closer).get(first, ())
            if following.startswith(after) or after.startswith(following)
            if after or closer == b"]" or not (surely or before == b" ")
        )

    def matcher(self, grammar: str) -> LLMatcher:
        """A new matcher at the start of a grammar."""
        return self._compiled(grammar).deep_copy()

    def _firsts(self, grammar: str) -> Sequence[int]:
        """The tokens that a grammar can start with."""
        return array(
            "I", (found.start() for found in re.finditer(rb"[^\0]", self.matcher(grammar).compute_logit_bias()))
        )

    def split(self, text: str, size: int) -> Iterator[tuple[int, int]]:
        """Spans of about `size` tokens at most that cover `text`, ending at paragraphs or sentences where they can."""
        start = 0
        while start < len(text):
            window = text[start : start + max(_WINDOW, size * MAX_CHARS_PER_TOKEN)]
            starts = [span[0] for span in self._plain.encode(window, add_special_tokens=False).offsets]
            done = first = 0
            while len(starts) - first > size:
                end = max(last_break(window, done, starts[first + size]), done + 1)
                yield start + done, start + end
                done = end
                while first < len(starts) and starts[first] < end:
                    first += 1
            if start + len(window) == len(text) or not done:
                if done < len(window):
                    yield start + done, start + len(window)
                done = len(window)
            start += done
