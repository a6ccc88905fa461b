"""A reading's data quality, counted as its samples go by, in constant memory."""

import math
from typing import Any

import numpy as np

from engine.arrays import Floats, Ints
from engine.messages import Samples
from engine.node import Columns
from engine.screen import Screen
from nodes.jit import kernel

COLUMNS: Columns = {
    "n_disordered": int,
    "valid_share": float,
    "rate_hz": float,
    "rms_s2s_deg": float,
    "sd_deg": float,
    "off_screen_share": float,
}

# Intervals between samples are counted in 16 bins an octave, read straight from a float's top bits.
# The last bin holds those that are too long to be any tracker's usual one.
_SHIFT = 48
_LOWEST, _HIGHEST = (int(np.float64(s).view(np.int64)) >> _SHIFT for s in (2.0**-14, 0.075))
_TICKS_HZ = 2.0**40
_BLOCK = 512  # at a steady rate, this many intervals share a bin and are counted at once
HOLE_INTERVALS = 1.75  # an interval longer than this many usual ones has samples missing


class Tally:
    def __init__(self, screen: Screen) -> None:
        self._size_px = screen.size_px
        self._counts = np.zeros(4, np.int64)  # raw rows, samples, valid samples, off-screen samples
        self._intervals = np.zeros((_HIGHEST - _LOWEST + 1, 2))  # count and total seconds per bin
        self.noise = np.zeros(4)  # filled by `grouping.settle`
        self._last_s = math.nan

    def resume(self, t_s: float) -> None:
        self._last_s = t_s

    def pause(self, t_s: float) -> None:
        _add_intervals(self._intervals, self._last_s, t_s, t_s - self._last_s, 1)
        self._last_s = math.nan

    def add(self, s: Samples) -> int:
        """Returns how many raw rows the samples stand for."""
        rows = _count(self._counts, self._intervals, self._last_s, s.t_s, s.x_px, s.y_px, s.n_rows, *self._size_px)
        self._last_s = float(s.t_s[-1])
        return rows

    def columns(self) -> dict[str, Any]:
        rows, samples, valid, off_screen = self._counts.tolist()
        n_steps, steps, n_fixating, deviations = self.noise.tolist()
        total_s, missing_s = _holes(self._intervals)
        return {
            "n_disordered": rows - samples,
            "valid_share": valid / samples * (1 - missing_s / total_s) if samples and total_s else 0.0,
            "rate_hz": valid / total_s if total_s else None,
            "rms_s2s_deg": math.degrees(math.sqrt(steps / n_steps)) if n_steps else None,
            "sd_deg": math.degrees(math.sqrt(max(deviations, 0) / n_fixating)) if n_fixating else None,
            "off_screen_share": off_screen / valid if valid else None,
        }


@kernel
def _bin(interval_s: float) -> int:
    return int(np.float64(interval_s).view(np.int64) >> _SHIFT)


@kernel
def _add_intervals(intervals: Floats, start_s: float, end_s: float, each_s: float, count: int) -> None:
    """Times are rounded to whole ticks, whose sums are exact and so do not depend on where chunks end."""
    if each_s > 0:
        index = min(max(_bin(each_s), _LOWEST), _HIGHEST) - _LOWEST
        intervals[index, 0] += count
        intervals[index, 1] += (np.rint(end_s * _TICKS_HZ) - np.rint(start_s * _TICKS_HZ)) / _TICKS_HZ


@kernel
def _count(
    counts: Ints,
    intervals: Floats,
    last_s: float,
    t: Floats,
    x: Floats,
    y: Floats,
    n_rows: Ints,
    w: int,
    h: int,
) -> int:
    rows = valid = off_screen = 0
    for i in range(len(t)):
        rows += n_rows[i]
        valid += x[i] == x[i]
        off_screen += (x[i] < 0) | (x[i] > w) | (y[i] < 0) | (y[i] > h)
    _add_intervals(intervals, last_s, t[0], t[0] - last_s, 1)
    for first in range(0, len(t) - 1, _BLOCK):
        block, differs = t[first : first + _BLOCK + 1], 0
        for i in range(len(block) - 1):
            differs |= _bin(block[i + 1] - block[i]) ^ _bin(block[1] - block[0])
        if differs:
            for i in range(len(block) - 1):
                _add_intervals(intervals, block[i], block[i + 1], block[i + 1] - block[i], 1)
        else:
            _add_intervals(intervals, block[0], block[-1], block[1] - block[0], len(block) - 1)
    counts[0], counts[1] = counts[0] + rows, counts[1] + len(t)
    counts[2], counts[3] = counts[2] + valid, counts[3] + off_screen
    return rows


@kernel
def _holes(intervals: Floats) -> tuple[float, float]:
    """All time, and the time for which samples are missing.

    The usual interval is the lower quartile by time, not by count, so that neither holes nor samples
    stamped in bursts distort it.
    """
    sampled_s = sum(intervals[:-1, 1])
    usual_s = below_s = missing_s = 0.0
    for i in range(len(intervals)):
        count, total_s = intervals[i, 0], intervals[i, 1]
        if count and below_s < sampled_s / 4:
            usual_s = total_s / count
        elif count and total_s / count > HOLE_INTERVALS * usual_s:
            missing_s += total_s - count * usual_s
        below_s += total_s
    return below_s, missing_s
