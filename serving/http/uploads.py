"""Files that are sent with a request, and become its inputs."""

import asyncio
import base64
import logging
import multiprocessing
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from treadle.engine.core.large import PIECE
from treadle.engine.core.requests import RunRequest
from treadle.engine.data import files
from treadle.engine.data.options import ReadOptions
from treadle.engine.data.table import as_variable
from treadle.grammars.errors import UsageError
from treadle.grammars.instructions import Closed

_READERS = ThreadPoolExecutor(4, thread_name_prefix="treadle-upload")
"""Each thread waits for the process that reads one request's files."""
_NAME_BYTES = 255


def _file_name(name: str) -> str:
    if not name.strip(".") or "/" in name or "\0" in name or len(name.encode()) > _NAME_BYTES:
        raise ValueError(f"give the file's name without its folder, in at most {_NAME_BYTES} bytes")
    return name


def _decoded(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("give the file's content in base64")
    parts, rest = [], ""
    try:
        for at in range(0, len(text), PIECE):
            bare = rest + "".join(text[at : at + PIECE].split())
            whole = len(bare) - len(bare) % 4 if at + PIECE < len(text) else len(bare)
            parts.append(base64.b64decode(bare[:whole], validate=True))
            rest = bare[whole:]
        return b"".join(parts)
    except ValueError:
        raise ValueError("it is not base64") from None


class Upload(Closed):
    """A file, which is read as `--input` reads it."""

    name: Annotated[str, AfterValidator(_file_name)] = Field(description="Its suffix says what kind of file it is.")
    data: Annotated[bytes, BeforeValidator(_decoded, json_schema_input_type=str)] = Field(description="In base64.")
    reading: ReadOptions = Field(default_factory=ReadOptions)


async def with_uploads(request: RunRequest, uploads: Mapping[str, Upload]) -> tuple[RunRequest, list[str]]:
    """The request with each file as an input, and the notes on what was left out of the files or changed.

    They are read in a process of their own, so that a file can neither hold up the server nor crash it.
    """
    if shared := request.inputs.keys() & uploads.keys():
        raise UsageError(f"an input and an upload are both named {min(shared)}")
    inputs, notes = await asyncio.wrap_future(_READERS.submit(_read_apart, uploads))
    names = {name: upload.name for name, upload in uploads.items()} if request.evidence else {}
    return request.model_copy(update={"inputs": request.inputs | inputs, "files": names | request.files}), notes


def _read_apart(uploads: Mapping[str, Upload]) -> tuple[dict[str, Any], list[str]]:
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, logging.disable) as reader:
        try:
            return reader.submit(_read, uploads, folder).result()
        except BrokenProcessPool:
            names = ", ".join(upload.name for upload in uploads.values())
            raise UsageError(f"cannot read {names}: the reader ran out of memory or crashed") from None


def _read(uploads: Mapping[str, Upload], folder: str) -> tuple[dict[str, Any], list[str]]:
    inputs, notes = {}, []
    for name, upload in uploads.items():
        path = Path(folder, upload.name)
        load = files.load_table if path.suffix.lower() in files.TABLE_SUFFIXES else files.load
        try:
            with files.reading(path):
                path.write_bytes(upload.data)
                inputs[name] = as_variable(value := load(path, **upload.reading.model_dump()))
        except UsageError as error:
            raise UsageError(str(error).replace(f"{folder}/", "")) from None
        notes += files.notes_of(value)
    return inputs, notes
