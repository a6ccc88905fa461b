"""From cells that agree with an image, or differ, to the part of the screen in which it shows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from engine.arrays import Array, Bools
from engine.events import MAX_COVERS

MIN_AGREEING_PX, MIN_AGREEING_CELLS = 6000, 250
MIN_SHARE_OF_SHOWN, MIN_SHARE_OF_VIEWPORT = 0.4, 0.2  # of the cells with detail, those that must agree
MIN_COVER_PX = 44  # anything thinner is overlay text, a ruler or a cursor


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, mask: Bools) -> "Box":
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        return cls(left, top, left + width, top + height)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    def holds(self, x: Array, y: Array) -> Bools:
        return ((self.left <= x) & (x < self.right)) & ((self.top <= y) & (y < self.bottom))

    def placed(self, left: int, top: int, scale: int = 1) -> "Box":
        return Box(*(start + scale * side for start, side in zip((left, top) * 2, self, strict=True)))


class Region(NamedTuple):
    viewport: Box
    covers: tuple[Box, ...] = ()  # other windows, or other panes

    def holds(self, x: Array, y: Array) -> Bools:
        held = self.viewport.holds(x, y)
        for cover in self.covers:
            held &= ~cover.holds(x, y)
        return held


def region_of(agrees: Bools, wrong: Bools, off: Bools, telling: Bools, left: int, top: int, cell: int) -> Region | None:
    """None unless enough agrees. The `telling` cells have detail, and the `off` ones are at least a little wrong."""
    solid = _opened(agrees, 5)
    if solid.sum() < max(MIN_AGREEING_CELLS, MIN_AGREEING_PX / cell**2):
        return None
    thickness = max(round(MIN_COVER_PX / cell), 3) | 1

    def foreign(part: tuple[slice, ...]) -> Bools:
        return _opened(_closed(_opened(wrong[part], 2), 5) & ~solid[part], thickness)

    viewport = _grown(Box.around(solid), off | foreign(()))
    inner, shown = viewport.slices, np.zeros_like(agrees)
    covers = [box.placed(viewport.left, viewport.top) for box in _covers(foreign(inner), solid[inner])]
    shown[inner] = True
    for cover in covers:
        shown[cover.slices] = False
    n_agreeing = (agrees & shown).sum()
    needed = max(MIN_SHARE_OF_SHOWN * (telling & shown).sum(), MIN_SHARE_OF_VIEWPORT * telling[inner].sum())
    if n_agreeing < max(needed, MIN_AGREEING_CELLS) or len(covers) > MAX_COVERS:
        return None
    return Region(viewport.placed(left, top, cell), tuple(cover.placed(left, top, cell) for cover in covers))


def _opened(mask: Bools, side: int) -> Bools:
    square = np.ones((side, side), np.uint8)
    cores = cv2.erode(mask.astype(np.uint8), square, anchor=(0, 0), borderValue=0)
    return cv2.dilate(cores, square, anchor=(side - 1, side - 1)).view(bool)


def _closed(mask: Bools, side: int) -> Bools:
    return ~_opened(np.pad(~mask, side, constant_values=True), side)[side:-side, side:-side]


def _grown(box: Box, wrong: Bools) -> Box:
    """Each side moves outwards, over flat cells, up to the first line of which most is wrong."""

    def free(lines: Bools) -> int:
        return int(np.argmax(np.append(lines.mean(1) > 0.6, True)))

    rows, columns = box.slices
    left, right = box.left - free(wrong[rows, : box.left].T[::-1]), box.right + free(wrong[rows, box.right :].T)
    top, bottom = box.top - free(wrong[: box.top, columns][::-1]), box.bottom + free(wrong[box.bottom :, columns])
    return Box(left, top, right, bottom)


def _covers(foreign: Bools, solid: Bools) -> Iterator[Box]:
    labels: Any
    count, labels = cv2.connectedComponents(foreign.astype(np.uint8))
    for label in range(1, count):
        yield from _boxes(labels == label, solid, 3)


def _boxes(mask: Bools, solid: Bools, cuts: int) -> Iterator[Box]:
    """Its bounding box; or, if the image shows in there, those of the parts that the best straight cut leaves."""
    if not (whole := Box.around(mask)).area:
        return
    if not cuts or solid[whole.slices].mean() < 0.02:
        yield whole
        return
    _, axis, at = min(
        (*_best_cut(turned)[:1], axis, _best_cut(turned)[1]) for axis, turned in enumerate((mask, mask.T))
    )
    before = np.arange(mask.shape[axis]) <= at
    for side in before, ~before:
        yield from _boxes(mask & np.expand_dims(side, 1 - axis), solid, cuts - 1)


def _best_cut(mask: Bools) -> tuple[int, int]:
    """The least area of two bounding boxes, one above the other, and the last row of the upper."""
    rows = np.flatnonzero(mask.any(1))
    starts, ends = mask[rows].argmax(1), mask.shape[1] - mask[rows, ::-1].argmax(1)
    upper, lower = (
        (np.maximum.accumulate(ends[::way]) - np.minimum.accumulate(starts[::way])) * np.arange(1, len(rows) + 1)
        for way in (1, -1)
    )
    areas = upper + np.append(lower[-2::-1], 0)
    return int(areas.min()), int(rows[areas.argmin()])
