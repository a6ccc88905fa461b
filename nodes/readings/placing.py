"""Puts fixations and gaze from the screen on the image of the pane under them."""

import math

import numpy as np

from engine import stage
from engine.arrays import Floats, Ints, Records
from engine.messages import TRAIL
from nodes.jit import kernel

TRAIL_STEP_S = 1 / 125

locate = kernel(stage.locate)


@kernel
def place(rows: Records, views: Records, px_per_deg: float, assumed_mm: float, tracing: bool) -> Ints:
    """Complete these FIXATION rows, and return the pane of each."""
    panes = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        row = rows[i]
        panes[i], x, y, visible = locate(views, row["x_screen_px"], row["y_screen_px"])
        row["x"], row["y"], row["on_image"], row["tracing"] = x, y, visible and 0 <= x <= 1 and 0 <= y <= 1, tracing
        further = 1.0 if math.isnan(row["distance_mm"]) else row["distance_mm"] / assumed_mm
        row["image_px_per_deg"] = views[panes[i]]["zoom"] * px_per_deg * further
    return panes


@kernel
def thin(views: Records, due_s: float, t: Floats, x: Floats, y: Floats) -> tuple[Records, Ints, float]:
    """The TRAIL points among these samples, the pane of each, and when the next point is due."""
    points, panes, n = np.empty(len(t), TRAIL), np.empty(len(t), np.int64), 0
    for i in range(len(t)):
        if t[i] >= due_s and not np.isnan(x[i]):
            panes[n], image_x, image_y, visible = locate(views, x[i], y[i])
            if visible:
                point = points[n]
                point["t_s"], point["x"], point["y"], point["trace"] = t[i], image_x, image_y, 0
                due_s, n = t[i] + TRAIL_STEP_S, n + 1
    return points[:n], panes[:n], due_s
