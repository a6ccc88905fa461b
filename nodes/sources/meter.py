"""A live gaze stream's true rate, loss and lag. The rate that it declares is often false."""

import numpy as np

from engine.messages import Gaze, Sample, Stream, join_gaze

HOLE_S = 0.075


class Meter:
    def __init__(self) -> None:
        self._chunks: list[Gaze | Sample] = []
        self.lag_s: float | None = None  # None while the stream is stalled

    def add(self, gaze: Gaze | Sample, lag_s: float) -> None:
        self._chunks.append(gaze)
        self.lag_s = lag_s

    def report(self, name: str) -> Stream:
        """Of the samples since the last report."""
        arrived, self._chunks = self._chunks, []
        chunks = list(join_gaze(arrived))
        intervals_s = np.diff(np.concatenate([np.empty(0), *(gaze.t_s for gaze in chunks)]))
        regular_s = intervals_s[abs(intervals_s) < HOLE_S]
        if not regular_s.sum() > 0:
            self.lag_s = None
            return Stream(name, 0.0, 0.0, 0.0)
        present = regular_s.sum() / (regular_s.sum() + intervals_s[intervals_s >= HOLE_S].sum())
        valid = np.concatenate([np.isfinite(gaze.eyes[:, :, 0]).any(axis=1) for gaze in chunks]).mean()
        return Stream(name, float(len(regular_s) / regular_s.sum()), float(valid * present), self.lag_s or 0.0)
