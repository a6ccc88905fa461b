"""Visual angles inside kernels."""

from nodes.jit import kernel

Geometry = tuple[float, float, float, float]  # see `Screen.geometry`


@kernel
def sine_squared(geometry: Geometry, x0_px: float, y0_px: float, x1_px: float, y1_px: float) -> float:
    """sin² of the angle between two screen points: for small angles, the angle² in radians."""
    centre_x, centre_y, scale_x, scale_y = geometry
    u0, v0 = (x0_px - centre_x) * scale_x, (y0_px - centre_y) * scale_y
    u1, v1 = (x1_px - centre_x) * scale_x, (y1_px - centre_y) * scale_y
    cross = (u1 - u0) ** 2 + (v1 - v0) ** 2 + (u0 * v1 - u1 * v0) ** 2
    return cross / ((1 + u0 * u0 + v0 * v0) * (1 + u1 * u1 + v1 * v1))
