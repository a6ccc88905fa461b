"""Visual angles inside kernels."""

import numpy as np

from nodes.jit import kernel

Geometry = tuple[float, float, float, float]  # see `Screen.geometry`


@kernel
def seen_from(geometry: Geometry, assumed_mm: float, measured_mm: float) -> Geometry:
    """The geometry at a measured distance, unless that is NaN."""
    centre_x, centre_y, scale_x, scale_y = geometry
    nearer = 1.0 if np.isnan(measured_mm) else assumed_mm / measured_mm
    return centre_x, centre_y, scale_x * nearer, scale_y * nearer


@kernel
def sine_squared(geometry: Geometry, x0_px: float, y0_px: float, x1_px: float, y1_px: float) -> float:
    """sin² of the angle between two screen points: for small angles, the angle² in radians."""
    centre_x, centre_y, scale_x, scale_y = geometry
    u0, v0 = (x0_px - centre_x) * scale_x, (y0_px - centre_y) * scale_y
    u1, v1 = (x1_px - centre_x) * scale_x, (y1_px - centre_y) * scale_y
    return tangents_sine_squared(u0, v0, u1, v1)


@kernel
def tangents_sine_squared(u0: float, v0: float, u1: float, v1: float) -> float:
    """The same, for the tangents of the gaze angles, and in their precision."""
    one, du, dv, twist = np.float32(1), u1 - u0, v1 - v0, u0 * v1 - u1 * v0
    return (du * du + dv * dv + twist * twist) / ((one + u0 * u0 + v0 * v0) * (one + u1 * u1 + v1 * v1))  # type: ignore[return-value]
