"""A pair of simulated eyes, and the tracker that samples them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.messages import Gaze
from engine.screen import Screen


class Flaws(NamedTuple):
    noise_deg: float = 0.08  # standard deviation per sample, eye and axis
    drift_deg: float = 0.06  # standard deviation of the slow wander that both eyes share
    blinks_per_s: float = 0.2
    offset_deg: tuple[float, float] = (0.0, 0.0)  # calibration error


FLAWLESS = Flaws(0.0, 0.0, 0.0)


class SimulatedEye:
    """Plan movements with `saccade`, `hold` and `glide`, then `record` them. `t_s` is where the plan ends."""

    def __init__(self, screen: Screen, rate_hz: float, flaws: Flaws, rng: np.random.Generator) -> None:
        self.screen, self.rate_hz, self.flaws, self._rng = screen, rate_hz, flaws, rng
        [self._noise] = rng.spawn(1)  # apart, so that when `record` is called changes no movement
        self.t_s = 0.0
        self.at_px = np.divide(screen.size_px, 2)
        self._n_recorded = 0
        self._plan: list[tuple[float, ...]] = []  # start, duration, from x, y, to x, y, is a saccade, is a blink
        self._drift_hz, self._drift_phase = rng.uniform(0.1, 1.0, (2, 4)), rng.random((2, 4))

    def distance_deg(self, to_px: ArrayLike) -> float:
        return float(self.screen.angle_deg(self.at_px, np.asarray(to_px, float)))

    def saccade(self, to_px: ArrayLike) -> None:
        """Jump, taking the main sequence's 21 ms plus 2.2 ms a degree."""
        self._add(to_px, 0.021 + 0.0022 * self.distance_deg(to_px), saccade=True)

    def glide(self, to_px: ArrayLike, duration_s: float) -> None:
        """Move at constant speed."""
        self._add(to_px, duration_s)

    def hold(self, duration_s: float) -> None:
        """Fixate, and perhaps blink afterwards."""
        self._add(self.at_px, duration_s)
        if self._rng.random() < self.flaws.blinks_per_s * duration_s:
            self._add(self.at_px, self._rng.uniform(0.1, 0.25), blink=True)

    def record(self) -> Gaze:
        """The samples since the last call, up to but not including `t_s`."""
        n = math.ceil(self.t_s * self.rate_hz)
        t_s = np.arange(self._n_recorded, n + 1) / self.rate_hz
        t_s = t_s[t_s < self.t_s]
        plan = np.reshape(self._plan, (-1, 8))
        self._n_recorded, self._plan = self._n_recorded + len(t_s), []
        step = plan[np.searchsorted(plan[:, 0], t_s, side="right") - 1]
        done = (t_s - step[:, 0]) / step[:, 1]
        done = np.where(step[:, 6], done**3 * (10 - 15 * done + 6 * done**2), done)  # minimum jerk
        true_px = step[:, 2:4] + done[:, None] * (step[:, 4:6] - step[:, 2:4])

        waves = np.sin(2 * np.pi * (t_s[:, None, None] * self._drift_hz + self._drift_phase))
        shared_deg = self.flaws.drift_deg * waves.sum(axis=2) / math.sqrt(2) + self.flaws.offset_deg
        error_deg = shared_deg[:, None] + self._noise.normal(0, self.flaws.noise_deg, (len(t_s), 2, 2))
        eyes_px = true_px[:, None] + error_deg * self.screen.px_per_deg
        eyes_px[step[:, 7] > 0] = np.nan
        return Gaze(t_s, eyes_px)

    def _add(self, to_px: ArrayLike, duration_s: float, saccade: bool = False, blink: bool = False) -> None:
        to = np.asarray(to_px, float)
        self._plan.append((self.t_s, duration_s, *self.at_px, *to, saccade, blink))
        self.t_s += float(duration_s)
        self.at_px = to
