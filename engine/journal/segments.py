"""Segments: the events of one commit, compressed together.

A segment's text is `[at, kind, path, fields]` for each event, joined by commas. The one with which a run starts or is
resumed is an opening. It is compressed against what its batch's rows have in common, and the rest against the opening.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json

type Blob = Callable[[str], bytes]
"""Gives the blob that has this hash."""
_USUAL = (
    b'"LoopStarted","ItemFinished","RoundStarted","RoundFinished","Queried","Retried",{"reason":"sources":{"v":['
    b'{"input":"item","place":"line 1","quote":"field":"/","start":"end":"ToolStarted","ToolFinished",{"name":'
    b'"arguments":{"m":{"repeatable":true,"value":"op":"write","expr":"into":"op":"return","op":"call","args":{'
    b'"RunStarted","",{"id":"request":{"m":{"id":"task":"inputs":{"m":{"item":"returns":null,"mode":"run","program":'
    b'{"v":{"instructions":[{"labels":{"v":{}},"limits":null,"fields":{"v":{}}}},"returns":{"v":{}},"setup":{"h":"'
    b'"FrameOpened","",{"stack":{"v":["variables":{"m":{}},"by_model":false}],[0.0,"ModelUsed","",{"model":"context":'
    b'"StepStarted","0",{"instruction":{"v":{"op":"call","task":"with":["item"],"returns":"stack":{"v":["counted":"/0"'
    b'"Decoded","0",{"output":{"v":{"tokens":[],"text":"{\\"answer\\": \\"","cost":{"model_requests":1,"prompt_tokens":'
    b',"cached_tokens":0,"decoded_tokens":1,"forced_tokens":0},"probability":null,"problem":null,"capped":false,'
    b'"seconds":0.0,"waited":0.0,"stop":null,"scores":[]}},"discarded":null,"shown":[{"h":"'
    b'"StepFinished","0",{"instruction":{"h":"},"changed":{"m":{}},"error":null}],[0.0,"FrameClosed","",{"value":'
    b'"error":null}],[0.0,"RunFinished","",{"result":{"m":{"id":"","status":"done","answer":"","error":null,"skipped":'
    b'{"v":[]},"usage":{"v":{"instructions":1,"model_requests":1,"prompt_tokens":,"cached_tokens":0,"decoded_tokens":1,'
    b'"forced_tokens":0,"seconds":0.0,"discarded_outputs":0}},"not_found":false,"probability":null,"probabilities":'
    b'{"v":{}},"sources":{"v":[]},"loops":[],"state":null,"diagnosis":null,"pending":{"v":[]},"notes":{"v":[]},'
    b'"changes":{"v":[]},"tool_calls":{"v":[]},"truncated":false}}}]'
)
"""What most segments hold. Stored ones cannot be read without it, so it must never change."""
_CONTEXT = 24_000
_LEVEL, _MEMORY_LEVEL = 4, 4
_NUMBERS = 2**32
_COMPARED, _KEPT, _REVIEWED = 6, 8, 64
_WORTH_BYTES = 200


class Row(NamedTuple):
    """A stored event, whose fields are still packed."""

    number: int
    at: float
    kind: str
    path: str
    fields: dict[str, Any]


def key_of(run: int, number: int) -> int:
    """The key of the segment that ends with this event."""
    return run * _NUMBERS + number


def keys_of(run: int, since: int = 0) -> tuple[int, int]:
    """The first and the last key that a run's segments can have, from the event numbered `since`."""
    return key_of(run, min(since, _NUMBERS)), key_of(run, _NUMBERS - 1)


def context_of(text: bytes) -> bytes:
    """The part of a text that another can be compressed against."""
    return text[-_CONTEXT:]


def compress(text: bytes, context: bytes) -> bytes:
    compressor = zlib.compressobj(_LEVEL, memLevel=_MEMORY_LEVEL, zdict=context + _USUAL)
    return compressor.compress(text) + compressor.flush()


def _decompress(data: bytes, context: bytes) -> bytes:
    decompressor = zlib.decompressobj(zdict=context + _USUAL)
    text = decompressor.decompress(data)
    if not decompressor.eof:
        raise ValueError("a segment is cut short")
    return text


def _opened(common: str, data: bytes, blob: Blob) -> bytes:
    return _decompress(data, blob(common) if common else b"")


def _last_opening(connection: sqlite3.Connection, run: int, before: int, blob: Blob) -> tuple[int, bytes]:
    """The key and the text of the last opening that ends before this event. Without one, the text is empty."""
    query = "SELECT * FROM segments WHERE key >= ? AND key < ? AND common NOT NULL ORDER BY key DESC LIMIT 1"
    found = connection.execute(query, (key_of(run, 0), key_of(run, before))).fetchone()
    return (found[0], _opened(found[1], found[2], blob)) if found else (0, b"")


def _rows(key: int, text: bytes) -> Iterator[Row]:
    found = from_json(b"[%b]" % text)
    return (Row(number, *row) for number, row in enumerate(found, key % _NUMBERS + 1 - len(found)))


def opening_rows(connection: sqlite3.Connection, run: int, blob: Blob) -> Iterator[Row]:
    """The events of a run's last opening."""
    return _rows(*_last_opening(connection, run, _NUMBERS, blob))


def rows(connection: sqlite3.Connection, run: int, since: int, blob: Blob) -> Iterator[Row]:
    """A run's events from the one numbered `since`. Raises zlib.error, ValueError or TypeError for damaged data."""
    context = b""
    for key, common, data in connection.execute(
        "SELECT * FROM segments WHERE key BETWEEN ? AND ?", keys_of(run, since)
    ):
        if common is None:
            context = context or context_of(_last_opening(connection, run, since, blob)[1])
            text = _decompress(data, context)
        else:
            context = context_of(text := _opened(common, data, blob))
        yield from (row for row in _rows(key, text) if row.number >= since)


class Common:
    """Finds what the openings of a batch's rows have in common, such as the setup and most of the prompt.

    A row is compressed only against fragments of its own text, so deleting a row leaves nothing of it with another.
    """

    def __init__(self) -> None:
        self._recent: tuple[frozenset[bytes], ...] = ()
        self._known: tuple[tuple[bytes, frozenset[bytes]], ...] = ()
        self._rows = 0

    def of(self, text: bytes) -> bytes:
        fragments = context_of(text).replace(b',"', b'\n,"').replace(b"\\n", b"\\n\n").split(b"\n")
        own = frozenset(fragments)
        self._recent, self._rows = (*self._recent[1 - _COMPARED :], own), self._rows + 1
        fitting = (known for known in self._known if known[1] <= own)
        best = max(fitting, key=lambda known: len(known[0]), default=(b"", frozenset()))
        if self._rows > 1 and (not best[0] or self._rows % _REVIEWED == 0):
            shared = own.intersection(*self._recent)
            if len(common := b"".join(filter(shared.__contains__, fragments))) > len(best[0]) + _WORTH_BYTES:
                best = (common, shared)
        self._known = (best, *(known for known in self._known if known[0] != best[0]))[:_KEPT]
        return best[0]
