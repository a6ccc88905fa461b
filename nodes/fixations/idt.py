"""Dispersion-threshold identification (I-DT), after Salvucci and Goldberg 2000."""

import math

import numpy as np

from engine.arrays import Codes, Floats
from engine.messages import FIXATING, NEW_FIXATION
from engine.screen import Screen
from nodes.fixations.angles import Geometry
from nodes.fixations.detector import Degrees, Detector, Seconds, appended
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
        self._samples, self._judged = np.empty((3, 0)), 0
        self._last = np.full(3, np.nan)  # t, x and y of the last valid sample
        self._fixation = np.full(5, np.nan)  # the running fixation's box and last time
        self.classify(np.empty(0), np.empty(0), np.empty(0), final=True)

    def classify(self, t_s: Floats, x_px: Floats, y_px: Floats, final: bool) -> Codes:
        rules = math.radians(self.dispersion_deg), float(self.smoothing_s), float(self.max_gap_s)
        samples = _smoothed(self._samples, self._judged, t_s, x_px, y_px, self._geometry, self._last, *rules)
        kind = _idt(samples, final, self._fixation, rules[0], float(self.min_duration_s), rules[2])
        self._samples, self._judged = samples, len(kind)
        return kind


@kernel
def _arctan(u: float) -> float:
    """Within 1e-8 up to 45° and 1e-5 up to 60°. Unlike a library call, this vectorises."""
    half = u / (1 + math.sqrt(1 + u * u))  # the tangent of half the angle
    series = 0.0
    for k in range(9):
        series = 1 / (17 - 2 * k) - half * half * series
    return 2 * half * series


@kernel
def _smoothed(
    earlier: Floats,
    judged: int,
    t_s: Floats,
    x_px: Floats,
    y_px: Floats,
    geometry: Geometry,
    last: Floats,
    limit: float,
    smoothing_s: float,
    max_gap_s: float,
) -> Floats:
    """t, and x and y in radians as an exponential average. It starts anew at a jump, which so stays sharp."""
    samples, held = appended(earlier, judged, t_s, x_px, y_px), earlier.shape[1] - judged
    t, x, y = samples[0, held:], samples[1, held:], samples[2, held:]
    for axis, values in enumerate((x, y)):
        centre, scale = geometry[axis], geometry[axis + 2]
        for i in range(len(t)):
            values[i] = _arctan((values[i] - centre) * scale)
    last_s, last_x, last_y = last[0], last[1], last[2]
    for i in range(len(t)):
        if not np.isnan(x[i]):
            if t[i] - last_s <= max_gap_s and abs(x[i] - last_x) + abs(y[i] - last_y) <= limit:
                kept = smoothing_s / (smoothing_s + t[i] - last_s)
                x[i], y[i] = x[i] + kept * (last_x - x[i]), y[i] + kept * (last_y - y[i])
            last_s, last_x, last_y = t[i], x[i], y[i]
    last[0], last[1], last[2] = last_s, last_x, last_y
    return samples


@kernel
def _idt(samples: Floats, final: bool, state: Floats, limit: float, min_s: float, max_gap_s: float) -> Codes:
    t, x, y = samples[0], samples[1], samples[2]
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
        if fixating and first == i:
            kind[i], first = FIXATING, i + 1
        elif fixating or t[i] - t[first] >= min_s - 1e-9:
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
