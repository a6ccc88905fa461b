"""Blobs in a picture, described so that they are found again at any zoom, flip, quarter turn or inversion."""

import itertools

import cv2
import numpy as np

from engine.arrays import Array, Records
from nodes.jit import kernel

N_VALUES = 32
POINT = np.dtype(
    [
        *((name, "f4") for name in ("x", "y", "size")),  # in pixels; the size is the blob's Gaussian sigma
        ("turn", "u1"),  # the one of TURNS that brought its surroundings into the standard position
        ("values", "i1", N_VALUES),  # their lowest frequencies, as a vector of length UNIT
    ]
)
UNIT = 200
# The eight ways to flip and turn, as matrices on (x, y). Bit 0 mirrors x, bit 1 mirrors y, and bit 2 then swaps them.
TURNS = np.array([np.diag([x, y])[::swap] for swap, y, x in itertools.product((1, -1), repeat=3)], float)

LEVELS, SIGMA = 3, 1.4  # blurs to each halving of the picture, and the first of them
MIN_CONTRAST = 0.35  # grey levels
SIDE, SPACING = 8, 1.35  # a blob's surroundings are SIDE x SIDE samples, this many sizes apart


def _frequencies() -> Array:
    """Cosine waves over the samples. Finer ones are amplified, since pictures hold less of them."""
    waves = np.cos(np.pi * np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5) / SIDE)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    pairs = sorted(itertools.product(range(SIDE), repeat=2), key=lambda pair: np.hypot(pair[0], pair[1]))[
        1 : N_VALUES + 1
    ]
    return np.array([np.outer(waves[v], waves[u]).ravel() * np.hypot(u, v) ** 1.3 for v, u in pairs], np.float32).T


_FREQUENCIES = _frequencies()
_RAMP = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2


def describe(picture: Array, most: int) -> Records:
    """At most so many POINTs of a grey picture: the largest, which show at any zoom."""
    base, step, found = cv2.GaussianBlur(picture.astype(np.float32), (0, 0), SIGMA), 1, [np.empty((0, 3 + SIDE**2))]
    while min(base.shape) >= 24:
        blurs = np.empty((LEVELS + 3, *base.shape), np.float32)
        blurs[0] = base
        for level in range(1, LEVELS + 3):
            added = SIGMA * (4 ** (level / LEVELS) - 4 ** ((level - 1) / LEVELS)) ** 0.5
            cv2.GaussianBlur(blurs[level - 1], (2 * round(2.7 * added) + 1,) * 2, added, blurs[level])
        blobs = _blobs(blurs, blurs[:-1] - blurs[1:])
        blobs[:, :3] = blobs[:, :3] * step + (0.5, 0.5, 0)
        found.append(blobs)
        base, step = blurs[LEVELS, ::2, ::2], 2 * step
    blobs = np.concatenate(found, dtype=np.float32)
    return _standardised(blobs[np.argsort(-blobs[:, 2])[:most]])


def _standardised(blobs: Array) -> Records:
    """Each blob's surroundings are turned so that they brighten to the right, and less so downwards."""
    around = blobs[:, 3:].reshape(-1, SIDE, SIDE)
    across, down = around.sum(1) @ _RAMP, around.sum(2) @ _RAMP
    mirror_x, mirror_y, swap = across < 0, down < 0, abs(across) < abs(down)
    around[mirror_x] = around[mirror_x, :, ::-1]
    around[mirror_y] = around[mirror_y, ::-1]
    around[swap] = around[swap].transpose(0, 2, 1)
    values = around.reshape(-1, SIDE**2) @ _FREQUENCIES
    points = np.empty(len(blobs), POINT)
    points["x"], points["y"], points["size"] = blobs[:, :3].T
    points["turn"] = mirror_x + 2 * mirror_y + 4 * swap
    points["values"] = np.rint(UNIT * values / np.linalg.norm(values, axis=1, keepdims=True)).clip(-127, 127)
    return points


@kernel
def _blobs(blurs: Array, bands: Array) -> Array:
    """x, y, size and surroundings of each peak or pit in `bands`. A dark blob's surroundings are negated."""
    _, height, width = bands.shape
    found, n = np.empty((height * width // 16, 3 + SIDE**2), np.float32), 0
    for level in range(1, LEVELS + 1):
        band, margin = bands[level], int(SPACING * (SIDE - 1) / 2 * SIGMA * 2 ** ((level + 0.5) / LEVELS)) + 3
        for y in range(margin, height - margin):
            row = band[y]
            for x in range(margin, width - margin):
                value = row[x]
                if abs(value) < MIN_CONTRAST or (value - row[x - 1]) * value <= 0 or (value - row[x + 1]) * value < 0:
                    continue
                if n == len(found) or not _stands_out(bands, level, y, x):
                    continue
                xx, yy = row[x - 1] + row[x + 1] - 2 * value, band[y - 1, x] + band[y + 1, x] - 2 * value
                xy = (band[y + 1, x + 1] + band[y - 1, x - 1] - band[y + 1, x - 1] - band[y - 1, x + 1]) / 4
                if (xx + yy) ** 2 >= 14 * (xx * yy - xy**2):  # a ridge or an edge, along which it could lie anywhere
                    continue
                below, above = bands[level - 1, y, x], bands[level + 1, y, x]
                found[n, 0] = x + (row[x - 1] - row[x + 1]) / (2 * xx)
                found[n, 1] = y + (band[y - 1, x] - band[y + 1, x]) / (2 * yy)
                found[n, 2] = SIGMA * 2 ** (
                    (level + (below - above) / (2 * (below + above - 2 * value) - 1e-9)) / LEVELS
                )
                _sample(blurs[level], np.sign(value), found[n])
                n += 1
    return found[:n]


@kernel
def _stands_out(bands: Array, level: int, y: int, x: int) -> bool:
    value = bands[level, y, x]
    for other in (level, level - 1, level + 1):
        for j in range(y - 1, y + 2):
            for i in range(x - 1, x + 2):
                if (bands[other, j, i] - value) * value > 0:
                    return False
    return bool(bands[level - 1, y, x] != value)


@kernel
def _sample(blur: Array, sign: float, blob: Array) -> None:
    for j in range(SIDE):
        for i in range(SIDE):
            x = blob[0] + (i - (SIDE - 1) / 2) * SPACING * blob[2]
            y = blob[1] + (j - (SIDE - 1) / 2) * SPACING * blob[2]
            left, top = int(x), int(y)
            upper = blur[top, left] + (x - left) * (blur[top, left + 1] - blur[top, left])
            lower = blur[top + 1, left] + (x - left) * (blur[top + 1, left + 1] - blur[top + 1, left])
            blob[3 + j * SIDE + i] = sign * (upper + (y - top) * (lower - upper))
