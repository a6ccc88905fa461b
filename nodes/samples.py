"""Raw gaze to samples that detectors can trust: one position each, and strictly rising times."""

from collections.abc import Iterator

import numpy as np

from engine.arrays import Floats, Ints
from engine.messages import Event, Fault, Gaze, Look, Message, Samples, Tick
from engine.node import Node, Run
from nodes.jit import kernel

STEP_S = 0.5  # time that runs back further than this is a clock step, not disorder
FADE_S = 0.5
FAR_PX = 1e6


class Tidy(Node):
    """Averages the eyes, drops repeated and disordered samples, and bridges a clock that steps back.

    Dropping costs no latency, which sorting would, and a detector does not miss one sample.
    """

    takes = (Gaze, Event, Tick, Fault, Look)
    emits = (Samples, Event, Tick, Fault, Look)

    def start(self, run: Run) -> None:
        self._clock = np.array([-np.inf, 0.0, 0.0, 0.0])
        self._disparity = np.array([-np.inf, 0.0, 0.0])
        _tidy(np.empty(0), np.empty((0, 1, 2)), self._clock, self._disparity)

    def process(self, message: Gaze | Event | Tick | Fault | Look) -> Iterator[Message]:
        if not isinstance(message, Gaze):
            yield message
            return
        t_s, x_px, y_px, n_rows, shifted = _tidy(message.t_s, message.eyes_px, self._clock, self._disparity)
        for start_s, end_s in shifted:
            yield Fault(start_s, end_s, "clock_step")
        if len(t_s):
            yield Samples(t_s, x_px, y_px, n_rows)


@kernel
def _tidy(
    raw_s: Floats, eyes_px: Floats, clock: Floats, disparity: Floats
) -> tuple[Floats, Floats, Floats, Ints, list[tuple[float, float]]]:
    """The columns of `Samples`, and the intervals whose times were shifted."""
    size, n = len(raw_s), 0
    t_s, x_px, y_px, n_rows = np.empty(size), np.empty(size), np.empty(size), np.empty(size, np.int64)
    shifted = [(0.0, 0.0)][:0]
    last_s, interval_s, shift_s, dropped = clock[0], clock[1], clock[2], int(clock[3])
    both_s, half_x, half_y = disparity[0], disparity[1], disparity[2]
    for i in range(size):
        before_s = shift_s
        if raw_s[i] + shift_s < last_s - STEP_S and np.isfinite(raw_s[i]):
            shift_s = last_s + interval_s - raw_s[i]
        elif shift_s and abs(raw_s[i] - last_s) < STEP_S:  # the clock has stepped forward again
            shift_s = 0.0
        t = raw_s[i] + shift_s
        if not last_s < t < np.inf:
            dropped += 1
            continue
        if shift_s:
            start_s = shifted.pop()[0] if before_s and len(shifted) else t
            shifted.append((start_s, t))
        interval_s, last_s = min(t - last_s, 0.03), t

        x, y = eyes_px[i, 0, 0], eyes_px[i, 0, 1]
        valid = abs(x) + abs(y) < FAR_PX
        if eyes_px.shape[1] == 2:
            right_x, right_y = eyes_px[i, 1, 0], eyes_px[i, 1, 1]
            right_valid = abs(right_x) + abs(right_y) < FAR_PX
            if valid and right_valid:
                both_s, half_x, half_y = t, (right_x - x) / 2, (right_y - y) / 2
                x, y = x + half_x, y + half_y
            else:  # move over to the remaining eye slowly, or losing one would look like a saccade
                fade = max(0.0, 1 - (t - both_s) / FADE_S)
                if right_valid:
                    x, y, fade, valid = right_x, right_y, -fade, True
                x, y = x + fade * half_x, y + fade * half_y
        t_s[n], x_px[n], y_px[n], n_rows[n] = t, x if valid else np.nan, y if valid else np.nan, dropped + 1
        n, dropped = n + 1, 0
    clock[0], clock[1], clock[2], clock[3] = last_s, interval_s, shift_s, dropped
    disparity[0], disparity[1], disparity[2] = both_s, half_x, half_y
    return t_s[:n], x_px[:n], y_px[:n], n_rows[:n], shifted
