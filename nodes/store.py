"""Writes rows to the study's Parquet tables, which can be opened at any moment."""

import functools
import hashlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from engine import journal, study, wire
from engine.messages import Reading, Row
from engine.node import Node, Run
from engine.session import analysis_nodes

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_ROWS = 2000
FILE_BYTES = 1 << 20  # rewriting a file must stay well within the 250 ms in which a row is due
MAX_GROUPS = 16


class Store(Node):
    takes = (Reading, Row)

    def start(self, run: Run) -> None:
        from engine import tables

        self._readings: list[Reading] = []
        self._rows: dict[str, list[dict[str, Any]]] = {}
        metadata = _provenance(run)
        self._files = {
            name: _SessionFiles(run, name, schema, metadata) for name, schema in tables.schemas(run.graph).items()
        }

    def process(self, message: Reading | Row) -> tuple[()]:
        if isinstance(message, Reading):
            self._readings.append(msgspec.structs.replace(message, trail=message.trail[:0].copy()))
        else:
            self._rows.setdefault(f"{message.topic}s", []).append(message.values)
        if len(self._readings) >= BATCH_ROWS:
            self.idle(final=True)
        return ()

    def idle(self, final: bool = False) -> None:
        try:
            self._write(final)
        except OSError as error:
            self.alarm_text = f"The study cannot be written ({error.strerror}). Rows wait in memory until it can."
        else:
            self.alarm_text = ""

    def finish(self) -> tuple[()]:
        for _ in range(20):  # on Windows, a reader that has a file open holds up its replacement
            try:
                self._write(final=True)
                return ()
            except PermissionError:
                time.sleep(0.1)
        self._write(final=True)
        return ()

    def _write(self, final: bool) -> None:
        from engine import tables

        if self._readings:
            self._files["fixations"].add(tables.fixation_table(self._readings))
            self._rows["readings"], self._readings = [reading.row for reading in self._readings], []
        for name, files in self._files.items():
            if rows := self._rows.pop(name, None):
                files.add(tables.row_table(rows, files.schema))
        for files in self._files.values():  # fixations first, so that a stored reading has them
            files.write(final)


class _SessionFiles:
    """One session's part of one table.

    The newest file is replaced by a longer one until it is full, so readers never see a row twice or miss a
    file, and no small files pile up. A reader may open a file again and go by the footer that it read before,
    so every page stays where it is: compacted row groups are written after those that they replace.
    """

    def __init__(self, run: Run, table: str, schema: "pa.Schema", metadata: dict[str, bytes]) -> None:
        import pyarrow.parquet as pq

        self.schema, self._metadata = schema, metadata
        self._path = functools.partial(study.table_path, run.study, table, run.session_id)
        self._number = self._first_row = self._skip = 0
        self._groups: list[pa.Table] = []
        self._pages = self._replaced = b""  # all of the file's pages, and those of them that are not in `_groups`

        # A recovered session goes on in its last file, as it would have. So if this is a copy of a session
        # that still runs, a later copy replaces that file and doubles no row.
        for path in study.table_files(run.study, table, run.session_id):
            with pq.ParquetFile(path) as file:
                if study.first_row(file) != self._skip:  # left from a recovery before the last copy
                    break
                self._number, self._first_row = self._number + len(self._groups), self._skip
                self._groups, self._pages = [file.read()], _pages(path.read_bytes())
            self._skip += len(self._groups[0])
        self._replaced = self._pages
        if len(self._pages) >= FILE_BYTES:
            self._next_file()

        (run.study / table).mkdir(exist_ok=True)
        with os.scandir(run.study / table) as entries:  # an empty table needs a file, to have columns
            self._changed = not any(entry.name.endswith(".parquet") for entry in entries)
        self.write(final=False)

    def add(self, table: "pa.Table") -> None:
        skipped = min(self._skip, len(table))
        self._skip -= skipped
        if len(table) > skipped:
            self._groups.append(table.slice(skipped))
            self._changed = True

    def write(self, final: bool) -> None:
        if not self._changed and not (final and len(self._groups) > 1):
            return
        import pyarrow as pa

        full = final or len(self._pages) >= FILE_BYTES
        if len(self._groups) > (1 if full else MAX_GROUPS):
            self._groups, self._replaced = [pa.concat_tables(self._groups).combine_chunks()], self._pages
        data = self._encode()
        study.write_whole(self._path(self._number), data)
        self._pages, self._changed = _pages(data), False
        if full:
            self._next_file()

    def _next_file(self) -> None:
        self._number, self._first_row = self._number + 1, self._first_row + sum(map(len, self._groups))
        self._groups, self._pages, self._replaced = [], b"", b""

    def _encode(self) -> bytes:
        """Dictionaries of measurements, statistics and Arrow's own schema would double the time and the footer."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        repeating = [field.name for field in self.schema if field.type == pa.string()] + ["dwell_s.list.element"]
        options = {"use_dictionary": repeating, "write_statistics": ["reading_id"], "store_schema": False}
        buffer = pa.BufferOutputStream()
        with pq.ParquetWriter(buffer, self.schema, **options) as writer:
            writer.add_key_value_metadata(self._metadata | {"first_row": str(self._first_row)})
            buffer.write(self._replaced)
            for group in self._groups:
                writer.write_table(group)
        return bytes(buffer.getvalue())


def _pages(parquet: bytes) -> bytes:
    """A file is 4 magic bytes, the pages, the footer, the footer's length in 4 bytes, and the magic again."""
    return parquet[4 : -8 - int.from_bytes(parquet[-8:-4], "little")]


def _provenance(run: Run) -> dict[str, bytes]:
    """Settings and model hashes, without the paths of this machine."""
    header = journal.header(study.journal_path(run.study, run.session_id))
    settings, hashes = {}, {}
    for name in analysis_nodes(run.graph):
        spec = run.graph.nodes[name]
        settings[name] = {"use": spec.use, **spec.settings}
        if isinstance(spec.settings.get("model"), str):
            settings[name]["model"] = Path(spec.settings["model"]).name
        if header.gathered.get(name) is not None:
            hashes[name] = hashlib.sha256(wire.encode(header.gathered[name])).hexdigest()
    return {
        "format_version": str(journal.FORMAT_VERSION).encode(),
        "engine_version": header.engine_version.encode(),
        "settings": msgspec.json.encode({"screen": run.graph.screen, "nodes": settings}),
        "model_hashes": msgspec.json.encode(hashes),
    }
