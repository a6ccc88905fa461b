"""Rows of a fixation table as the fixations of a reading."""

import numpy as np

from engine.arrays import Floats, Records
from engine.messages import FIXATION
from nodes.jit import kernel


@kernel
def table_rows(
    x: Floats, y: Floats, duration_s: Floats, start_s: Floats | None, pieces: Floats | None, next_id: int
) -> tuple[Records, float, float, int]:
    """The rows, their first and last moment, and the next free id. Without `start_s` each follows the last."""
    rows, end_s, first_s, last_s = np.zeros(len(x), FIXATION), 0.0, np.inf, -np.inf
    for i in range(len(x)):
        if pieces is None or i == 0 or pieces[i] != pieces[i - 1]:
            next_id += 1
        row = rows[i]
        row["fixation_id"], row["duration_s"] = next_id - 1, duration_s[i]
        row["start_s"] = end_s if start_s is None else start_s[i]
        row["end_s"] = end_s = row["start_s"] + duration_s[i]
        row["x"], row["y"], row["on_image"] = x[i], y[i], 0 <= x[i] <= 1 and 0 <= y[i] <= 1
        row["x_screen_px"] = row["y_screen_px"] = row["image_px_per_deg"] = np.nan
        row["pupil_mm"] = row["pupil_au"] = row["distance_mm"] = np.nan
        first_s, last_s = min(first_s, row["start_s"]), max(last_s, end_s)
    return rows, first_s, last_s, next_id
