"""Whether a slice is on the screen at a given place: it is drawn as a viewer would, and compared cell by cell."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.optimize import isotonic_regression

from engine.arrays import Array, Bools
from engine.images.image import Pixels, Window
from nodes.follow.reference import Reference
from nodes.follow.regions import Box, Region, region_of

CELLS = 170  # along the side of a square image
AROUND = (7, 7)  # the cells over which agreement is judged
MIN_DETAIL = 0.25  # mean squared grey levels: less is flat, and says nothing
AGREES = 0.2  # squared error as a share of the detail
MAX_MEDIAN_ERROR = 0.1  # if most of the image shows; less otherwise
MAX_CODE_SPAN = 70
MIN_SHOWN = 0.14  # of the image's content that lies within the screen
MIN_UNCOVERED = 0.45  # of that within the viewport
MAX_HIDDEN_LIKENESS = 0.3


class Grid(NamedTuple):
    """Square cells over the part of the screen where an image would lie."""

    left: int
    top: int
    cell: int
    columns: int
    rows: int

    @classmethod
    def over(cls, to_image: Array, size_px: tuple[int, int], frame: Pixels) -> "Grid | None":
        box = extent(to_image, size_px, frame)
        width, height, zoom = box.right - box.left, box.bottom - box.top, 1 / abs(to_image[:, :2]).sum(1).max()
        if min(width, height) < 48:
            return None
        cell = max(round(math.sqrt(width * height) / CELLS), math.ceil(zoom), 2)  # viewers differ within an image pixel
        return cls(box.left, box.top, cell, width // cell, height // cell) if min(width, height) > 12 * cell else None

    def of(self, frame: Pixels, to_a_cell: int, interpolation: int) -> Array:
        part = frame[self.top : self.top + self.rows * self.cell, self.left : self.left + self.columns * self.cell]
        size = to_a_cell * self.columns, to_a_cell * self.rows
        return cv2.resize(part, size, interpolation=interpolation).astype(np.float32)

    def near(self, points_px: Array) -> Bools:
        cells = np.zeros((self.rows, self.columns), np.uint8)
        x, y = (
            ((points_px - (self.left, self.top)) // self.cell).clip(0, (self.columns - 1, self.rows - 1)).astype(int).T
        )
        cells[y, x] = 1
        return cv2.dilate(cells, np.ones((21, 21))).view(bool)

    def inside(self, region: Region) -> Bools:
        x, y = (
            start + self.cell * (np.arange(n) + 0.5) for start, n in ((self.left, self.columns), (self.top, self.rows))
        )
        return region.holds(x[None], y[:, None])


def extent(to_image: Array, size_px: tuple[int, int], frame: Pixels) -> Box:
    """Where the image lies, within the screen."""
    corners = np.linalg.solve(to_image[:, :2], np.array([(0, 0), size_px]).T - to_image[:, 2:])
    (left, right), (top, bottom) = np.rint(np.sort(corners).clip(0, np.array(frame.shape[::-1])[:, None]))
    return Box(int(left), int(top), int(right), int(bottom))


def _detail(cells: Array) -> Array:
    """Neither the finest, in which viewers differ, nor the coarse, which look-alike images share."""
    return cv2.subtract(cv2.GaussianBlur(cells, (3, 3), 0.8), cv2.GaussianBlur(cells, (9, 9), 2.0))


def _span(cells: Array, rows: int, columns: int) -> Array:
    return cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((rows, columns)))


def _inner(cells: Bools) -> Bools:
    """Without their rim, into which the filters spread whatever lies beside them."""
    return cv2.erode(cells.view(np.uint8), np.ones((11, 11))).view(bool)


class Cutout:
    """The screen in a grid. The image is believed to show in the `trusted` cells."""

    def __init__(self, frame: Pixels, grid: Grid, trusted: Bools) -> None:
        self.grid, self.frame, self.trusted = grid, frame, trusted
        self.inner = _inner(trusted)
        self.grey = grid.of(frame, 1, cv2.INTER_AREA)
        self.detail = _detail(self.grey)


class Comparison:
    def __init__(self, cutout: Cutout, reference: Reference, to_image: Array) -> None:
        self.cutout, self.reference, self.to_image = cutout, reference, to_image
        codes = self._warped()
        mean_codes = self._in_cells(codes)
        self._code_span = _span(mean_codes, 3, 3)
        even = cutout.trusted & (self._code_span < MAX_CODE_SPAN)  # a cell on a sharp edge mixes two greys
        self.tone = _tone(mean_codes[even], cutout.grey[even])
        self._samples = cv2.LUT(codes, self.tone)
        self.grey = self._in_cells(self._samples)
        self.detail = _detail(self.grey)
        self._signal = cv2.blur(self.detail**2, AROUND)
        self._error = cv2.blur((cutout.detail - self.detail) ** 2, AROUND)
        self._telling = self._signal > MIN_DETAIL
        self._judged = self._telling | (self._error > 4 * MIN_DETAIL)  # the image has detail, or the screen has
        self._share = np.minimum(self._error / (self._signal + MIN_DETAIL / 2), 1)

    @cached_property
    def error(self) -> float:
        """From 0 for a perfect copy to 1 for another image, in the trusted region."""
        judged = self.cutout.inner & self._judged
        return float(self._share[judged].mean()) if judged.any() else 1.0

    @cached_property
    def outline(self) -> Region | None:
        """Where the image seems to show."""
        if self.error > 0.7:
            return None
        grid, wrong = self.cutout.grid, self._wrong()
        agrees = self._telling & (self._share < AGREES) & ~wrong
        # A dark toolbar is only a few greys from an image's background, but it is so along whole lines.
        off = wrong | (abs(self.cutout.grey - self.grey) > 2.5 + 0.5 * _span(self.grey, 3, 3))
        return region_of(agrees, wrong, off, self._telling, grid.left, grid.top, grid.cell)

    def is_it(self) -> bool:
        """Whether the outline holds this very image, and not one like it."""
        if not self.outline:
            return False
        grid, content = self.cutout.grid, self._code_span > 1
        shown, viewport = grid.inside(self.outline), grid.inside(Region(self.outline.viewport))
        # A small part could be a side marker, and a rim the scanner's field of view. Other images have those too.
        share, uncovered = ((content & shown).sum() / max(whole.sum(), 1) for whole in (content, content & viewport))
        errors = self._share[_inner(shown) & self._judged]
        if share < MIN_SHOWN or uncovered < MIN_UNCOVERED or len(errors) < 200:
            return False
        exact = np.median(errors) <= MAX_MEDIAN_ERROR * min(0.3 + share, 1)
        return bool(exact) and self._likeness(_inner(~shown) & self._telling) <= MAX_HIDDEN_LIKENESS

    def _likeness(self, hidden: Bools) -> float:
        """What hides an image has nothing to do with it. If the two correlate, all of this is a similar image."""
        both, seen = cv2.blur(self.detail * self.cutout.detail, AROUND), cv2.blur(self.cutout.detail**2, AROUND)
        correlations = both[hidden] / np.sqrt(self._signal[hidden] * (seen[hidden] + MIN_DETAIL))
        return float(correlations.sum() / (len(correlations) + 500))  # a few cells say little

    def _wrong(self) -> Bools:
        """The cells that show something else. Not those under overlay text, where the image shows between strokes."""
        grey, samples = self.cutout.grey, self.cutout.grid.of(self.cutout.frame, 2, cv2.INTER_NEAREST_EXACT)
        closest = np.minimum(
            cv2.erode(abs(samples - self._samples), np.ones((2, 2)))[1::2, 1::2], abs(grey - self.grey)
        )
        # A window may have the tissue's grey, but then it is perfectly flat between its lines of text.
        unsaturated = (grey > self.tone.min()) & (grey < self.tone.max())
        flat = (_span(grey, 1, 7) == 0) & (_span(self.grey, 1, 7) >= 2) & unsaturated
        wrong: Bools = (closest > 7 + 0.3 * _span(self.grey, 3, 3)) | cv2.dilate(
            flat.view(np.uint8), np.ones((3, 7))
        ).view(bool)
        return wrong

    def aligned(self) -> tuple[Array, float]:
        """A better `to_image`, by one Gauss-Newton step, and the most screen pixels by which that moves the image."""
        grid, weights = self.cutout.grid, self.cutout.inner / (self._error + 0.1 * self._signal + MIN_DETAIL)
        residual, shifts = self.cutout.detail - self.detail, []
        for axis, n in enumerate((grid.columns, grid.rows)):
            slope = cv2.Sobel(self.detail, cv2.CV_32F, 1 - axis, axis, ksize=1, scale=0.6)
            along, weighted = np.arange(n) + 0.5, weights * slope
            powers, steep = np.vander(along, 2), (weighted * slope).sum(axis, dtype=float)
            normal = powers.T * steep @ powers + 1e-6 * np.eye(2)
            stretch, shift = np.linalg.solve(normal, powers.T @ (weighted * residual).sum(axis, dtype=float))
            shifts.append((stretch, grid.cell * shift - stretch * (grid.left, grid.top)[axis], shift, n))
        (sx, tx, *_), (sy, ty, *_) = shifts
        moved = grid.cell * max(max(abs(shift), abs(shift + stretch * n)) for stretch, _, shift, n in shifts)
        return self.to_image @ [[1 + sx, 0, tx], [0, 1 + sy, ty], [0, 0, 1]], moved

    @cached_property
    def window(self) -> Window | None:
        """The viewer's, if its greys rise or fall evenly with the values. None for the file's own, or if unknown."""
        own, values, greys = self.reference.file_window, self.reference.values, self.tone.astype(float)
        sloping = (greys > max(greys.min(), 8) + 4) & (greys < min(greys.max(), 247) - 4)
        if own is None or len(set(values[sloping])) < 8:
            return None
        slope, offset = np.polyfit(values[sloping], greys[sloping], 1)
        if np.median(abs(slope * values + offset - greys)[sloping]) > 6:
            return None
        found = Window(float((127.5 - offset) / slope), float(255 / abs(slope)))
        return None if alike(found, own) else found

    def _warped(self) -> Pixels:
        """The image's codes at two samples to a cell, since a window acts before pixels are averaged."""
        grid, step = self.cutout.grid, self.cutout.grid.cell / 2
        codes = self.reference.codes(step * abs(self.to_image[:, :2]).sum(1).min())
        shrunk = np.array(codes.shape[::-1]) / self.reference.size_px
        # OpenCV counts from the centres of pixels, and we from their corners.
        to_screen = np.array([[step, 0, grid.left + step / 2], [0, step, grid.top + step / 2], [0, 0, 1]])
        matrix: Any = shrunk[:, None] * self.to_image @ to_screen - [[0, 0, 0.5]] * 2
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (2 * grid.columns, 2 * grid.rows)
        return np.asarray(cv2.warpAffine(codes, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE))

    def _in_cells(self, samples: Any) -> Array:
        return np.asarray(cv2.resize(samples.astype(np.float32), None, None, 0.5, 0.5, cv2.INTER_AREA))


def alike(one: Window, other: Window) -> bool:
    return abs(one.center - other.center) + abs(one.width - other.width) < 0.2 * other.width


def _tone(codes: Array, greys: Array) -> Pixels:
    """The grey that the screen has for each code: the median, made to rise or fall throughout."""
    pairs = (codes + 0.5).astype(np.int32) * 256 + greys.astype(np.int32)
    pairs.sort()
    edges = pairs.searchsorted(np.arange(257, dtype=np.int32) * 256)
    counts = np.diff(edges)
    if len(seen := np.flatnonzero(counts)) < 2:
        return np.zeros(256, np.uint8)
    medians, weights = pairs[edges[seen] + counts[seen] // 2] % 256, counts[seen]
    rising = np.average((seen - np.average(seen, weights=weights**0.5)) * medians, weights=weights**0.5) >= 0
    fitted = isotonic_regression(medians, weights=weights, increasing=bool(rising)).x
    tone = cv2.GaussianBlur(np.interp(np.arange(256), seen, fitted)[None], (5, 1), 1, borderType=cv2.BORDER_REPLICATE)
    return np.asarray(tone[0] + 0.5, np.uint8)
