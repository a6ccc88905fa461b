"""Writes rows to the study's Parquet tables, which can be opened at any moment."""

import hashlib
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
FILE_BYTES = 4 << 20  # rewriting a file must stay well within the 250 ms in which a row is due
MAX_GROUPS = 16


class Store(Node):
    takes = (Reading, Row)

    def start(self, run: Run) -> None:
        from engine import tables

        self._notify, self._blocked = run.notify, False
        self._readings: list[Reading] = []
        self._rows: dict[str, list[dict[str, Any]]] = {}
        metadata = _provenance(run)
        self._files = {
            name: _SessionFiles(run.study / name, run.session_id, schema.with_metadata(metadata))
            for name, schema in tables.schemas(run.graph).items()
        }

    def process(self, message: Reading | Row) -> tuple[()]:
        if isinstance(message, Reading):
            self._readings.append(msgspec.structs.replace(message, trail=message.trail[:0].copy()))
        else:
            self._rows.setdefault(f"{message.topic}s", []).append(message.values)
        if len(self._readings) >= BATCH_ROWS:
            self.idle()
        return ()

    def idle(self) -> None:
        try:
            self._write(final=False)
        except OSError as error:
            if not self._blocked:
                self._notify(f"The study cannot be written ({error.strerror}). Rows wait in memory until it can.")
            self._blocked = True
        else:
            self._blocked = False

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
    file, and no small files pile up. Until it is compacted, its earlier bytes stay as they are, which keeps
    a dataset that was opened before readable.
    """

    def __init__(self, folder: Path, session_id: str, schema: "pa.Schema") -> None:
        import pyarrow.parquet as pq

        self.schema, self._stem = schema, folder / session_id
        self._groups: list[pa.Table] = []
        folder.mkdir(exist_ok=True)
        earlier = study.table_files(folder.parent, folder.name, session_id)
        self._skip = sum(pq.read_metadata(path).num_rows for path in earlier)  # when a session is recovered
        self._number, self._changed = len(earlier), not earlier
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
        import pyarrow.parquet as pq

        full = sum(group.nbytes for group in self._groups) >= FILE_BYTES
        if self._groups and (final or full or len(self._groups) > MAX_GROUPS):
            self._groups = [pa.concat_tables(self._groups).combine_chunks()]
        buffer = pa.BufferOutputStream()
        with pq.ParquetWriter(buffer, self.schema) as writer:
            for group in self._groups:
                writer.write_table(group)
        study.write_whole(Path(f"{self._stem}.{self._number:05d}.parquet"), buffer.getvalue())
        self._changed = False
        if full:
            self._number, self._groups = self._number + 1, []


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
