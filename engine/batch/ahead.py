"""Rows that are finished before their turn in the output."""

import pickle
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from treadle.engine.batch.summary import Certificate


class Ahead:
    """The results of such rows, and the certificate of those that a classifier gave, in a job's database."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute("CREATE TABLE IF NOT EXISTS ahead (number INTEGER PRIMARY KEY, digest TEXT, result BLOB)")
        connection.execute("CREATE TABLE IF NOT EXISTS certificate (data TEXT)")

    def get(self, number: int, digest: str) -> dict[str, Any] | None:
        query = "SELECT result FROM ahead WHERE number = ? AND digest = ?"
        found = self._connection.execute(query, (number, digest)).fetchone()
        return from_json(found[0]) if found else None

    def put(self, rows: Iterable[tuple[int, str, Mapping[str, Any]]], certificate: Certificate | None = None) -> None:
        """Keeps each row's number, digest and result, all or none."""
        with self._connection:
            packed = ((number, digest, to_json(result)) for number, digest, result in rows)
            self._connection.executemany("INSERT OR REPLACE INTO ahead VALUES (?, ?, ?)", packed)
            if certificate:
                self._connection.execute("INSERT INTO certificate VALUES (?)", (certificate.model_dump_json(),))

    @property
    def certificate(self) -> Certificate | None:
        found = self._connection.execute("SELECT data FROM certificate").fetchone()
        return Certificate.model_validate_json(found[0]) if found else None

    def drop_until(self, number: int) -> None:
        self._connection.execute("DELETE FROM ahead WHERE number <= ?", (number,))

    def clear(self) -> None:
        self._connection.execute("DELETE FROM ahead")
        self._connection.execute("DELETE FROM certificate")


class InOrder[T]:
    """Takes entries in any order, and gives them in the order of their places. Those far ahead wait on disk."""

    def __init__(self, room: int) -> None:
        self._room, self._next = room, 0
        self._near: dict[int, T] = {}
        self._far = sqlite3.connect("", check_same_thread=False)
        self._far.execute("CREATE TABLE entries (place INTEGER PRIMARY KEY, entry BLOB)")

    def put(self, place: int, entry: T) -> bool:
        """Says whether the entry is far ahead."""
        if is_far := place >= self._next + self._room:
            self._far.execute("INSERT INTO entries VALUES (?, ?)", (place, pickle.dumps(entry)))
        else:
            self._near[place] = entry
        return is_far

    def take(self) -> list[T]:
        """Some of the entries whose turn it is, and none only if there are none."""
        ready: list[T] = []
        while len(ready) < self._room:
            if self._next in self._near:
                ready.append(self._near.pop(self._next))
            elif far := self._far.execute("SELECT entry FROM entries WHERE place = ?", (self._next,)).fetchone():
                ready.append(pickle.loads(far[0]))
            else:
                break
            self._next += 1
        return ready

    def close(self) -> None:
        self._far.close()
