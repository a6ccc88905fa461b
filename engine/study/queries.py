"""Whole tables of a study, and the rows of them that count."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from engine.study import format1
from engine.study.catalogue import Identities
from engine.study.columns import FIXED_TABLES
from engine.study.order import oldest_first
from engine.study.paths import MASK_FOLDER, table_files
from engine.study.tables import concat_rows, read_files, table_parts

KEYS = {"readings": ("reading_id", "image_id"), "cases": ("case_key", "case_id")}  # of a row, and of what was read


def read(study: Path, table: str, columns: Sequence[str] | None = None, files: list[Path] | None = None) -> pa.Table:
    """All rows, or those of some `files`."""
    derived = format1.derive(study, table) if files is None and table in format1.NEW_TABLES else []
    parts = [part.select([n for n in columns or part.column_names if n in part.column_names]) for part in derived]
    if (files := table_files(study, table) if files is None else files) or not parts:
        parts.append(read_files(files, columns))
    return with_existing_masks(study, concat_rows(parts))


def with_existing_masks(study: Path, rows: pa.Table) -> pa.Table:
    """A reading is stored before its mask is made, which may fail. Then its `mask_path` is left empty."""
    if "mask_path" not in rows.column_names or rows["mask_path"].null_count == len(rows):
        return rows
    names = os.listdir(folder) if (folder := study / MASK_FOLDER).is_dir() else []  # noqa: PTH208
    exists = pc.is_in(rows["mask_path"], pa.array([f"{MASK_FOLDER}/{name}" for name in names], pa.string()))
    return _replaced(rows, "mask_path", pc.if_else(exists, rows["mask_path"], None))


def counted(
    study: Path,
    table: str,
    columns: Sequence[str] | None = None,
    files: list[Path] | None = None,
    practice: bool = False,
) -> pa.Table:
    """`readings` or `cases`, without what a later row supersedes, and with each image under its usual id.

    The oldest session comes first, so that a reader's last row is their latest.
    """
    key, name = KEYS[table]
    needed = key, "session_id", "supersedes", "practice"
    extra = [column for column in needed if columns is not None and column not in columns]
    rows = read(study, table, None if columns is None else [*columns, *extra], files)
    if "supersedes" in rows.column_names and rows["supersedes"].null_count < len(rows):
        rows = rows.filter(pc.invert(pc.is_in(rows[key], pc.list_flatten(rows["supersedes"]))))
    if len(rows) and not practice:
        rows = rows.filter(pc.invert(rows["practice"]))
    sessions = pc.unique(rows["session_id"]).to_pylist() if len(rows) else []
    if len(sessions) > 1 and (ordered := oldest_first(study, sessions)) != sessions:
        rows = rows.take(pc.sort_indices(pc.index_in(rows["session_id"], pa.array(ordered))))
    named = [column for column in {name, "case_id"} if column in rows.column_names]
    if len(rows) and named and (identities := Identities(study)).renames:
        for column in named:
            usual = map(identities.usual_id, rows[column].to_pylist(), rows[key].to_pylist())
            rows = _replaced(rows, column, pa.array(usual, pa.string()))
    return rows.select([column for column in rows.column_names if column not in extra])


def fixations_of(study: Path, readings: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Those of these readings, with their `reading_id`. All of the table may not fit in memory."""
    parts = [FIXED_TABLES["fixations"].empty_table().select(["reading_id", *columns])]
    sessions = readings.group_by("session_id", use_threads=False).aggregate([("reading_id", "list")])
    for session_id, ids in zip(sessions["session_id"].to_pylist(), sessions["reading_id_list"], strict=True):
        for part in table_parts(table_files(study, "fixations", session_id), parts[0].column_names):
            parts.append(part.filter(pc.is_in(part["reading_id"], ids.values)))
    return concat_rows(parts)


def _replaced(rows: pa.Table, column: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(column), column, values)
