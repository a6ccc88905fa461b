"""What a gaze stream's timestamps alone show to be wrong with them."""

import numpy as np

from engine.arrays import Floats
from engine.messages import Fault

MIN_STEP_S = 0.05  # a smaller jump of a clock is jitter
NEAR = 2000  # samples: a second of the fastest tracker
BURST_GAP_S = 0.06  # detectors bridge shorter ones
BURST_INTERVAL_S = 0.002  # trackers that fast leave out no samples, so their gaps are not lost gaze
BURSTS = (
    "The gaze stream's timestamps come in bursts: they say when samples were sent, not when they were captured. "
    "Fixations cannot be timed, so readings are flagged. Have its program stamp each sample with its time of capture."
)


def bursts(t_s: Floats) -> list[Fault]:
    """Where three or more bursts follow each other: samples stamped almost at once, and then a long gap."""
    firsts = np.flatnonzero(np.diff(t_s, prepend=-np.inf) > BURST_GAP_S)
    starts_s, counts = t_s[firsts], np.diff(firsts)
    spans_s = t_s[firsts[1:] - 1] - starts_s[:-1]
    is_burst = (counts > 2) & (abs(spans_s) < np.minimum(BURST_INTERVAL_S * counts, np.diff(starts_s) / 4))
    edges = np.flatnonzero(np.diff(is_burst, prepend=False, append=False)).reshape(-1, 2)
    return [Fault(float(starts_s[a]), float(starts_s[b]), "burst_timestamps") for a, b in edges if b - a >= 3]


def lasting_step(t_s: Floats) -> list[Fault]:
    """The rest of a recording, from where its clock steps back for good.

    Samples that were swapped, or sent twice, also step back. But they jump forward again, or repeat earlier stamps.
    """
    for i in np.flatnonzero(np.diff(t_s) < -MIN_STEP_S) + 1:
        before_s, after_s = t_s[max(i - NEAR, 0) : i], t_s[i : i + NEAR]
        behind_s = after_s[after_s <= before_s[-1]]
        steps_s = np.diff(after_s[: len(behind_s) + 3])
        if len(steps_s) < 3 or np.isin(behind_s, before_s).all():
            continue
        if steps_s.max() - np.median(steps_s) < (before_s[-1] - after_s[0]) / 2:
            return [Fault(float(after_s[0]), float(t_s.max()), "clock_step")]
    return []
