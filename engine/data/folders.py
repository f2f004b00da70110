"""A folder that the operator lets runs read."""

import re
import threading
from pathlib import Path
from typing import NamedTuple

from treadle.engine.data.files import announce, files_in, is_binary, read_noted_text
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.passages import Corpus
from treadle.engine.data.tables.readers import TYPED_SUFFIXES
from treadle.grammars.errors import StepError, UsageError


class _File(NamedTuple):
    version: tuple[int, int]
    text: str
    notes: list[str]


class Folder:
    """A granted folder, read as texts that can be searched.

    Only files that its own listing holds can be read, so neither `..` nor a link leads out. Its methods block.
    """

    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        self.root = path.expanduser().resolve()
        if not self.root.is_dir():
            raise UsageError(f"there is no folder {path}")
        self.name = re.sub(r"\W", "_", self.root.name) or "folder"
        self._lock = threading.Lock()
        self._options = options or ReadOptions()
        self._texts: dict[str, _File] = {}
        self._skipped: list[str] = []
        self._skipped_notes: list[str] = []
        self._corpus = Corpus(self.name, [])
        self._refresh()

    def _refresh(self) -> None:
        """Reads the files that have changed. One that cannot be read is an error: a search must not pass over it."""
        texts, skipped = {}, []
        for file in files_in(self.root):
            name = file.relative_to(self.root).as_posix()
            if is_binary(file) or file.suffix.lower() in TYPED_SUFFIXES:
                skipped.append(name)
                continue
            version = (file.stat().st_mtime_ns, file.stat().st_size)
            if not (known := self._texts.get(name)) or known.version != version:
                text, notes = read_noted_text(file, self._options)
                known = _File(version, text, announce(name, notes))
            texts[name] = known
        if skipped != self._skipped:
            others = f", like {len(skipped) - 1:,} more in {self.name}" * (len(skipped) > 1)
            self._skipped = skipped
            self._skipped_notes = announce(skipped[0], [f"left out, as it is no text{others}"]) if skipped else []
        if texts != self._texts:
            self._texts = texts
            self._corpus = Corpus(self.name, [{"name": name, "text": file.text} for name, file in texts.items()])

    def corpus(self, file: str | None = None) -> Corpus:
        """The whole folder as it is now, or one file of it."""
        with self._lock:
            try:
                self._refresh()
            except (UsageError, OSError) as error:
                raise StepError(str(error), retryable=False) from None
            if file is None:
                return self._corpus
            if (name := Path(file).as_posix()) not in self._texts:
                raise StepError(
                    f"{self.name} has no file {file!r}; it has {', '.join(self.names[:10])}", retryable=False
                )
            return Corpus(self.name, self._texts[name].text, place=name)

    @property
    def names(self) -> list[str]:
        return list(self._texts)

    @property
    def notes(self) -> list[str]:
        """What was left out of the folder's files or changed in them when they were last read."""
        return [note for file in self._texts.values() for note in file.notes] + self._skipped_notes
