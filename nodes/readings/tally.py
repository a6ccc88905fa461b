"""Data quality, counted as the samples go by, in constant memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.arrays import Floats, Ints, Records
from engine.messages import Samples
from engine.node import Columns
from engine.screen import Screen
from nodes.jit import kernel
from nodes.readings.grouping import DETAIL

COLUMNS: Columns = {
    "n_disordered": int,
    "valid_share": float,
    "rate_hz": float,
    "rms_s2s_deg": float,
    "sd_deg": float,
    "off_screen_share": float,
}

# A histogram of the intervals between samples. Its last bin holds those too long to be any tracker's usual one.
BIN = np.dtype([("count", "f8"), ("total_s", "f8")])
BINS_PER_S, FINE_BINS = 10_000, 750
COARSE, N_BINS = 50, 797  # each later bin is as wide as 50 fine ones, up to 0.3 s
HOLE_INTERVALS = 1.75  # an interval longer than this many usual ones has samples missing


class Tally:
    def __init__(self, screen: Screen) -> None:
        self.rows = self.samples = self.valid = self.off_screen = 0
        self.intervals, self.details = np.zeros(N_BINS, BIN), bytearray()  # DETAIL rows of the fixations
        self._size_px, self._last_s = screen.size_px, math.nan

    def resume(self, t_s: float) -> None:
        self._last_s = t_s

    def pause(self, t_s: float) -> None:
        _add_intervals(self.intervals, self._last_s, np.array([t_s]))
        self._last_s = math.nan

    def add(self, samples: Samples) -> int:
        """Returns how many raw rows the samples stand for."""
        rows, valid, off_screen = _count(samples.x_px, samples.y_px, samples.n_rows, *self._size_px)
        self.rows, self.samples = self.rows + rows, self.samples + len(samples.t_s)
        self.valid, self.off_screen = self.valid + valid, self.off_screen + off_screen
        self._last_s = _add_intervals(self.intervals, self._last_s, samples.t_s)
        return rows


def quality(tallies: Sequence[Tally]) -> tuple[dict[str, Any], float]:
    """The COLUMNS of these tallies together, and the usual interval between their samples."""
    rows, samples, valid, off_screen = map(
        sum, zip(*((t.rows, t.samples, t.valid, t.off_screen) for t in tallies), strict=True)
    )
    intervals = np.frombuffer(bytearray().join(tally.intervals.data for tally in tallies), BIN).reshape(-1, N_BINS)
    total_s, missing_s, usual_s = _holes(intervals)
    steps, deviations = _noise(np.frombuffer(bytearray().join(tally.details for tally in tallies), DETAIL))
    columns = {
        "n_disordered": rows - samples,
        "valid_share": valid / samples * (1 - missing_s / total_s) if samples and total_s else 0.0,
        "rate_hz": valid / total_s if total_s else None,
        "rms_s2s_deg": None if math.isnan(steps) else math.degrees(math.sqrt(steps)),
        "sd_deg": None if math.isnan(deviations) else math.degrees(math.sqrt(max(deviations, 0))),
        "off_screen_share": off_screen / valid if valid else None,
    }
    return columns, usual_s


@kernel
def _count(x: Floats, y: Floats, n_rows: Ints, width: int, height: int) -> tuple[int, int, int]:
    rows = valid = off_screen = 0
    for i in range(len(x)):
        rows += n_rows[i]
        valid += not np.isnan(x[i])
        off_screen += (x[i] < 0) | (x[i] > width) | (y[i] < 0) | (y[i] > height)
    return rows, valid, off_screen


@kernel
def _add_intervals(intervals: Records, last_s: float, t: Floats) -> float:
    """Nearly every interval falls in the same bin as the last, so that bin's sums are kept at hand."""
    own, count, total_s = 0, intervals[0]["count"], intervals[0]["total_s"]
    for t_s in t:
        if t_s > last_s:
            fine = (t_s - last_s) * BINS_PER_S + 0.5
            number = int(fine if fine < FINE_BINS else min(FINE_BINS + (fine - FINE_BINS) / COARSE, N_BINS - 1))
            if number != own:
                intervals[own]["count"], intervals[own]["total_s"] = count, total_s
                own, count, total_s = number, intervals[number]["count"], intervals[number]["total_s"]
            count, total_s = count + 1, total_s + (t_s - last_s)
        last_s = t_s
    intervals[own]["count"], intervals[own]["total_s"] = count, total_s
    return last_s


@kernel
def _holes(intervals: Records) -> tuple[float, float, float]:
    """All time, the time for which samples are missing, and the usual interval. Each row is one histogram.

    The usual interval is the lower quartile by time, not by count, so that neither holes nor samples
    stamped in bursts distort it.
    """
    sampled_s = usual_s = below_s = missing_s = slow = 0.0
    for histogram in intervals:
        slow += sum(histogram["count"][FINE_BINS:-1]) - sum(histogram["count"][:FINE_BINS])
    for histogram in intervals:  # long intervals are holes, unless most are that long
        sampled_s += sum(histogram["total_s"][: N_BINS - 1 if slow > 0 else FINE_BINS])
    for i in range(N_BINS):
        count = total_s = 0.0
        for k in range(len(intervals)):
            count, total_s = count + intervals[k, i]["count"], total_s + intervals[k, i]["total_s"]
        if count and below_s < sampled_s / 4:
            usual_s = total_s / count
        elif count and total_s / count > HOLE_INTERVALS * usual_s:
            missing_s += total_s - count * usual_s
        below_s += total_s
    return below_s, missing_s, usual_s


@kernel
def _noise(details: Records) -> tuple[float, float]:
    """The mean squared angle from sample to sample, and from a fixation's centre. NaN without any."""
    return sum(details["steps"]) / sum(details["n_steps"]), sum(details["deviations"]) / sum(details["n_samples"])
