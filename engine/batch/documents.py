"""A folder of documents as the rows of a job. Each is read only when its turn comes."""

import hashlib
import threading
from collections.abc import Iterator
from pathlib import Path

from treadle.engine.data import files
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.tables.readers import Row

FILE, TEXT = "file", "text"
"""The column of a document's name, and the variable that holds its text."""


class Documents:
    """The files in a folder, at any depth, apart from the job's own output."""

    def __init__(self, folder: Path, options: ReadOptions, output: Path | None) -> None:
        self._folder, self._options, self._lock = folder, options, threading.Lock()
        found = (path for path in files.files_in(folder) if not output or path.resolve() != output.resolve())
        self._names = [path.relative_to(folder).as_posix() for path in found]

    def rows(self) -> Iterator[Row]:
        return (Row(number, {FILE: name}, {FILE: name}) for number, name in enumerate(self._names, 1))

    def digest(self, name: str) -> str:
        """A hash of a file's name and content."""
        try:
            with (self._folder / name).open("rb") as file:
                return hashlib.file_digest(file, lambda: hashlib.sha256(f"{name}\0".encode())).hexdigest()[:16]
        except OSError:  # reading it gives the row its error
            return "0" * 16

    def read(self, name: str) -> tuple[str, list[str]]:
        """A file's text, and the notes on what was left out of it. Raises UsageError."""
        with self._lock:  # the PDF library takes one caller at a time
            text, notes = files.read_noted_text(self._folder / name, self._options)
        return text, files.announce(name, notes)
