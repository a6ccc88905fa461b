"""A slice as the follower needs it: to be indexed, and to be compared with the screen."""

from collections.abc import Iterator

import cv2
import numpy as np

from engine.arrays import Array, Records
from engine.images.image import Frame, Image, Pixels, Window
from nodes.follow.points import describe

SINGLE_PX, SLICE_PX = 512, 384  # the longer side at which an image, or a slice of a stack, is described
SINGLE_POINTS, SLICE_POINTS = 700, 300
CT_WINDOWS = Window(40, 350), Window(-500, 1500), Window(40, 90)  # soft tissue, lung and brain show different things


class Reference:
    """Its values are replaced by 256 codes in the same order, so any window is a table from codes to greys."""

    def __init__(self, frame: Frame) -> None:
        stored = frame.stored if frame.stored.ndim == 2 else cv2.cvtColor(frame.stored, cv2.COLOR_RGB2GRAY)
        self.size_px = stored.shape[1], stored.shape[0]
        self.file_window = frame.window if frame.stored.ndim == 2 else None
        if stored.dtype == np.uint8:
            codes, levels = stored, np.arange(256.0)
        else:
            codes, levels = _coded(stored)
        self.values: Array = frame.modality(levels)  # of each code
        self._halved = [np.ascontiguousarray(codes)]

    def codes(self, px_per_sample: float) -> Pixels:
        """At the coarsest resolution that has a pixel for each sample."""
        wanted = max(0, int(np.log2(px_per_sample)))
        while len(self._halved) <= wanted and min((last := self._halved[-1]).shape) > 16:
            self._halved.append(cv2.resize(last, (last.shape[1] // 2, last.shape[0] // 2), None, 0, 0, cv2.INTER_AREA))
        return self._halved[min(wanted, len(self._halved) - 1)]


def _coded(stored: Array) -> tuple[Pixels, Array]:
    """Half of the codes go where most values are, and half are spread evenly."""
    if stored.dtype.kind == "f":
        stored = np.nan_to_num(stored, posinf=0, neginf=0)
    low, high = float(stored.min()), float(stored.max())
    step = max((high - low) / 65535, 1 if stored.dtype.kind in "iu" else 1e-30)
    steps = ((stored - np.float32(low)) / np.float32(step)).astype(np.uint16)
    counts = np.bincount(steps.ravel()[:: 1 + 2 * (steps.size // 40_000)], minlength=int(steps.max()) + 1)
    shares = np.minimum(counts / counts.sum(), 1 / 128)  # or a flat background would take most
    rising = (shares / shares.sum() + 1 / len(shares)).cumsum()
    rising = 255 * (rising - rising[0]) / max(rising[-1] - rising[0], 1e-9)
    levels = low + step * np.interp(np.arange(256), rising, np.arange(len(rising)))
    return np.rint(rising).astype(np.uint8).take(steps), levels


def points_of(image: Image, slice: int) -> Iterator[tuple[float, Records]]:
    """For each way in which viewers show the slice: how much its x is stretched, and its points.

    Those are in pixels of the image, times that stretch.
    """
    frame, (width, height) = image.frame(slice), image.size_px
    reference = Reference(frame)
    longest, most = (SINGLE_PX, SINGLE_POINTS) if image.n_slices == 1 else (SLICE_PX, SLICE_POINTS)
    is_ct = reference.values[0] < -800 and reference.values[-1] > 100
    windows = CT_WINDOWS if is_ct else [Window.between(reference.values[0], reference.values[-1])]
    true_stretch = image.square_px[0] / image.square_px[1] * height / width
    for stretch in (true_stretch, 1.0) if abs(true_stretch - 1) > 0.03 else (1.0,):
        zoom = min(longest / max(width * stretch, height), 2)
        size = max(round(width * stretch * zoom), 1), max(round(height * zoom), 1)
        codes, found = reference.codes(1 / (zoom * max(stretch, 1))), []
        for window in windows:
            grey = cv2.LUT(codes, 255 * window(reference.values).astype(np.float32))
            found.append(describe(cv2.resize(grey, size, interpolation=cv2.INTER_AREA if zoom < 1 else 1), most))
        points = np.concatenate(found)
        points["x"] *= width * stretch / size[0]
        points["y"] *= height / size[1]
        points["size"] /= zoom
        yield stretch, points
