"""The method of Stember et al. 2019: the convex hull of the gaze."""

import cv2
import numpy as np

from engine.arrays import Bools, Floats
from engine.messages import Reading


def hull_mask(reading: Reading, size_px: tuple[int, int]) -> Bools:
    """The hull of the gaze between `trace_on` and `trace_off` or, without those, of the fixations."""
    gaze = reading.trail[reading.trail["trace"] > 0]
    if not len(gaze):
        gaze = reading.fixations[reading.fixations["on_image"]]
    mask = np.zeros(size_px[::-1], bool)
    if len(gaze):
        fill_hull(mask, np.column_stack([gaze["x"], gaze["y"]]).clip(0, 1 - 1e-9) * size_px)
    return mask


def fill_hull(mask: Bools, points_px: Floats) -> None:
    """Set the convex hull of points of shape (n, 2). Pixel (0, 0) reaches from 0 to 1."""
    cv2.fillConvexPoly(mask.view(np.uint8), cv2.convexHull(points_px.astype(np.int32)), (1,))
