"""Smoothing that stops at an image's edges."""

import numpy as np
from numpy.typing import NDArray

from nodes.jit import kernel

Map = NDArray[np.float32]

EDGE = 0.7  # a step of this many median steps weakens the link between two pixels to 1/e


class Smoother:
    """Weighted least squares, solved along columns and rows in turn (the fast global smoother)."""

    def __init__(self, colours: Map) -> None:
        """`colours` is the image, of shape (height, width, channels)."""
        steps = [np.linalg.norm(np.diff(c, axis=0), axis=-1) for c in (colours, colours.swapaxes(0, 1))]
        # The image's own median step is the unit, so that contrast and noise need no setting.
        unit = EDGE * (float(np.median(np.concatenate(steps, axis=None))) + 0.1)
        self._links = [np.ascontiguousarray(np.exp(-step / unit) + 1e-3) for step in steps]

    def __call__(self, values: Map, strength: float) -> Map:
        # Ever weaker rounds remove the streaks that the round before left.
        for share in 16 / 42, 4 / 42, 1 / 42:
            for links in self._links:
                values = _down_columns(np.ascontiguousarray(values, np.float32), links, strength * share).T
        return np.ascontiguousarray(values)


@kernel
def _down_columns(values: Map, links: Map, strength: float) -> Map:
    """Solve each column's tridiagonal system. `links[i]` ties row i to row i + 1."""
    height, width = values.shape
    result, carry = np.empty_like(values), np.empty_like(values)
    for i in range(height):
        for j in range(width):
            below = strength * links[i, j] if i < height - 1 else 0.0
            pivot, total = 1.0 + below, float(values[i, j])
            if i > 0:
                above = strength * links[i - 1, j]
                pivot += above * (1.0 - carry[i - 1, j])
                total += above * result[i - 1, j]
            carry[i, j], result[i, j] = below / pivot, total / pivot
    for i in range(height - 2, -1, -1):
        for j in range(width):
            result[i, j] += carry[i, j] * result[i + 1, j]
    return result
