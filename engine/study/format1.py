"""Shows the tables of format 1 as those of today. Their files stay as they are.

Format 1 knew one image at a time, so each reading is a case of its own. It kept no notes, saccades or blinks.
"""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from engine.study.columns import FIXED_TABLES, schema_of
from engine.study.parquet import format_of
from engine.study.paths import session_of_file, table_files, whole_id

NEW_TABLES = ("cases", *FIXED_TABLES.keys() - {"fixations"})
_SHARED = ("session_id", "reader_id", "start_s", "end_s", "origin", "flags", "valid_share", "rate_hz", "rms_s2s_deg")
_LABEL = ("p_abnormal", "weak_label", "abstain_reason", "label_threshold")
_OF_CASES = (*_SHARED, "reader_label", "supersedes", "time_spent_s", "n_fixations", *_LABEL)


def read_file(path: Path, file: pq.ParquetFile, columns: Sequence[str] | None) -> pa.Table:
    """With the columns that say which case and reader a row belongs to."""
    if path.parent.name not in ("readings", "fixations"):
        return file.read(columns, use_threads=False)
    rows = file.read(columns and list({*columns, "reading_id", "image_id"}), use_threads=False)
    ids, added = rows["reading_id"].to_pylist(), {"case_id": rows["image_id"]}
    if path.parent.name == "readings":
        added |= {"case_key": pa.array(map(whole_id, ids), pa.string())}
        added |= dict.fromkeys(("practice", "glimpsed"), pa.repeat(False, len(ids)))
    elif columns is None or "reader_id" in columns:
        readers = {row["reading_id"]: row["reader_id"] for row in _readings(path.parents[1], path, ["reader_id"])}
        added["reader_id"] = pa.array(map(readers.get, ids), pa.string())
    for name, values in added.items():
        rows = rows.append_column(name, values)
    return rows if columns is None else rows.select([name for name in columns if name in rows.column_names])


def derive(study: Path, table: str) -> list[pa.Table]:
    """One of NEW_TABLES, for the sessions that were stored without it. A session that was recovered has it."""
    done = set(map(session_of_file, table_files(study, "cases")))
    firsts = {session_of_file(path): path for path in reversed(table_files(study, "readings"))}
    parts = []
    for path in sorted(path for session_id, path in firsts.items() if session_id not in done):
        with pq.ParquetFile(path) as file:
            if format_of(file) != 1:
                continue
            known = file.schema_arrow
        rows = _readings(study, path, ["image_id", "slice", *_OF_CASES])
        stacks = [list(own) for _, own in groupby(rows, lambda row: whole_id(row["reading_id"]))]
        if table == "cases":
            own = schema_of({"case_key": str, "case_id": str, "condition": str, "practice": bool, "n_images": int})
            schema = pa.schema([*own, *(known.field(name) for name in _OF_CASES if name in known.names)])
            parts.append(pa.Table.from_pylist(list(map(_case, stacks)), schema))
        else:
            found = [remark for stack in stacks for remark in _remarks(stack, table)]
            parts.append(pa.Table.from_pylist(found, FIXED_TABLES[table]))
    return parts


def _readings(study: Path, beside: Path, columns: list[str]) -> list[dict[str, Any]]:
    """Those of the session that the file `beside` belongs to."""
    rows = []
    for path in table_files(study, "readings", session_of_file(beside)):
        with pq.ParquetFile(path) as file:
            rows += file.read(["reading_id", *columns]).to_pylist()
    return rows


def _case(slices: list[dict[str, Any]]) -> dict[str, Any]:
    first, labels = slices[0], [row["reader_label"] for row in slices if row["reader_label"] is not None]
    case = first | {"case_key": whole_id(first["reading_id"]), "case_id": first["image_id"], "n_images": 1}
    case |= {"practice": False, "reader_label": max(labels, default=None)}
    case["supersedes"] = first["supersedes"] and sorted(set(map(whole_id, first["supersedes"])))
    if len(slices) > 1:
        case |= dict.fromkeys((*_LABEL, "n_fixations")) | {"abstain_reason": "stack stored in format 1"}
        case["time_spent_s"] = sum(row.get("time_spent_s") or 0 for row in slices)
    return case


def _remarks(slices: list[dict[str, Any]], table: str) -> list[dict[str, Any]]:
    case = _case(slices)
    case |= {"t_s": case["end_s"], "image_id": None}
    if table == "answers" and case["reader_label"] is not None:
        return [case | {"question": "label", "value": str(case["reader_label"])}]
    marked = [row for row in slices if table == "marks" and row["slice"] is not None and row["reader_label"]]
    return [case | {"image_id": row["image_id"], "slice": row["slice"]} for row in marked]
