"""Writes one session's rows of one table, which can be opened at any moment."""

import functools
import os
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from engine.study.disk import make_folder
from engine.study.parquet import GrowingFile, first_row, format_of
from engine.study.paths import table_files, table_path

FILE_BYTES = 1 << 20  # rewriting a file must stay well within the 250 ms in which a row is due


class TableWriter:
    """The newest file grows until it is full, so readers never see a row twice, and no small files pile up.

    A session that is recovered makes all its rows again. Those that are stored already are passed over.
    """

    def __init__(self, study: Path, table: str, session_id: str, schema: pa.Schema, metadata: dict[str, bytes]) -> None:
        self.schema, self._metadata = schema, metadata
        self._path = functools.partial(table_path, study, table, session_id)
        self._stored: Counter[str | None] = Counter()  # rows by reading, since a newer engine may make more readings
        self._open(0, 0)
        for number, path in enumerate(table_files(study, table, session_id)):
            with pq.ParquetFile(path) as file:
                if first_row(file) != self._stored.total():  # left from a recovery before the last copy
                    break
                self._stored.update(_keys(file.read(["reading_id"]), file.metadata.num_rows))
                # It goes on in its last file, as it would have. So if this is a copy of a session that still runs,
                # a later copy replaces that file and doubles no row.
                if format_of(file) == int(metadata["format_version"]) and path.stat().st_size < FILE_BYTES:
                    self._open(number, first_row(file)).take_over()
                else:
                    self._open(number + 1, self._stored.total())

        make_folder(study / table)
        with os.scandir(study / table) as entries:  # an empty table needs a file, to have columns
            self._changed = not any(entry.name.endswith(".parquet") for entry in entries)
        self.write(final=False)

    def add(self, rows: pa.Table) -> None:
        if self._stored:
            rows = rows.filter(pa.array(map(self._is_new, _keys(rows, len(rows))), pa.bool_()))
            self._stored = +self._stored
        if len(rows):
            self._file.groups.append(rows)
            self._changed = True

    def write(self, final: bool) -> None:
        if self._changed or (final and len(self._file.groups) > 1):
            full = final or self._file.size >= FILE_BYTES
            try:
                self._file.write(compact=full)
            except PermissionError:  # Windows replaces no file that a program has open. The next file takes the rows
                if self._file.n_written is None:
                    raise
                rows, self._changed = self._file.unwritten(), False
                self._open(self._number + 1, self._first_row + self._file.n_written)
                if len(rows):
                    self._file.groups, self._changed = [rows], True
                return self.write(final)
            self._changed = False
            if full:
                self._open(self._number + 1, self._first_row + sum(map(len, self._file.groups)))

    def _is_new(self, key: str | None) -> bool:
        self._stored[key] -= 1
        return self._stored[key] < 0

    def _open(self, number: int, first: int) -> GrowingFile:
        self._number, self._first_row = number, first
        self._file = GrowingFile(self._path(number), self.schema, self._metadata | {"first_row": b"%d" % first})
        return self._file


def _keys(rows: pa.Table, count: int) -> list[str | None]:
    return list(rows["reading_id"].to_pylist()) if "reading_id" in rows.column_names else [None] * count
