"""Velocity-threshold identification (I-VT), after Olsen, The Tobii I-VT Fixation Filter, 2012."""

import math
from typing import Annotated

import msgspec
import numpy as np

from engine.arrays import Codes, Floats, Ints, Singles
from engine.screen import Screen
from nodes.fixations.angles import Geometry, tangents_sine_squared
from nodes.fixations.detector import Detector, Seconds, appended
from nodes.jit import kernel
from nodes.segments import flagged, holes, no_flags

BLOCK = 4096  # samples worked on at once, which stay in the processor's cache
TIE_S = 5e-7  # at 250 Hz the window ends halfway between two samples; rounding must not choose between them

Rules = tuple[float, float, float, bool]  # the threshold in radians a second, window_s, max_gap_s, median


class Ivt(Detector):
    """Fills gaps up to `max_gap_s`, takes a three-sample median, and thresholds the speed over a window."""

    threshold_deg_s: Annotated[float, msgspec.Meta(gt=0, le=1000)] = 30.0
    window_s: Seconds = 0.02
    median: bool = True

    def reset(self, screen: Screen) -> None:
        self._geometry = screen.geometry
        self._rules = math.radians(self.threshold_deg_s), float(self.window_s), float(self.max_gap_s), self.median
        self._recent = np.empty((3, 0))  # t, x and y of the unjudged samples and of enough before them
        self._judged = 0
        self.classify(np.empty(0), np.empty(0), np.empty(0), final=True)

    def classify(self, t_s: Floats, x_px: Floats, y_px: Floats, final: bool) -> Codes:
        kind, self._recent, self._judged = _ivt(
            self._recent, self._judged, t_s, x_px, y_px, final, self._geometry, self._rules
        )
        return kind


@kernel
def _ivt(
    recent: Floats, judged: int, t_s: Floats, x_px: Floats, y_px: Floats, final: bool, geometry: Geometry, rules: Rules
) -> tuple[Codes, Floats, int]:
    held = recent.shape[1]
    kind = np.zeros(held + len(t_s), np.int8)
    first, start, stop = judged, 0, held  # all four count from the start of `recent`
    while True:
        stop = min(stop + max(BLOCK, stop - start), len(kind))
        if start < held:
            both = appended(recent, start, t_s[: stop - held], x_px[: stop - held], y_px[: stop - held])
            t, x, y = both[0], both[1], both[2]
        else:
            part = slice(start - held, stop - held)
            t, x, y = t_s[part], x_px[part], y_px[part]
        count, keep = _judge(t, x, y, judged - start, kind[start:], final and stop == len(kind), geometry, rules)
        judged, start = start + count, start + keep
        if stop == len(kind):
            return kind[first:judged], appended(recent, held, t[keep:], x[keep:], y[keep:]), judged - start


@kernel
def _judge(
    t: Floats, x_px: Floats, y_px: Floats, judged: int, kind: Codes, final: bool, geometry: Geometry, rules: Rules
) -> tuple[int, int]:
    """Returns how many of the samples are now judged, and the first that the others need."""
    limit, window_s, max_gap_s, median = rules
    x, y = _tangents(x_px, geometry[0], geometry[2]), _tangents(y_px, geometry[1], geometry[3])
    ends, first = _stretch_ends(t, x, max_gap_s), 0
    for k in range(len(ends)):
        end = ends[k]
        if first == end or np.isnan(x[first]):
            first = end
        elif end < len(t) and not np.isnan(x[end]) and t[end] - t[end - 1] <= max_gap_s:
            continue  # the end of a gap that was just filled
        elif k + 2 < len(ends) and np.isnan(x[end]) and t[ends[k + 1]] - t[end - 1] <= max_gap_s:
            _interpolate(t, x, y, end - 1, ends[k + 1])
        else:
            growing = not final and t[-1] - t[end - 1] <= max_gap_s
            u, v = x[first:end], y[first:end]
            if median:
                u, v = _median_of_three(u), _median_of_three(v)
            times = t[first : end - (growing and median)]
            count, needed = _threshold(times, u, v, kind[first:], max(judged - first, 0), growing, limit, window_s)
            if growing:
                keep = first + max(needed - 1, 0)
                while np.isnan(x_px[keep]):
                    keep -= 1
                return first + count, keep
            first = end
    return len(t), len(t)


@kernel
def _tangents(px: Floats, centre: float, scale: float) -> Singles:
    """Single precision resolves 0.00001°, and fits twice the samples into each instruction."""
    tangents = np.empty(len(px), np.float32)
    for i in range(len(px)):
        tangents[i] = (px[i] - centre) * scale
    return tangents


@kernel
def _stretch_ends(t: Floats, x: Singles, max_gap_s: float) -> Ints:
    """A stretch has no hole, and its samples are all valid or all lost."""
    ends = holes(t, max_gap_s)
    for i in range(len(t) - 1):
        ends[i + 1] |= np.isnan(x[i]) != np.isnan(x[i + 1])
    return flagged(ends, len(t))


@kernel
def _interpolate(t: Floats, x: Singles, y: Singles, a: int, b: int) -> None:
    for lost in range(a + 1, b):
        share = (t[lost] - t[a]) / (t[b] - t[a])
        x[lost], y[lost] = x[a] + share * (x[b] - x[a]), y[a] + share * (y[b] - y[a])


@kernel
def _median_of_three(raw: Singles) -> Singles:
    smooth = np.empty(len(raw), np.float32)
    smooth[0], smooth[-1] = raw[0], raw[-1]
    for i in range(len(raw) - 2):
        a, b, c = raw[i], raw[i + 1], raw[i + 2]
        low, high = a if a < b else b, b if a < b else a
        capped = high if high < c else c
        smooth[i + 1] = low if low > capped else capped
    return smooth


@kernel
def _threshold(
    t: Floats, u: Singles, v: Singles, kind: Codes, first: int, growing: bool, limit: float, window_s: float
) -> tuple[int, int]:
    """Mark the slow samples of one stretch from `first` on. Returns where it stopped, and that sample's window start.

    All are first judged with the reach of the middle one's window, in a loop that vectorises. Those whose
    own window differs, near an end or at uneven times, are then judged again.
    """
    n = len(t)
    back, ahead = _reach(t, (first + n) // 2, 0, 0, window_s) if first < n else (0, 0)
    start, again = max(first, back + 1), no_flags(n)
    stop = max(start, n - ahead - 1)
    again[first : min(start, n)] = again[stop:n] = 1
    now, slow, differs = t[start:stop], kind[start:], again[start:]
    t0, u0, v0 = t[start - back - 1 :], u[start - back :], v[start - back :]
    t1, u1, v1 = t[start + ahead - 1 :], u[start + ahead :], v[start + ahead :]
    for i in range(len(now)):
        slow[i] = _is_slow(u0[i], v0[i], u1[i], v1[i], limit * (t1[i + 1] - t0[i + 1]))
    if len(now) and not _is_steady(t[start - back - 1 :], back, ahead, window_s):
        for i in range(len(now)):
            low, high = _bounds(now[i], window_s)
            fits = (t0[i] + t0[i + 1] < low) & ((t0[i + 1] + t0[i + 2] >= low) | (back == 1))
            differs[i] = not fits & ((t1[i] + t1[i + 1] < high) | (ahead == 0)) & (t1[i + 1] + t1[i + 2] >= high)
    for i in flagged(again, n)[:-1]:
        back, ahead = _reach(t, i, back, ahead, window_s)
        a, b = i - back, i + ahead
        if b + 1 == n and growing:
            return i, a
        kind[i] = _is_slow(u[a], v[a], u[b], v[b], limit * (t[b] - t[a]))
    return n, 0


@kernel
def _is_slow(u0: float, v0: float, u1: float, v1: float, allowed_rad: float) -> bool:
    return bool(tangents_sine_squared(u0, v0, u1, v1) < np.float32(allowed_rad) * np.float32(allowed_rad))


@kernel
def _is_steady(t: Floats, back: int, ahead: int, window_s: float) -> bool:
    """Whether the intervals alone prove that every window has this reach. The margin is for rounding."""
    margin_s = 1e-9 + 8e-16 * max(abs(t[0]), abs(t[-1]))
    before_s, after_s = window_s + TIE_S, window_s - TIE_S
    shortest_s = max(before_s / (2 * back + 1), after_s / (2 * ahead + 1)) + margin_s
    longest_s = min(before_s / (2 * back - 1) if back > 1 else np.inf, after_s / (2 * ahead - 1) if ahead else np.inf)
    steady = 0
    for i in range(len(t) - 1):
        steady += (shortest_s < t[i + 1] - t[i]) & (t[i + 1] - t[i] < longest_s - margin_s)
    return steady == len(t) - 1


@kernel
def _bounds(t_s: float, window_s: float) -> tuple[float, float]:
    """Twice the times at which a sample's window starts and ends."""
    return 2 * t_s - (window_s + TIE_S), 2 * t_s + (window_s - TIE_S)


@kernel
def _reach(t: Floats, i: int, back: int, ahead: int, window_s: float) -> tuple[int, int]:
    """How many samples the i-th one's window reaches back and ahead, searched from a guess.

    It runs between the samples nearest to its ends. It always reaches one back, so that it works at any rate.
    """
    (low, high), last = _bounds(t[i], window_s), len(t) - 1
    a, b = max(i - max(back, 1), 0), min(max(i + ahead, 1), last)
    while a > 0 and t[a - 1] + t[a] >= low:
        a -= 1
    while a + 1 < i and t[a] + t[a + 1] < low:
        a += 1
    while b > max(i, 1) and t[b - 1] + t[b] >= high:
        b -= 1
    while b < last and t[b] + t[b + 1] < high:
        b += 1
    return i - a, b - i
