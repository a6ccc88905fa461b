"""Screen geometry, which turns pixels into degrees of visual angle."""

import math
from typing import Annotated

import msgspec
import numpy as np

from engine.arrays import Floats

Pixels = Annotated[int, msgspec.Meta(ge=100, le=20_000)]
Millimetres = Annotated[float, msgspec.Meta(ge=100, le=20_000)]


class Screen(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A flat screen with the eye in front of its centre. Pixel (0, 0) is the top left corner."""

    size_px: tuple[Pixels, Pixels]
    size_mm: tuple[Millimetres, Millimetres]
    distance_mm: Millimetres

    @property
    def geometry(self) -> tuple[float, float, float, float]:
        """(centre x, centre y, scale x, scale y): `(px - centre) * scale` is the tangent of the gaze angle."""
        (width, height), (width_mm, height_mm) = self.size_px, self.size_mm
        distance = self.distance_mm
        return width / 2, height / 2, width_mm / width / distance, height_mm / height / distance

    @property
    def px_per_deg(self) -> float:
        """Horizontal pixels in one degree, at the centre."""
        return math.radians(1) / self.geometry[2]

    def angle_deg(self, a_px: Floats, b_px: Floats) -> Floats:
        """The visual angle between screen points, each of shape (..., 2)."""
        centre, scale = np.reshape(self.geometry, (2, 2))
        a, b = (np.insert((np.asarray(p) - centre) * scale, 2, 1.0, axis=-1) for p in (a_px, b_px))
        angle: Floats = np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), np.vecdot(a, b)))
        return angle
