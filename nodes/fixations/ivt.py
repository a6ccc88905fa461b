"""Velocity-threshold identification (I-VT), after Olsen, The Tobii I-VT Fixation Filter, 2012."""

import math
from typing import Annotated

import msgspec
import numpy as np

from engine.arrays import Codes, Floats
from engine.messages import FIXATING
from engine.screen import Screen
from nodes.fixations.angles import Geometry, sine_squared
from nodes.fixations.detector import Detector, Seconds
from nodes.jit import kernel


class Ivt(Detector):
    """Fills gaps up to `max_gap_s`, takes a three-sample median, and thresholds the speed over a window."""

    threshold_deg_s: Annotated[float, msgspec.Meta(gt=0, le=1000)] = 30.0
    window_s: Seconds = 0.02
    median: bool = True

    def reset(self, screen: Screen) -> None:
        self._geometry = screen.geometry
        self._recent = np.empty((3, 0))  # t, x and y of the unjudged samples and of enough before them
        self._judged = 0
        self.classify(np.empty(0), np.empty(0), np.empty(0), final=True)

    def classify(self, t_s: Floats, x_px: Floats, y_px: Floats, final: bool) -> Codes:
        rules = math.radians(self.threshold_deg_s), float(self.window_s), float(self.max_gap_s)
        kind, self._recent, self._judged = _ivt(
            self._recent, self._judged, t_s, x_px, y_px, final, self._geometry, *rules, self.median
        )
        return kind


@kernel
def _ivt(
    recent: Floats,
    judged: int,
    t_s: Floats,
    x_px: Floats,
    y_px: Floats,
    final: bool,
    geometry: Geometry,
    threshold_rad_s: float,
    window_s: float,
    max_gap_s: float,
    median: bool,
) -> tuple[Codes, Floats, int]:
    t, raw_x, raw_y = _join(recent[0], t_s), _join(recent[1], x_px), _join(recent[2], y_px)
    kind, n = np.zeros(len(t), np.int8), len(t)
    x, y = raw_x.copy(), raw_y.copy()
    first = certain = 0
    while first < n:
        if np.isnan(x[first]):
            first = certain = first + 1
            continue
        end = _fill_stretch(t, x, y, first, max_gap_s)
        growing = not final and t[-1] - t[end - 1] <= max_gap_s
        if median:
            _median_of_three(x[first:end])
            _median_of_three(y[first:end])
        stretch = slice(first, end - 1 if growing and median else end)
        count = _threshold(
            t[stretch], x[stretch], y[stretch], kind[stretch], growing, geometry, threshold_rad_s, window_s
        )
        certain, first = first + count, n if growing else end
    certain = max(certain, judged)
    keep = n if final or n == 0 else np.searchsorted(t, t[min(certain, n - 1)] - window_s - 4 * max_gap_s)
    return kind[judged:certain], np.stack((t[keep:], raw_x[keep:], raw_y[keep:])), int(certain - keep)


@kernel
def _join(old: Floats, new: Floats) -> Floats:
    joined = np.empty(len(old) + len(new))
    for i in range(len(old)):
        joined[i] = old[i]
    tail = joined[len(old) :]
    for i in range(len(new)):
        tail[i] = new[i]
    return joined


@kernel
def _fill_stretch(t: Floats, x: Floats, y: Floats, first: int, max_gap_s: float) -> int:
    """Interpolate short gaps from the valid sample `first` on. Returns the end of that unbroken stretch."""
    last = first
    for i in range(first + 1, len(t)):
        if t[i] - t[last] > max_gap_s:
            break
        if not np.isnan(x[i]):
            for lost in range(last + 1, i):
                share = (t[lost] - t[last]) / (t[i] - t[last])
                x[lost], y[lost] = x[last] + share * (x[i] - x[last]), y[last] + share * (y[i] - y[last])
            last = i
    return last + 1


@kernel
def _median_of_three(values: Floats) -> None:
    raw = values.copy()
    inner = values[1:]
    for i in range(len(raw) - 2):
        inner[i] = max(min(raw[i], raw[i + 1]), min(max(raw[i], raw[i + 1]), raw[i + 2]))


@kernel
def _threshold(
    t: Floats,
    x: Floats,
    y: Floats,
    kind: Codes,
    growing: bool,
    geometry: Geometry,
    limit: float,
    window_s: float,
) -> int:
    """Mark the slow samples of one stretch. Returns how many could be judged.

    The window runs between the samples nearest to half a window before and after. It always reaches one
    sample back, so that it works at any rate.
    """
    n, before, after = len(t), 0, 0
    for i in range(n):
        while before + 1 < i and t[before] + t[before + 1] < 2 * t[i] - window_s:
            before += 1
        after = max(after, i)
        while after + 1 < n and (t[after] + t[after + 1] < 2 * t[i] + window_s or after == before):
            after += 1
        if after + 1 == n and growing:
            return i
        allowed = limit * (t[after] - t[before])
        if sine_squared(geometry, x[before], y[before], x[after], y[after]) < allowed * allowed:
            kind[i] = FIXATING
    return n
