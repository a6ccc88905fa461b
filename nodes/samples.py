"""Raw gaze to samples that detectors can trust: one position each, and strictly rising times."""

from collections.abc import Sequence

import numpy as np

from engine.arrays import Floats, Ints
from engine.messages import Event, Fault, Gaze, Look, Message, Samples, Tick
from engine.node import Node, Run
from nodes.jit import kernel

STEP_S = 0.5  # time that runs back further than this is a clock step, not disorder
LONGEST_S = 0.03  # the sample interval that bridges a step is at most this
FADE_S = 0.5
FAR_PX = 1e6

Intervals = list[tuple[float, float]] | None  # even an empty list takes a microsecond to leave a kernel
Tidied = tuple[Floats, Ints, Intervals]


class Tidy(Node):
    """Averages the eyes, drops repeated and disordered samples, and bridges a clock that steps back.

    Dropping costs no latency, which sorting would, and a detector does not miss one sample.
    """

    takes = (Gaze, Event, Tick, Fault, Look)
    emits = (Samples, Event, Tick, Fault, Look)

    def start(self, run: Run) -> None:
        self._clock = np.array([-np.inf, 0.0, 0.0, 0.0])
        self._disparity = np.array([-np.inf, 0.0, 0.0])
        self._ones = np.ones(0, np.int64)
        self.process(Gaze(np.empty(0), np.empty((0, 1, 2))))

    def process(self, message: Gaze | Event | Tick | Fault | Look) -> Sequence[Message]:
        if isinstance(message, Gaze):
            return _messages(*_tidy_gaze(message.t_s, message.eyes_px, self._clock, self._disparity))
        return (message,)

    def process_columns(self, t_s: Floats, x_px: Floats, y_px: Floats) -> Sequence[Message]:
        """The same for `x_px` and `y_px` of shape (n, eyes). What is tidy already goes on without a copy."""
        if x_px.shape[1] == 1 and _is_tidy(t_s, x := x_px.ravel(), y := y_px.ravel(), self._clock):
            if len(self._ones) < len(t_s):
                self._ones = np.ones(len(t_s), np.int64)
            return (Samples(t_s, x, y, self._ones[: len(t_s)]),)
        return _messages(*_tidy(t_s, x_px, y_px, self._clock, self._disparity))


def _messages(txy: Floats, n_rows: Ints, shifted: Intervals) -> Sequence[Message]:
    n = len(n_rows)
    samples = (Samples(txy[0, :n], txy[1, :n], txy[2, :n], n_rows),) if n else ()
    return [*(Fault(*interval, "clock_step") for interval in shifted), *samples] if shifted else samples


@kernel
def _is_tidy(t: Floats, x: Floats, y: Floats, clock: Floats) -> bool:
    """Whether one eye's samples can go on as they are. If so, the clock moves past them."""
    if not len(t) or clock[2] or clock[3] or not (clock[0] < t[0] and t[-1] < np.inf):
        return False
    good = int(_is_tidy_point(x[0], y[0]))
    for i in range(len(t) - 1):
        good += (t[i] < t[i + 1]) & _is_tidy_point(x[i + 1], y[i + 1])
    if good < len(t):
        return False
    clock[0], clock[1] = t[-1], min(t[-1] - (t[-2] if len(t) > 1 else clock[0]), LONGEST_S)
    return True


@kernel
def _is_tidy_point(x_px: float, y_px: float) -> bool:
    return bool(_is_valid(x_px, y_px) | (np.isnan(x_px) & np.isnan(y_px)))


@kernel
def _is_valid(x_px: float, y_px: float) -> bool:
    return abs(x_px) + abs(y_px) < FAR_PX


@kernel
def _tidy_gaze(raw_s: Floats, eyes_px: Floats, clock: Floats, disparity: Floats) -> Tidied:
    return _tidy(raw_s, eyes_px[:, :, 0], eyes_px[:, :, 1], clock, disparity)


@kernel
def _tidy(raw_s: Floats, raw_x: Floats, raw_y: Floats, clock: Floats, disparity: Floats) -> Tidied:
    """Rows of t, x and y with room to spare, `n_rows`, and the intervals whose times were shifted."""
    size, n = len(raw_s), 0
    txy, n_rows = np.empty((3, size)), np.empty(size, np.int64)
    t_s, x_px, y_px = txy[0], txy[1], txy[2]
    shifted = [(0.0, 0.0) for _ in range(0)]
    last_s, interval_s, shift_s, dropped = clock[0], clock[1], clock[2], int(clock[3])
    both_s, half_x, half_y = disparity[0], disparity[1], disparity[2]
    for i in range(size):
        t = raw_s[i]
        if shift_s or not last_s < t < np.inf:
            before_s = shift_s
            if t + shift_s < last_s - STEP_S and np.isfinite(t):
                shift_s = last_s + interval_s - t
            elif abs(t - last_s) < STEP_S:  # the clock has stepped forward again
                shift_s = 0.0
            t += shift_s
            if not last_s < t < np.inf:
                dropped += 1
                continue
            if shift_s:
                start_s = shifted.pop()[0] if before_s and len(shifted) else t
                shifted.append((start_s, t))
        interval_s, last_s = min(t - last_s, LONGEST_S), t

        x, y = raw_x[i, 0], raw_y[i, 0]
        valid = _is_valid(x, y)
        if raw_x.shape[1] == 2:
            right_x, right_y = raw_x[i, 1], raw_y[i, 1]
            right_valid = _is_valid(right_x, right_y)
            if valid and right_valid:
                both_s, half_x, half_y = t, (right_x - x) / 2, (right_y - y) / 2
                x, y = x + half_x, y + half_y
            else:  # move over to the remaining eye slowly, or losing one would look like a saccade
                fade = max(0.0, 1 - (t - both_s) / FADE_S)
                if right_valid:
                    x, y, fade, valid = right_x, right_y, -fade, True
                x, y = x + fade * half_x, y + fade * half_y
        k = np.uint64(n)  # which needs no check for a negative index
        t_s[k], x_px[k], y_px[k], n_rows[k] = t, x if valid else np.nan, y if valid else np.nan, dropped + 1
        n, dropped = n + 1, 0
    clock[0], clock[1], clock[2], clock[3] = last_s, interval_s, shift_s, dropped
    disparity[0], disparity[1], disparity[2] = both_s, half_x, half_y
    return txy, n_rows[:n], shifted if len(shifted) else None
