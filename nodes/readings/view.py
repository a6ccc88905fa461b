"""Where a screen point lands on the image, given what the viewer showed."""

import math

import numpy as np

from engine.arrays import Floats, Records
from engine.events import Affine, Rect
from engine.screen import Screen
from nodes.jit import kernel

# A view, as the numbers that kernels need: the affine map to 0-1 of the image, the visible part of the
# screen (left, top, right, bottom), and then these.
IMAGE_PX_PER_DEG, SLICE, TRACE, VIEW_SIZE = 10, 11, 12, 13

TRAIL_STEP_S = 1 / 125


def pack_view(
    screen: Screen, size_px: tuple[int, int], to_image: Affine, viewport: Rect | None, slice: int, trace: int
) -> Floats:
    (a, b, c, d, e, f), (width, height) = to_image, size_px
    left, top, across, down = viewport or (0, 0, *screen.size_px)
    right, bottom = min(left + across, screen.size_px[0]), min(top + down, screen.size_px[1])
    affine = a / width, b / width, c / width, d / height, e / height, f / height
    zoom = math.sqrt(abs(a * e - b * d))
    return np.array([*affine, max(left, 0), max(top, 0), right, bottom, zoom * screen.px_per_deg, slice, trace])


@kernel
def screen_to_image(view: Floats, x_px: float, y_px: float) -> tuple[float, float, bool]:
    """x and y in 0-1 of the image from its top left corner, and whether that screen point is in the viewport."""
    visible = view[6] <= x_px < view[8] and view[7] <= y_px < view[9]
    return view[0] * x_px + view[1] * y_px + view[2], view[3] * x_px + view[4] * y_px + view[5], visible


@kernel
def extend_trail(trail: Records, slices: Floats, n: int, view: Floats, t: Floats, x: Floats, y: Floats) -> int:
    """Add thinned samples to the `n` in `trail` until it is full, and return the new count."""
    due_s = trail[n - 1]["t_s"] + TRAIL_STEP_S if n else -np.inf
    for i in range(len(t)):
        if n == len(trail):
            break
        if t[i] >= due_s:
            image_x, image_y, visible = screen_to_image(view, x[i], y[i])
            if visible:
                point = trail[n]
                point["t_s"], point["x"], point["y"], point["trace"] = t[i], image_x, image_y, view[TRACE]
                slices[n], due_s, n = view[SLICE], t[i] + TRAIL_STEP_S, n + 1
    return n
