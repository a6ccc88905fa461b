"""The readings that a report is about."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine import study as layout
from engine.arrays import Floats, Ints
from engine.corrections import counted_readings, kind_of, most_real
from engine.tables import schema_of

FEATURES = {
    "time_spent_s": "Dwell on the image (s)",
    "max_patch_s": "Longest patch (s)",
    "unique_patches": "Unique patches",
    "diffusivity": "Diffusivity",
    "n_fixations": "Fixations",
    "duration_mean_s": "Mean fixation (s)",
}
SCHEMA = schema_of(
    dict.fromkeys(("reading_id", "session_id", "reader_id", "image_id", "origin", "abstain_reason"), str)
    | dict.fromkeys(("slice", "width_px", "height_px", "reader_label", "weak_label"), int)
    | dict.fromkeys(("start_s", "end_s", "valid_share", "rate_hz", "rms_s2s_deg", "p_abnormal", *FEATURES), float)
    | {"flags": list[str]}
)


class Readings:
    """Superseded readings are left out, and so are simulated and mouse readings beside real ones."""

    def __init__(self, study: Path) -> None:
        found = counted_readings(study, SCHEMA.names)
        present = set(found.column_names)  # a graph may lack some nodes
        table = pa.table({name: found[name] if name in present else pa.nulls(len(found)) for name in SCHEMA.names})
        rows = most_real(table.cast(SCHEMA))
        self.kind: str = rows["kind"][0].as_py() if len(rows) else "real"
        self.other_kinds = Counter(kind for kind in map(kind_of, found["origin"].to_pylist()) if kind != self.kind)
        self.n_superseded = len(layout.read_table(study, "readings", ["reading_id"])) - len(found)

        unflagged = pc.equal(pc.list_value_length(rows["flags"]), 0)
        usable = pc.and_(unflagged, pc.greater(rows["time_spent_s"], 0).fill_null(True))
        look = pc.replace_substring_regex(rows["reading_id"], r"-s\d+$", "")
        self.rows = rows.append_column("usable", usable).append_column("look", look)  # one per image or slice
        self.clean = self.rows.filter(usable)
        # The slices of a stack's reading share its times and quality, so one row, usable if any is, stands for all.
        order = np.argsort(-numbers(self.rows, "usable"), kind="stable")
        self.looks = self.rows.take(order[np.unique(codes(look)[order], return_index=True)[1]])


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
