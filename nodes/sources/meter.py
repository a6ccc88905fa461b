"""A live gaze stream's true rate, loss and lag. The rate that it declares is often false."""

import numpy as np

from engine.files.stamps import bursts
from engine.messages import Fault, Gaze, Sample, Stream, join_gaze
from nodes.sources.clock import HOLE_S

ONGOING_S = 0.25
RECENT_SAMPLES = 2000


class Meter:
    def __init__(self) -> None:
        self._chunks: list[Gaze | Sample] = []
        self._recent_s = np.empty(0)
        self.lag_s: float | None = None  # None while the stream is stalled
        self.bursts: Fault | None = None  # up to the last report, if they were still going on then

    def add(self, gaze: Gaze | Sample, lag_s: float) -> None:
        self._chunks.append(gaze)
        self.lag_s = lag_s

    def report(self, name: str) -> Stream:
        """Of the samples since the last report."""
        arrived, self._chunks = self._chunks, []
        chunks = list(join_gaze(arrived))
        t_s = np.concatenate([np.empty(0), *(gaze.t_s for gaze in chunks)])
        if len(t_s):
            recent_s = self._recent_s = np.concatenate([self._recent_s[-RECENT_SAMPLES:], t_s])
            ongoing = [fault for fault in bursts(recent_s) if fault.end_s > t_s[-1] - ONGOING_S]
            self.bursts = ongoing[-1] if ongoing else None
        intervals_s = np.diff(t_s)
        regular_s = intervals_s[abs(intervals_s) < HOLE_S]
        if len(t_s) and self.bursts:  # whose gaps are not lost gaze
            stamped_s = self._recent_s[self._recent_s >= self.bursts.start_s]
            rate_hz, present = (stamped_s < self.bursts.end_s).sum() / (self.bursts.end_s - self.bursts.start_s), 1.0
        elif regular_s.sum() > 0:
            rate_hz = len(regular_s) / regular_s.sum()
            present = regular_s.sum() / (regular_s.sum() + intervals_s[intervals_s >= HOLE_S].sum())
        else:
            self.lag_s = None
            return Stream(name, 0.0, 0.0, 0.0)
        valid = np.concatenate([np.isfinite(gaze.eyes[:, :, 0]).any(axis=1) for gaze in chunks]).mean()
        return Stream(name, float(rate_hz), float(valid * present), self.lag_s or 0.0)
