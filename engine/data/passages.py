"""Cuts a value into passages that know where they came from, ranks them, and finds the ones behind an answer."""

import logging
import re
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from treadle.engine.core.results import Source
from treadle.engine.data.headers import Headers
from treadle.grammars import jsontext

PASSAGE_CHARS = 700
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_SENTENCE = re.compile(r".+?(?:[.!?](?=\s)|[。！？]|\n\s*\n|\f|$)", re.DOTALL)
_NUMBERED = re.compile(r"(row|item) \d+")
_STEMMING = threading.Lock()


class Passage(NamedTuple):
    """A piece of an input's text, with the place that it came from."""

    input: str
    title: str
    """The file, row or key that the passage is part of."""
    text: str
    line: int = 0
    """The passage's first line, counted within its page, or 0 where the title alone locates it."""
    page: int = 0
    header: str = ""
    """The header of the table that the passage starts within."""

    @property
    def shown(self) -> str:
        return self.header + self.text.strip()

    @property
    def place(self) -> str:
        parts = (self.title, self.page and f"page {self.page}", self.line and f"line {self.line}")
        return ", ".join(part for part in parts if part)

    def source(self, start: int = 0, end: int | None = None) -> Source:
        quote = self.text[start:end]
        lines = self.text.count("\n", 0, start + len(quote) - len(quote.lstrip()))
        return Source(
            input=self.input, place=self._replace(line=self.line and self.line + lines).place, quote=quote.strip()
        )


def document(value: Any) -> tuple[str, str] | None:
    """The title and text of a value such as {"name": ..., "text": ...}."""
    if isinstance(value, dict) and len(value) == 2 and isinstance(value.get("text"), str):
        return next(((str(value[key]), value["text"]) for key in ("name", "title", "place") if key in value), None)
    return None


def as_text(value: Any) -> str:
    """A value as a leaf reads it."""
    if isinstance(value, str):
        return value
    value = jsontext.expanded(value)
    if titled := document(value):
        return f"[{titled[0]}]\n{titled[1]}"
    if value and isinstance(value, list) and all(isinstance(item, str | dict) for item in value):
        return ("\n\n" if document(value[0]) else "\n").join(map(as_text, value))
    return jsontext.dump(value)


def last_break(text: str, start: int, end: int) -> int:
    """Where to end a piece that starts at `start` and must end by `end`: after a paragraph, line, sentence or word."""
    for marks in (("\n\n", "\f"), ("\n",), (". ", "? ", "! ", "。", "？", "！"), (" ", "，")):
        if breaks := [at + len(mark) for mark in marks if (at := text.rfind(mark, (2 * start + end) // 3, end)) >= 0]:
            return max(breaks)
    return end


def cut(whole: Passage) -> Iterator[Passage]:
    """A text as passages, none of which crosses a page."""
    pages, headers, passed = whole.text.split("\f"), Headers(whole.text, whole.title), 0
    for index, text in enumerate(pages):
        page = (whole.page or 1) + index if len(pages) > 1 else whole.page
        line = 1 if index else whole.line or int("\n" in text or len(text) > PASSAGE_CHARS or not whole.title)
        start = 0
        while start < len(text):
            end = len(text) if len(text) - start <= PASSAGE_CHARS else last_break(text, start, start + PASSAGE_CHARS)
            if (piece := text[start:end]).strip():
                yield Passage(whole.input, whole.title, piece, line, page, headers.above(passed + start))
            start, line = end, line + piece.count("\n")
        passed += len(text) + 1


@cache
def _language() -> tuple[Any, frozenset[str]]:
    import Stemmer
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    return Stemmer.Stemmer("english"), frozenset(STOPWORDS_EN_PLUS)


def terms(text: str) -> list[str]:
    """Stemmed words, and pairs of characters for scripts that are written without spaces."""
    stemmer, stopwords = _language()
    words, pairs = [], []
    for run, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if run:
            pairs += [run[n : n + 2] for n in range(max(len(run) - 1, 1))]
        elif word not in stopwords:
            words.append(word)
    with _STEMMING:
        return [*stemmer.stemWords(words), *pairs]


class Corpus:
    """A value that can be searched and quoted. Its passages and index are made on first use."""

    def __init__(self, name: str, value: Any, place: str = "", line: int = 0, page: int = 0) -> None:
        self.value = value
        self.start = Passage(name, place, "", line, page)

    def part(self, key: int | str, value: Any) -> Corpus:
        """The corpus of one item of a list, or of one entry of an object."""
        titled = document(value)
        kind = "row" if isinstance(value, dict) else "item"
        place = titled[0] if titled else f"{kind} {key + 1}" if isinstance(key, int) else key
        return Corpus(
            self.start.input, titled[1] if titled else value, ", ".join(filter(None, (self.start.title, place)))
        )

    @cached_property
    def passages(self) -> list[Passage]:
        value = jsontext.expanded(self.value)
        if isinstance(value, list | dict) and not self.start.title:
            entries = enumerate(value) if isinstance(value, list) else value.items()
            return [passage for key, item in entries for passage in self.part(key, item).passages]
        return list(cut(self.start._replace(text=as_text(value))))

    @cached_property
    def _index(self) -> Any:
        import bm25s

        logging.getLogger("bm25s").setLevel(logging.WARNING)
        index = bm25s.BM25()
        titles = ("" if _NUMBERED.fullmatch(passage.title) else passage.title for passage in self.passages)
        texts = (f"{title} {passage.text}" for title, passage in zip(titles, self.passages, strict=True))
        index.index([terms(text) or ["_"] for text in texts], show_progress=False)
        return index

    def search(self, query: str, count: int) -> list[Passage]:
        """The passages whose title and text best match the terms of `query`, best first."""
        if not self.passages or not (wanted := [term for term in terms(query) if term in self._index.vocab_dict]):
            return []
        scores = self._index.get_scores(list(dict.fromkeys(wanted)))
        return [self.passages[n] for n in (-scores).argsort(kind="stable")[:count] if scores[n] > 0]


def support(passage: Passage, answer: str) -> float:
    """The share of an answer's terms that a passage holds."""
    wanted = set(terms(answer))
    return len(wanted & set(terms(passage.text))) / len(wanted) if wanted else 0.0


def cite(passages: Sequence[Passage], question: str, answer: Any, most: int = 3) -> tuple[Source, ...]:
    """The sentences that hold the answer, nearest to the question first; failing that, passages that share its words.

    An answer without words of its own, such as a choice, gets the passages nearest to the question.
    """
    text = jsontext.unquoted(answer)
    asked, said = set(terms(question)), set(terms(text))
    words = r"\s+".join(map(re.escape, text.strip().rstrip(".").split()))
    exact = re.compile(rf"(?<![0-9a-z]){words}(?![0-9a-z])", re.IGNORECASE)
    ranked = []
    for passage in passages:
        found = set(terms(f"{passage.title} {passage.text}"))
        holds = bool(text.strip() and exact.search(passage.text))
        ranked.append((holds, len(said & found), len(asked & found), passage))
    ranked.sort(key=lambda entry: entry[:3], reverse=True)
    sources = []
    for holds, shared, near, passage in ranked[:most]:
        if holds:
            spans = [found.span() for found in _SENTENCE.finditer(passage.text) if exact.search(found[0])] or [
                (0, len(passage.text))
            ]
            sources.append(passage.source(*max(spans, key=lambda s: len(asked & set(terms(passage.text[slice(*s)]))))))
        elif not ranked[0][0] and (shared or (near and not said)):
            sources.append(passage.source())
    return tuple(sources)
