"""From judged samples to fixations: runs of fixating samples are merged, filtered, cut and mapped."""

import math

import numpy as np

from engine.arrays import Codes, Floats, Records
from engine.messages import FIXATING, FIXATION, NEW_FIXATION, OTHER
from nodes.fixations.angles import Geometry, sine_squared
from nodes.jit import kernel
from nodes.readings.view import IMAGE_PX_PER_DEG, SLICE, TRACE, VIEW_SIZE, screen_to_image
from nodes.segments import flagged, holes

# Consecutive fixating samples under one view. Sums are of offsets from (x0, y0), which keeps the centroid of
# constant gaze exact. They count whole QUANTA: integers add up alike in any order, so the loop can be
# vectorised and still not depend on where chunks end.
_COUNTS = ("n", "x", "y", "xx", "yy", "n_steps", "step_xx", "step_yy", "n_intervals", "view_number", "continues")
RUN = np.dtype(
    [(name, "f8") for name in ("start_s", "end_s", "since_s", "x0", "y0")]  # `since_s`: its first interval's start
    + [(name, "i8") for name in _COUNTS]  # `continues`: only a view change parts it from the run before
    + [("view", "f8", VIEW_SIZE)]
)
QUANTUM = 2.0**-24
_ROUNDER = 1.5 * 2.0**52 * QUANTUM  # a float of this size holds the quanta that are added to it in its low bits
NO_SAMPLE = (-np.inf, np.nan, np.nan)  # t, x and y of the last sample, unless that was fixating

Rules = tuple[float, float, float]  # merge_s, merge_deg, min_duration_s
Sample = tuple[float, float, float]


@kernel
def extend_runs(
    runs: Records,
    last: Sample,
    t: Floats,
    x: Floats,
    y: Floats,
    kind: Codes,
    view: Floats,
    view_number: int,
    max_gap_s: float,
) -> tuple[Records, Sample]:
    breaks = holes(t, max_gap_s)
    for i in range(len(t) - 1):
        breaks[i + 1] |= ((kind[i] == OTHER) != (kind[i + 1] == OTHER)) | (kind[i + 1] == NEW_FIXATION)
    ends, n, i = flagged(breaks, len(t)), len(runs), 0
    room = np.empty(n + len(ends), RUN)
    for k in range(n):
        room[k] = runs[k]
    for end in ends:
        if kind[i] == OTHER:
            last, i = NO_SAMPLE, end
            continue
        continues = kind[i] == FIXATING and t[i] - last[0] <= max_gap_s
        if not continues or room[n - 1]["view_number"] != view_number:
            run, n = room[n], n + 1
            run["start_s"], run["since_s"] = t[i], last[0] if continues else t[i]
            run["continues"], run["view_number"], run["n_intervals"] = continues, view_number, continues - 1
            run["n"] = run["x"] = run["y"] = run["xx"] = run["yy"] = 0
            run["n_steps"] = run["step_xx"] = run["step_yy"] = 0
            own_view = run["view"]
            for k in range(VIEW_SIZE):
                own_view[k] = view[k]
        run = room[n - 1]
        _add(run, last if continues else NO_SAMPLE, x[i:end], y[i:end])
        run["end_s"], run["n_intervals"] = t[end - 1], run["n_intervals"] + end - i
        last, i = (t[end - 1], x[end - 1], y[end - 1]), end
    return room[:n], last


@kernel
def _quanta(value: float) -> int:
    return int(np.float64(value + _ROUNDER).view(np.int64) - np.float64(_ROUNDER).view(np.int64))


@kernel
def _offset(x: float, y: float, x0: float, y0: float) -> tuple[int, int, int, int, int]:
    """1, then the offset from (x0, y0) and its squares in quanta; all 0 if either point is lost."""
    valid = not np.isnan(x - x0)
    dx, dy = x - x0 if valid else 0.0, y - y0 if valid else 0.0
    return int(valid), _quanta(dx), _quanta(dy), _quanta(dx * dx), _quanta(dy * dy)


@kernel
def _add(run: np.void, last: Sample, x: Floats, y: Floats) -> None:
    if run["n"] == 0:
        first = 0
        while first + 1 < len(x) and np.isnan(x[first]):
            first += 1
        run["x0"], run["y0"] = x[first], y[first]
    x0, y0 = run["x0"], run["y0"]
    n, sum_x, sum_y, sum_xx, sum_yy = _offset(x[0], y[0], x0, y0)
    n_steps, _, _, step_xx, step_yy = _offset(x[0], y[0], last[1], last[2])
    for i in range(len(x) - 1):
        valid, dx, dy, xx, yy = _offset(x[i + 1], y[i + 1], x0, y0)
        n, sum_x, sum_y, sum_xx, sum_yy = n + valid, sum_x + dx, sum_y + dy, sum_xx + xx, sum_yy + yy
        valid, _, _, xx, yy = _offset(x[i + 1], y[i + 1], x[i], y[i])
        n_steps, step_xx, step_yy = n_steps + valid, step_xx + xx, step_yy + yy
    run["n"], run["x"], run["y"] = run["n"] + n, run["x"] + sum_x, run["y"] + sum_y
    run["xx"], run["yy"], run["n_steps"] = run["xx"] + sum_xx, run["yy"] + sum_yy, run["n_steps"] + n_steps
    run["step_xx"], run["step_yy"] = run["step_xx"] + step_xx, run["step_yy"] + step_yy


@kernel
def settle(
    runs: Records, growing: bool, now_s: float, rules: Rules, geometry: Geometry, next_id: int, noise: Floats
) -> tuple[Records, Floats, Records, int]:
    """The FIXATION rows that later samples cannot change, their slices, the other runs, and the next id.

    `growing` says that the last run may go on, and `now_s` is the last sample's time (inf at the end).
    Adds to `noise`: the count and the sum of squared sample-to-sample angles, then of deviations.
    """
    merge_s, merge_deg, min_duration_s = rules
    rows, slices = np.empty(len(runs), FIXATION), np.empty(len(runs))
    n = first = 0
    while first < len(runs):
        end = _unbroken_end(runs, first)
        while end < len(runs) and runs[end]["start_s"] - runs[end - 1]["end_s"] <= merge_s:
            further = _unbroken_end(runs, end)
            (x0, y0), (x1, y1) = _centroid(runs[first:end]), _centroid(runs[end:further])
            undecided = further == len(runs) and growing
            if not undecided and sine_squared(geometry, x0, y0, x1, y1) > math.radians(merge_deg) ** 2:
                break
            end = further
        if end == len(runs) and (growing or now_s - runs[end - 1]["end_s"] <= merge_s):
            break
        fixation = runs[first:end]
        n_intervals = intervals_s = 0.0
        for run in fixation:
            n_intervals, intervals_s = n_intervals + run["n_intervals"], intervals_s + (run["end_s"] - run["since_s"])
        interval_s = intervals_s / n_intervals
        duration_s = fixation[-1]["end_s"] - fixation[0]["start_s"] + interval_s
        if duration_s >= min_duration_s - 1e-9 and not np.isnan(_centroid(fixation)[0]):
            n += _cut(fixation, next_id, interval_s, rows[n:], slices[n:])
            _add_noise(fixation, geometry, noise)
            next_id += 1
        first = end
    return rows[:n], slices[:n], runs[first:], next_id


@kernel
def _unbroken_end(runs: Records, first: int) -> int:
    end = first + 1
    while end < len(runs) and runs[end]["continues"]:
        end += 1
    return end


@kernel
def _centroid(runs: Records) -> tuple[float, float]:
    n = x = y = 0.0
    for run in runs:
        if run["n"]:
            n += run["n"]
            x += (run["x0"] + QUANTUM * run["x"] / run["n"] - x) * (run["n"] / n)
            y += (run["y0"] + QUANTUM * run["y"] / run["n"] - y) * (run["n"] / n)
    return (x, y) if n else (np.nan, np.nan)


@kernel
def _cut(fixation: Records, fixation_id: int, interval_s: float, rows: Records, slices: Floats) -> int:
    """Write one row for each view under which the fixation lasted, and return their number."""
    n = first = 0
    for end in range(1, len(fixation) + 1):
        if end < len(fixation) and fixation[end]["view_number"] == fixation[first]["view_number"]:
            continue
        row, view = rows[n], fixation[first]["view"]
        x_px, y_px = _centroid(fixation[first:end])
        if np.isnan(x_px):  # the piece lies wholly in a bridged gap
            x_px, y_px = _centroid(fixation)
        x, y, visible = screen_to_image(view, x_px, y_px)
        row["fixation_id"], row["x_screen_px"], row["y_screen_px"] = fixation_id, x_px, y_px
        row["start_s"], row["end_s"] = fixation[first]["start_s"], fixation[end - 1]["end_s"]
        row["duration_s"] = row["end_s"] - row["start_s"] + interval_s
        row["x"], row["y"], row["on_image"] = x, y, visible and 0 <= x <= 1 and 0 <= y <= 1
        row["image_px_per_deg"], row["tracing"], slices[n] = (
            view[IMAGE_PX_PER_DEG],
            view[TRACE] > 0,
            view[SLICE],
        )
        n, first = n + 1, end
    return n


@kernel
def _add_noise(fixation: Records, geometry: Geometry, noise: Floats) -> None:
    for run in fixation:
        if run["n"] > 1:
            x, y = run["x0"], run["y0"]
            per_x, per_y = sine_squared(geometry, x, y, x + 1, y), sine_squared(geometry, x, y, x, y + 1)
            noise[0] += run["n_steps"]
            noise[1] += QUANTUM * (per_x * run["step_xx"] + per_y * run["step_yy"])
            noise[2] += run["n"]
            noise[3] += per_x * (QUANTUM * run["xx"] - (QUANTUM * run["x"]) ** 2 / run["n"])
            noise[3] += per_y * (QUANTUM * run["yy"] - (QUANTUM * run["y"]) ** 2 / run["n"])
