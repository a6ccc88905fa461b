"""What the eyes do between fixations: saccades and blinks."""

import math

import numpy as np

from engine.arrays import Floats, Records
from engine.messages import BLINK, SACCADE
from nodes.fixations.angles import Geometry, seen_from, sine_squared
from nodes.jit import kernel

MIN_BLINK_S, MAX_BLINK_S = 0.075, 0.5  # a shorter loss of gaze is a dropout, and a longer one a look away
MIN_LOST_INTERVALS = 2.5  # at a low rate, one missing sample is no blink
MAX_SACCADE_S = 0.2  # twice as long as one across a whole screen takes


@kernel
def losses(valid_s: float, t: Floats, x: Floats) -> tuple[Records, float]:
    """The stretches without gaze, as BLINK rows, and the time of the last valid sample. `valid_s` is that so far."""
    found, n = np.empty(len(t), BLINK), 0
    for i in range(len(t)):
        if not np.isnan(x[i]):
            if t[i] - valid_s >= MIN_BLINK_S:
                found[n]["start_s"], found[n]["end_s"], found[n]["duration_s"] = valid_s, t[i], t[i] - valid_s
                n += 1
            valid_s = t[i]
    return found[:n], valid_s


@kernel
def between_fixations(
    rows: Records, lost: Records, interval_s: float, geometry: Geometry, assumed_mm: float
) -> tuple[Records, Records]:
    """The saccades and the blinks of a case, from its FIXATION rows and its `losses`, both in time order."""
    saccades, blinks, gaps = np.empty(len(rows), SACCADE), np.empty(len(lost), BLINK), np.empty(len(lost), BLINK)
    n_saccades = n_blinks = n_gaps = next_gap = 0
    for loss in lost:
        if loss["duration_s"] > MIN_LOST_INTERVALS * interval_s:
            gaps[n_gaps], n_gaps = loss, n_gaps + 1
            if loss["duration_s"] <= MAX_BLINK_S:
                blinks[n_blinks], n_blinks = loss, n_blinks + 1
    for i in range(1, len(rows)):
        before, after = rows[i - 1], rows[i]
        start_s, end_s = before["end_s"], after["start_s"]
        while next_gap < n_gaps and gaps[next_gap]["end_s"] <= start_s:
            next_gap += 1
        unseen = end_s - start_s > MAX_SACCADE_S or (next_gap < n_gaps and gaps[next_gap]["start_s"] < end_s)
        if after["fixation_id"] == before["fixation_id"] + 1 and not unseen:
            x0, y0, x1, y1 = before["x_screen_px"], before["y_screen_px"], after["x_screen_px"], after["y_screen_px"]
            row, n_saccades = saccades[n_saccades], n_saccades + 1
            row["fixation_id"], row["start_s"], row["end_s"] = after["fixation_id"], start_s, end_s
            row["from_x_screen_px"], row["from_y_screen_px"] = x0, y0
            row["to_x_screen_px"], row["to_y_screen_px"] = x1, y1
            sine = math.sqrt(sine_squared(seen_from(geometry, assumed_mm, after["distance_mm"]), x0, y0, x1, y1))
            row["duration_s"], row["amplitude_deg"] = end_s - start_s, math.degrees(math.asin(min(sine, 1)))
    return saccades[:n_saccades], blinks[:n_blinks]
