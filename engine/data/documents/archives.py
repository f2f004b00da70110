"""Guards against zip files, such as Word files and workbooks, that unpack to more than memory holds."""

import io
import zipfile

MAX_UNPACKED_BYTES = 1_000_000_000


def check_unpacked_size(data: bytes) -> None:
    """Raises ValueError if a zip file unpacks to more than `MAX_UNPACKED_BYTES`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
