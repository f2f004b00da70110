"""A folder that the operator lets runs read."""

import re
import threading
from pathlib import Path

from treadle.engine.data.files import files_in, is_binary, read_text
from treadle.engine.data.passages import Corpus
from treadle.grammars.errors import StepError, UsageError


class Folder:
    """Only files that its own listing holds can be read, so neither `..` nor a link leads out. Its methods block."""

    def __init__(self, path: Path) -> None:
        self.root = path.expanduser().resolve()
        if not self.root.is_dir():
            raise UsageError(f"there is no folder {path}")
        self.name = re.sub(r"\W", "_", self.root.name) or "folder"
        self._lock = threading.Lock()
        self._texts: dict[str, tuple[tuple[int, int], str]] = {}
        self._corpus = Corpus(self.name, [])
        self._refresh()

    def _files(self) -> dict[str, Path]:
        return {file.relative_to(self.root).as_posix(): file for file in files_in(self.root) if not is_binary(file)}

    def _refresh(self) -> None:
        """Reads the files that have changed. One that cannot be read is an error: a search must not pass over it."""
        texts = {}
        for name, file in self._files().items():
            version = (file.stat().st_mtime_ns, file.stat().st_size)
            known = self._texts.get(name)
            texts[name] = known if known and known[0] == version else (version, read_text(file))
        if texts != self._texts:
            self._texts = texts
            self._corpus = Corpus(self.name, [{"name": name, "text": text} for name, (_, text) in texts.items()])

    def corpus(self, file: str | None = None) -> Corpus:
        """The whole folder as it is now, or one file of it."""
        with self._lock:
            try:
                self._refresh()
            except (UsageError, OSError) as error:
                raise StepError(str(error), final=True) from None
            if file is None:
                return self._corpus
            if (name := Path(file).as_posix()) not in self._texts:
                raise StepError(f"{self.name} has no file {file!r}; it has {', '.join(self.names[:10])}", final=True)
            return Corpus(self.name, self._texts[name][1], place=name)

    @property
    def names(self) -> list[str]:
        return list(self._texts)
