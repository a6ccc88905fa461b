"""Generated lesions, and gaze that covers them."""

import numpy as np

from engine.messages import FIXATION, TRAIL, Reading

SIZE_PX = (320, 240)


def disc(x, y, radius):
    rows, columns = np.indices(SIZE_PX[::-1])
    return np.hypot(columns - x, rows - y) < radius


def picture(lesion, inside=170, outside=90):
    """Grey, or in colour if `inside` is one."""
    levels = np.where(lesion[..., None] if np.ndim(inside) else lesion, inside, outside)
    return (levels + np.random.default_rng(0).normal(0, 4, levels.shape)).clip(0, 255).astype(np.uint8)


def covering(region, n=25, seed=0):
    """Points in 0-1 of the image."""
    rows, columns = np.nonzero(region)
    drawn = np.random.default_rng(seed).choice(len(rows), n)
    return np.column_stack([columns[drawn] + 0.5, rows[drawn] + 0.5]) / region.shape[::-1]


def fixations_at(points):
    points = np.reshape(points, (-1, 2))
    rows = np.zeros(len(points), FIXATION)
    rows["x"], rows["y"] = points.T
    rows["fixation_id"] = rows["start_s"] = np.arange(len(rows))
    rows["duration_s"], rows["image_px_per_deg"] = 0.25, np.nan
    rows["on_image"] = ((points >= 0) & (points <= 1)).all(1)
    return rows


def reading_of(points, trail=None, **columns):
    row = {"reading_id": "r1", "image_id": "a", "slice": None, "reader_label": None}
    row |= {"width_px": SIZE_PX[0], "height_px": SIZE_PX[1], "mask_path": "mask_png/r1.png"}
    trail = np.empty(0, TRAIL) if trail is None else trail
    return Reading(row | columns, fixations_at(points), trail, np.zeros((1, 1)))
