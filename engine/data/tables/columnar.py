"""Reads Parquet and Arrow files, whose columns have their types already."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from treadle.engine.data.tables.arrow import normalised, numbered_rows
from treadle.engine.data.tables.readers import Row


class ColumnarFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.delimiter = ","
        self.notes: list[str] = []
        with pa.OSFile(str(path)) as file:
            self.names: list[str] = normalised(self._reader(file).schema.empty_table()).column_names

    def _reader(self, file: pa.NativeFile) -> pa.RecordBatchReader:
        if self._path.suffix.lower() == ".parquet":
            parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
            return pa.RecordBatchReader.from_batches(parquet.schema_arrow, parquet.iter_batches())
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        if is_stream:
            return pa.ipc.open_stream(file)
        ipc = pa.ipc.open_file(file)
        return pa.RecordBatchReader.from_batches(ipc.schema, map(ipc.get_batch, range(ipc.num_record_batches)))

    def arrow(self) -> pa.Table:
        with pa.OSFile(str(self._path)) as file:
            return normalised(self._reader(file).read_all())

    def __iter__(self) -> Iterator[Row]:
        with pa.OSFile(str(self._path)) as file:
            yield from numbered_rows(normalised(pa.table(batch)) for batch in self._reader(file))
