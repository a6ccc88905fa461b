"""From judged samples to fixations on the screen: runs of fixating samples are merged, filtered and cut.

Every sum adds one sample at a time, in order, so no result depends on where a chunk ends.
"""

import math

import numpy as np

from engine.arrays import Codes, Floats, Records
from engine.messages import FIXATING, FIXATION, OTHER
from nodes.fixations.angles import Geometry, seen_from, sine_squared
from nodes.jit import kernel

# Consecutive fixating samples in one scene. A scene lasts for as long as nothing on the screen changes.
RUN = np.dtype(
    [
        ("scene", "i8"),
        ("continues", "?"),  # only a change of scene parts it from the run before
        ("growing", "?"),  # the newest sample is its own
        *((name, "f8") for name in ("start_s", "end_s")),
        *((name, "f8") for name in ("since_s", "n_intervals")),  # its intervals include one from the run it continues
        # Sums over its valid samples. They are of offsets from the first, so the centroid of constant gaze is exact.
        *((name, "f8") for name in ("first_x", "first_y", "n", "x", "y", "xx", "yy")),
        *((name, "f8") for name in ("last_x", "last_y", "n_steps", "step_xx", "step_yy")),  # from sample to sample
        *((name, "f8") for name in ("pupil_mm", "n_pupil_mm", "pupil_au", "n_pupil_au")),
        ("distance_mm", "f8"),  # at its start
    ]
)
# Beside each FIXATION row: its scene, and the sums of squared angles from which precision is computed.
DETAIL = np.dtype([("scene", "i8"), *((name, "f8") for name in ("n_steps", "steps", "n_samples", "deviations"))])


@kernel
def extend_runs(
    earlier: Records,
    scene: int,
    max_gap_s: float,
    t: Floats,
    x: Floats,
    y: Floats,
    kind: Codes,
    pupil_mm: Floats,
    pupil_au: Floats,
    distance_mm: Floats,
) -> Records:
    """The `earlier` runs with these samples added. The last three arrays may be empty."""
    runs, n, first = np.empty(len(earlier) + len(t), RUN), len(earlier), 0
    blank = np.zeros(1, RUN)
    for k in range(n):
        runs[k] = earlier[k]
    while first < len(t):
        end = first + 1
        if kind[first] == OTHER:
            if n:
                runs[n - 1]["growing"] = False
            while end < len(t) and kind[end] == OTHER:
                end += 1
            first = end
            continue
        while end < len(t) and kind[end] == FIXATING and t[end] - t[end - 1] <= max_gap_s:
            end += 1
        follows = n > 0 and runs[n - 1]["growing"] and t[first] - runs[n - 1]["end_s"] <= max_gap_s
        continues = follows and kind[first] == FIXATING
        if not continues or runs[n - 1]["scene"] != scene:
            runs[n] = blank[0]
            run, before = runs[n], runs[n - 1]
            run["scene"], run["growing"], run["start_s"] = scene, True, t[first]
            run["distance_mm"] = distance_mm[first] if len(distance_mm) else np.nan
            if continues:
                run["continues"], run["since_s"] = True, before["end_s"]
                run["last_x"], run["last_y"] = before["last_x"], before["last_y"]
            else:
                run["since_s"], run["n_intervals"], run["last_x"] = t[first], -1, np.nan
            n += 1
        run = runs[n - 1]
        run["end_s"], run["n_intervals"] = t[end - 1], run["n_intervals"] + end - first
        _add_positions(run, x[first:end], y[first:end])
        run["pupil_mm"], run["n_pupil_mm"] = _added(run["pupil_mm"], run["n_pupil_mm"], pupil_mm[first:end])
        run["pupil_au"], run["n_pupil_au"] = _added(run["pupil_au"], run["n_pupil_au"], pupil_au[first:end])
        first = end
    return runs[:n]


@kernel
def _add_positions(run: np.void, x: Floats, y: Floats) -> None:
    n, first_x, first_y, last_x, last_y = run["n"], run["first_x"], run["first_y"], run["last_x"], run["last_y"]
    sum_x, sum_y, sum_xx, sum_yy = run["x"], run["y"], run["xx"], run["yy"]
    n_steps, step_xx, step_yy = run["n_steps"], run["step_xx"], run["step_yy"]
    for i in range(len(x)):
        if not np.isnan(x[i]):
            if n == 0:
                first_x, first_y = x[i], y[i]
            dx, dy = x[i] - first_x, y[i] - first_y
            n, sum_x, sum_y, sum_xx, sum_yy = n + 1, sum_x + dx, sum_y + dy, sum_xx + dx * dx, sum_yy + dy * dy
            if not np.isnan(last_x):
                dx, dy = x[i] - last_x, y[i] - last_y
                n_steps, step_xx, step_yy = n_steps + 1, step_xx + dx * dx, step_yy + dy * dy
        last_x, last_y = x[i], y[i]
    run["n"], run["first_x"], run["first_y"], run["last_x"], run["last_y"] = n, first_x, first_y, last_x, last_y
    run["x"], run["y"], run["xx"], run["yy"] = sum_x, sum_y, sum_xx, sum_yy
    run["n_steps"], run["step_xx"], run["step_yy"] = n_steps, step_xx, step_yy


@kernel
def _added(total: float, count: float, values: Floats) -> tuple[float, float]:
    for value in values:
        if not np.isnan(value):
            total, count = total + value, count + 1
    return total, count


@kernel
def settle(
    runs: Records,
    now_s: float,
    next_id: int,
    geometry: Geometry,
    assumed_mm: float,
    max_gap_s: float,
    merge_s: float,
    merge_deg: float,
    min_duration_s: float,
) -> tuple[Records, Records, Records, int]:
    """The FIXATION rows that later samples cannot change, their DETAILs, the other runs, and the next id.

    `now_s` is the last sample's time, or inf at the end. The rows are not yet placed on an image.
    """
    rows, details = np.zeros(len(runs), FIXATION), np.zeros(len(runs), DETAIL)
    growing = len(runs) > 0 and runs[-1]["growing"] and now_s - runs[-1]["end_s"] <= max_gap_s
    n = first = 0
    while first < len(runs):
        end, seen = _unbroken_end(runs, first), seen_from(geometry, assumed_mm, runs[first]["distance_mm"])
        while end < len(runs) and runs[end]["start_s"] - runs[end - 1]["end_s"] <= merge_s:
            further = _unbroken_end(runs, end)
            (x0, y0), (x1, y1) = _centroid(runs[first:end]), _centroid(runs[end:further])
            undecided = further == len(runs) and growing
            if not undecided and sine_squared(seen, x0, y0, x1, y1) > math.radians(merge_deg) ** 2:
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
            n += _cut(fixation, next_id, interval_s, seen, rows[n:], details[n:])
            next_id += 1
        first = end
    return rows[:n], details[:n], runs[first:], next_id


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
            x += (run["first_x"] + run["x"] / run["n"] - x) * (run["n"] / n)
            y += (run["first_y"] + run["y"] / run["n"] - y) * (run["n"] / n)
    return (x, y) if n else (np.nan, np.nan)


@kernel
def _cut(fixation: Records, number: int, interval_s: float, geometry: Geometry, rows: Records, details: Records) -> int:
    """Write one row for each scene in which the fixation lasted, and return their number."""
    n = first = 0
    for end in range(1, len(fixation) + 1):
        if end < len(fixation) and fixation[end]["scene"] == fixation[first]["scene"]:
            continue
        row, piece = rows[n], fixation[first:end]
        x_px, y_px = _centroid(piece)
        if np.isnan(x_px):  # the piece lies wholly in a bridged gap
            x_px, y_px = _centroid(fixation)
        row["fixation_id"], row["x_screen_px"], row["y_screen_px"] = number, x_px, y_px
        row["start_s"], row["end_s"] = piece[0]["start_s"], piece[-1]["end_s"]
        row["duration_s"], row["distance_mm"] = row["end_s"] - row["start_s"] + interval_s, piece[0]["distance_mm"]
        row["pupil_mm"] = sum(piece["pupil_mm"]) / sum(piece["n_pupil_mm"])  # NaN for none
        row["pupil_au"] = sum(piece["pupil_au"]) / sum(piece["n_pupil_au"])
        _describe(piece, geometry, details[n])
        n, first = n + 1, end
    return n


@kernel
def _describe(piece: Records, geometry: Geometry, detail: np.void) -> None:
    detail["scene"] = piece[0]["scene"]
    for run in piece:
        if run["n"] > 1:
            x, y = run["first_x"], run["first_y"]
            per_x, per_y = sine_squared(geometry, x, y, x + 1, y), sine_squared(geometry, x, y, x, y + 1)
            detail["n_steps"] += run["n_steps"]
            detail["steps"] += per_x * run["step_xx"] + per_y * run["step_yy"]
            detail["n_samples"] += run["n"]
            detail["deviations"] += per_x * (run["xx"] - run["x"] ** 2 / run["n"])
            detail["deviations"] += per_y * (run["yy"] - run["y"] ** 2 / run["n"])
