"""The cases that a report is about."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.app.summary import noun_for
from engine.arrays import Floats, Ints
from engine.corrections import counted_cases, counted_readings, kind_of, most_real
from engine.runtime.access import read_table

FEATURES = {
    "time_spent_s": "Dwell on the image (s)",
    "max_patch_s": "Longest patch (s)",
    "unique_patches": "Unique patches",
    "diffusivity": "Diffusivity",
    "n_fixations": "Fixations",
    "duration_mean_s": "Mean fixation (s)",
}
OF_CASE = (
    *("case_key", "case_id", "condition", "session_id", "reader_id", "origin", "n_images", "start_s", "end_s", "flags"),
    *("valid_share", "rate_hz", "rms_s2s_deg", "time_spent_s", "n_fixations"),
    *("reader_label", "weak_label", "p_abnormal", "abstain_reason"),
)
OF_READING = (
    *("reading_id", "image_id", "slice", "width_px", "height_px", "window_center", "window_width"),
    *(name for name in FEATURES if name not in OF_CASE),
)


class Counted:
    """A row for each look at a case, so a stack or an exam counts once.

    What only an image has, such as its features, comes from the image or slice that was looked at longest.
    Superseded and practice cases are left out, and so are simulated and mouse cases beside real ones.
    """

    def __init__(self, study: Path) -> None:
        found = _with(counted_cases(study, OF_CASE), OF_CASE)
        rows = most_real(found)
        self.kind: str = rows["kind"][0].as_py() if len(rows) else "real"
        self.other_kinds = Counter(kind for kind in map(kind_of, found["origin"].to_pylist()) if kind != self.kind)
        self.n_left_out = len(read_table(study, "cases", ["case_key"])) - len(found)
        self.noun = noun_for(rows["n_images"].to_pylist())
        self.rows = self.clean = rows
        if not len(rows):
            return

        columns = "case_key", "time_spent_s", *OF_READING
        readings = _with(counted_readings(study, columns), columns)
        self.readings = readings.filter(pc.is_in(readings["case_key"], rows["case_key"]))
        longest = self.readings.take(np.argsort(-numbers(self.readings, "time_spent_s"), kind="stable"))
        main = longest.take(pc.index_in(rows["case_key"], longest["case_key"]))
        for name in OF_READING:
            rows = rows.append_column(name, main[name])
        usable = pc.and_(pc.equal(pc.list_value_length(rows["flags"]), 0), pc.greater(rows["time_spent_s"], 0))
        self.rows = rows.append_column("usable", usable)
        self.clean = self.rows.filter(usable)


def _with(rows: pa.Table, columns: Sequence[str]) -> pa.Table:
    """A graph may lack the nodes that make some of them."""
    present, empty = set(rows.column_names), pa.nulls(len(rows), pa.float64())
    return pa.table({name: rows[name] if name in present else empty for name in columns})


def task_name(row: dict[str, Any]) -> str:
    """A case that is read under two conditions is two tasks."""
    return f"{row['case_id']} ({row['condition']})" if row["condition"] else str(row["case_id"])


def numbers(table: pa.Table, column: str) -> Floats:
    """NaN where a value is missing."""
    return np.asarray(table[column].cast(pa.float64()).to_numpy())


def codes(*columns: pa.ChunkedArray) -> Ints:
    """Equal numbers from 0 for rows that are equal in these columns. Null is a value like any other."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        encoded = column.combine_chunks().dictionary_encode("encode")
        key = key * len(encoded.dictionary) + encoded.indices.to_numpy()
    return np.unique(key, return_inverse=True)[1]


def median(values: Floats) -> float | None:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else None
