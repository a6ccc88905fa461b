"""From judged samples to fixations: runs of fixating samples are merged, filtered, cut and mapped."""

import math

import numpy as np

from engine.arrays import Codes, Floats, Records
from engine.messages import FIXATING, FIXATION, OTHER
from nodes.fixations.angles import Geometry, sine_squared
from nodes.jit import kernel
from nodes.readings.view import IMAGE_PX_PER_DEG, SLICE, TRACE, VIEW_SIZE, screen_to_image

# Consecutive fixating samples under one view. Sums are of offsets from (x0, y0), which keeps the
# centroid of constant gaze exact.
_SUMS = ("n", "x", "y", "xx", "yy", "n_steps", "step_xx", "step_yy", "n_intervals", "intervals_s")
RUN = np.dtype(
    [(name, "f8") for name in ("start_s", "end_s", "x0", "y0", *_SUMS, "view_number", "continues")]
    + [("view", "f8", VIEW_SIZE)]  # `continues`: only a view change parts it from the run before
)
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
    n, i = len(runs), 0
    while i < len(t):
        if kind[i] == OTHER:
            last, i = NO_SAMPLE, i + 1
            continue
        continues = kind[i] == FIXATING and t[i] - last[0] <= max_gap_s
        if not continues or runs[n - 1]["view_number"] != view_number:
            if n == len(runs):
                runs = _with_room(runs)
            run, n = runs[n], n + 1
            run["start_s"], run["continues"], run["view_number"] = t[i], continues, view_number
            for k in range(VIEW_SIZE):
                run["view"][k] = view[k]
        end = i + 1
        while end < len(t) and kind[end] == FIXATING and t[end] - t[end - 1] <= max_gap_s:
            end += 1
        _add(runs[n - 1], last if continues else NO_SAMPLE, t[i:end], x[i:end], y[i:end])
        last, i = (t[end - 1], x[end - 1], y[end - 1]), end
    return runs[:n], last


@kernel
def _with_room(runs: Records) -> Records:
    larger = np.zeros(2 * len(runs) + 2, RUN)
    for i in range(len(runs)):
        larger[i] = runs[i]
    return larger


@kernel
def _add(run: np.void, last: Sample, t: Floats, x: Floats, y: Floats) -> None:
    """Sample by sample, so that the sums do not depend on where chunks end."""
    n, sum_x, sum_y, xx, yy = run["n"], run["x"], run["y"], run["xx"], run["yy"]
    n_steps, step_xx, step_yy, x0, y0 = run["n_steps"], run["step_xx"], run["step_yy"], run["x0"], run["y0"]
    last_s, last_x, last_y = last
    n_intervals, intervals_s = run["n_intervals"], run["intervals_s"]
    for i in range(len(t)):
        if last_s > -np.inf:
            n_intervals, intervals_s = n_intervals + 1, intervals_s + (t[i] - last_s)
        if not np.isnan(x[i]):
            if n == 0:
                x0, y0 = x[i], y[i]
            dx, dy = x[i] - x0, y[i] - y0
            n, sum_x, sum_y, xx, yy = n + 1, sum_x + dx, sum_y + dy, xx + dx * dx, yy + dy * dy
            if not np.isnan(last_x):
                n_steps += 1
                step_xx, step_yy = step_xx + (x[i] - last_x) ** 2, step_yy + (y[i] - last_y) ** 2
        last_s, last_x, last_y = t[i], x[i], y[i]
    run["n"], run["x"], run["y"], run["xx"], run["yy"] = n, sum_x, sum_y, xx, yy
    run["n_steps"], run["step_xx"], run["step_yy"], run["x0"], run["y0"] = n_steps, step_xx, step_yy, x0, y0
    run["n_intervals"], run["intervals_s"], run["end_s"] = n_intervals, intervals_s, last_s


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
            n_intervals, intervals_s = n_intervals + run["n_intervals"], intervals_s + run["intervals_s"]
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
            x += (run["x0"] + run["x"] / run["n"] - x) * (run["n"] / n)
            y += (run["y0"] + run["y"] / run["n"] - y) * (run["n"] / n)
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
            noise[1] += per_x * run["step_xx"] + per_y * run["step_yy"]
            noise[2] += run["n"]
            noise[3] += per_x * (run["xx"] - run["x"] ** 2 / run["n"])
            noise[3] += per_y * (run["yy"] - run["y"] ** 2 / run["n"])
