"""A Parquet file that grows while others read it. Only this file knows how Parquet lays out its bytes.

Parquet cannot be appended to, so the file is replaced by a longer one. A reader such as `pyarrow.dataset` may open
it again and go by the footer that it read before. So every page must stay where it is, and compacted row groups
are written after the pages that they replace.
"""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from engine.study.disk import HELD_S
from engine.study.paths import write_whole

MAX_GROUPS = 16


def first_row(file: pq.ParquetFile) -> int:
    """How many rows its session has in earlier files."""
    return int((file.metadata.metadata or {}).get(b"first_row", 0))


def format_of(file: pq.ParquetFile) -> int | None:
    version = (file.metadata.metadata or {}).get(b"format_version")
    return int(version) if version else None


class GrowingFile:
    def __init__(self, path: Path, schema: pa.Schema, metadata: dict[str, bytes]) -> None:
        self.path, self._schema, self._metadata = path, schema, metadata
        self.groups: list[pa.Table] = []  # append to it, then call `write`
        self.n_written: int | None = None  # rows on disk, once the file is there
        self._pages = self._replaced = b""  # all of the file's pages, and those that no longer hold a group

    @property
    def size(self) -> int:
        return len(self._pages)

    def take_over(self) -> None:
        """Go on in the file that is already there."""
        with pq.ParquetFile(self.path) as file:
            self.groups, self.n_written = [file.read()], file.metadata.num_rows
        self._pages = self._replaced = _pages(self.path.read_bytes())

    def write(self, compact: bool) -> None:
        if len(self.groups) > (1 if compact else MAX_GROUPS):
            self.groups, self._replaced = [pa.concat_tables(self.groups).combine_chunks()], self._pages
        data = self._encode()
        write_whole(self.path, data, HELD_S if self.n_written is None else 0)  # its caller need not wait for a reader
        self._pages, self.n_written = _pages(data), sum(map(len, self.groups))

    def unwritten(self) -> pa.Table:
        return pa.concat_tables([self._schema.empty_table(), *self.groups]).slice(self.n_written or 0)

    def _encode(self) -> bytes:
        """Dictionaries of measurements, statistics and Arrow's own schema would double the time and the footer."""
        repeating = [field.name for field in self._schema if field.type == pa.string()] + ["dwell_s.list.element"]
        options = {"use_dictionary": repeating, "write_statistics": ["reading_id"], "store_schema": False}
        buffer = pa.BufferOutputStream()
        with pq.ParquetWriter(buffer, self._schema, **options) as writer:
            writer.add_key_value_metadata(self._metadata)
            buffer.write(self._replaced)  # behind the writer's back, which takes its offsets from the buffer
            for group in self.groups:
                writer.write_table(group)
        return bytes(buffer.getvalue())


def _pages(parquet: bytes) -> bytes:
    """A file is 4 magic bytes, the pages, the footer, the footer's length in 4 bytes, and the magic again."""
    return parquet[4 : -8 - int.from_bytes(parquet[-8:-4], "little")]
