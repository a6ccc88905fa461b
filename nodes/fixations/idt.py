"""Dispersion-threshold identification (I-DT), after Salvucci and Goldberg 2000."""

import math

import numpy as np

from engine.arrays import Codes, Floats
from engine.messages import FIXATING, NEW_FIXATION
from engine.screen import Screen
from nodes.fixations.detector import Degrees, Detector, Seconds
from nodes.jit import kernel

Box = tuple[float, float, float, float]  # left, right, top, bottom in radians


class Idt(Detector):
    """A fixation lasts while the width plus the height of its samples' box stays within `dispersion_deg`."""

    dispersion_deg: Degrees = 1.0
    smoothing_s: Seconds = 0.008  # or the box of the same noise would grow with the rate
    min_duration_s: Seconds = 0.1
    merge_s: Seconds = 0.0

    def reset(self, screen: Screen) -> None:
        self._geometry = screen.geometry
        self._unjudged = np.empty((3, 0))
        self._smoothed = np.full(3, np.nan)  # t, x and y of the last valid sample
        self._fixation = np.full(5, np.nan)  # the running fixation's box and last time
        self.classify(np.empty(0), np.empty(0), np.empty(0), final=True)

    def classify(self, t_s: Floats, x_px: Floats, y_px: Floats, final: bool) -> Codes:
        centre_x, centre_y, scale_x, scale_y = self._geometry
        limit, held = math.radians(self.dispersion_deg), self._unjudged.shape[1]
        t, x, y = samples = np.empty((3, held + len(t_s)))
        samples[:, :held], t[held:] = self._unjudged, t_s
        x[held:], y[held:] = np.arctan((x_px - centre_x) * scale_x), np.arctan((y_px - centre_y) * scale_y)
        _smooth(t[held:], x[held:], y[held:], self._smoothed, limit, float(self.smoothing_s), float(self.max_gap_s))
        kind = _idt(t, x, y, final, self._fixation, limit, float(self.min_duration_s), float(self.max_gap_s))
        self._unjudged = samples[:, len(kind) :]
        return kind


@kernel
def _smooth(t: Floats, x: Floats, y: Floats, last: Floats, limit: float, smoothing_s: float, max_gap_s: float) -> None:
    """An exponential average, in place. It starts anew at a jump, which so stays sharp."""
    last_s, last_x, last_y = last[0], last[1], last[2]
    for i in range(len(t)):
        if not np.isnan(x[i]):
            if t[i] - last_s <= max_gap_s and abs(x[i] - last_x) + abs(y[i] - last_y) <= limit:
                kept = smoothing_s / (smoothing_s + t[i] - last_s)
                x[i], y[i] = x[i] + kept * (last_x - x[i]), y[i] + kept * (last_y - y[i])
            last_s, last_x, last_y = t[i], x[i], y[i]
    last[0], last[1], last[2] = last_s, last_x, last_y


@kernel
def _idt(
    t: Floats, x: Floats, y: Floats, final: bool, state: Floats, limit: float, min_s: float, max_gap_s: float
) -> Codes:
    kind = np.zeros(len(t), np.int8)
    box, last_s = (state[0], state[1], state[2], state[3]), state[4]
    fixating, first = not np.isnan(last_s), 0  # `first` is the oldest sample that is not judged yet
    for i in range(len(t)):
        if t[i] - last_s > max_gap_s:
            fixating, last_s = False, np.nan
        if np.isnan(x[i]):
            first = i + 1 if np.isnan(last_s) else first
            continue
        box = _grow(box, x[i], y[i])
        if np.isnan(last_s) or _size(box) > limit:
            # Start anew from here, taking in as many of the unjudged samples before as fit.
            oldest = i if fixating or np.isnan(last_s) else first
            box, first, fixating = (x[i], x[i], y[i], y[i]), i, False
            for j in range(i - 1, oldest - 1, -1):
                if not np.isnan(x[j]):
                    if _size(_grow(box, x[j], y[j])) > limit:
                        break
                    box, first = _grow(box, x[j], y[j]), j
        last_s = t[i]
        if fixating or t[i] - t[first] >= min_s - 1e-9:
            kind[first : i + 1] = FIXATING
            kind[first] = FIXATING if fixating else NEW_FIXATION
            fixating, first = True, i + 1
    state[0], state[1], state[2], state[3] = box
    state[4] = last_s if fixating and not final else np.nan
    return kind if final else kind[:first]


@kernel
def _grow(box: Box, x: float, y: float) -> Box:
    return min(box[0], x), max(box[1], x), min(box[2], y), max(box[3], y)


@kernel
def _size(box: Box) -> float:
    return box[1] - box[0] + box[3] - box[2]
