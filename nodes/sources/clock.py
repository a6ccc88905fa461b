"""Keeping two streams on one clock, and judging how far both have got."""

import math
from collections import deque

import numpy as np

from engine.arrays import Floats
from engine.messages import Fault, Tick

STEP_S = 0.5  # a smaller jump is disorder or a hole
FOREIGN_S = 3600.0  # stamps this far from LSL's clock come from another one, such as Unix time
WILD_S = 86_400.0


class Clocks:
    """Offsets that bring each stream's stamps to LSL's clock. They are 0 unless something is wrong."""

    def __init__(self, trusted: bool = False) -> None:
        self._trusted = trusted
        self._anchors: dict[str, float] = {}
        self._step_s, self._first_arrived_s = 0.0, math.inf
        self._last_s = self._arrived_s = math.nan  # of the newest gaze sample

    @property
    def differ(self) -> bool:
        """Whether the streams were stamped by different clocks, and so are aligned only by their arrival."""
        return self._anchors.get("gaze", 0.0) != self._anchors.get("events", 0.0)

    def event(self, stamp_s: float, now_s: float) -> tuple[float, list[Fault]]:
        if self._trusted and stamp_s < math.inf:
            return stamp_s, []
        t_s = stamp_s + self._anchor("events", stamp_s, now_s)
        if abs(t_s + self._step_s - now_s) < abs(t_s - now_s):  # the clock that stepped is the viewer's too
            t_s += self._step_s
        if abs(t_s - now_s) < WILD_S or abs(t_s - self._last_s) < WILD_S:
            return t_s, []
        return now_s, [Fault(now_s, now_s, "clock_step")]

    def steady(self, stamp_s: float, now_s: float) -> float | None:
        """The time of a gaze sample that simply follows the last one. For any other, None: ask `gaze`."""
        if self._trusted:
            return stamp_s
        t_s = stamp_s + (self._anchors.get("gaze", 0.0) + self._step_s)
        if not -STEP_S <= t_s - self._last_s <= STEP_S:
            return None
        self._last_s, self._arrived_s = t_s, now_s
        return t_s

    def gaze(self, stamps_s: Floats, now_s: float) -> tuple[Floats, list[Fault]]:
        if self._trusted:
            return stamps_s, []
        offset_s = self._anchor("gaze", float(stamps_s[-1]), now_s) + self._step_s
        self._first_arrived_s = min(self._first_arrived_s, now_s)
        t_s, faults = stamps_s + offset_s, []
        for i in np.flatnonzero(abs(np.diff(t_s, prepend=self._last_s)) > STEP_S):
            before_s = float(t_s[i - 1]) if i else self._last_s
            # A jump forward is a hole, unless it puts a stream that was on time into the future.
            was_on_time = now_s - self._first_arrived_s > STEP_S and before_s - STEP_S < now_s
            if t_s[i] < before_s or (was_on_time and t_s[i] - STEP_S > now_s):
                change_s = before_s + (1e-3 if i else now_s - self._arrived_s) - float(t_s[i])
                if abs(self._step_s + change_s) < STEP_S:  # back on the true clock
                    change_s = -self._step_s
                self._step_s += change_s
                t_s[i:] += change_s
                faults.append(Fault(before_s, max(before_s, float(t_s[i])), "clock_step"))
        self._last_s, self._arrived_s = float(t_s[-1]), now_s
        return t_s, faults

    def _anchor(self, stream: str, stamp_s: float, now_s: float) -> float:
        if stream not in self._anchors:
            if not math.isfinite(stamp_s):
                return 0.0
            known = [offset for offset in (0.0, *self._anchors.values()) if abs(stamp_s + offset - now_s) < FOREIGN_S]
            self._anchors[stream] = known[0] if known else now_s - stamp_s
        return self._anchors[stream]


class Horizon:
    """The time before which everything must have arrived: where gaze was `max_late_s` ago.

    It follows the stamps, so it holds for a replay at any speed, and for gaze that is always late. It counts
    ticks, not seconds, so that a pause of this process does not look like a stall.
    """

    def __init__(self, max_late_s: float, tick_s: float) -> None:
        self._max_late_s, self._tick_s, self._stalled_s = max_late_s, tick_s, 0.0
        self._history = deque([(-math.inf, -math.inf)], maxlen=round(max_late_s / tick_s) + 1)

    @property
    def event_s(self) -> float:
        """The newest event of `max_late_s` ago."""
        return self._history[0][1]

    def tick(self, gaze_s: float, event_s: float, now_s: float) -> Tick:
        """Takes the newest stamp of each stream, and LSL's time."""
        self._history.append((gaze_s, event_s))
        if self._history[0][0] != gaze_s:
            self._stalled_s = 0.0
            return Tick(self._history[0][0])
        # Without gaze, go as far as the events whose time has come, and no further.
        self._stalled_s += self._tick_s
        reached_s = max(gaze_s + self._stalled_s, now_s - self._max_late_s)
        return Tick(max(gaze_s, min(self.event_s, reached_s)), stalled=True)
