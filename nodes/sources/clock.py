"""Keeping two streams on one clock, and judging how far both have got."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from engine.arrays import Floats
from engine.files.stamps import MIN_STEP_S
from engine.messages import Fault, Tick

STEP_S = 0.5  # a jump this large is a step of the clock even in a stream that does not keep pace with life
JITTER_S = 0.03
HOLE_S = 0.075
DOUBT_S = 0.1  # for how long a stream must stay behind before that counts as a step, and not as disorder
ON_TIME_S = 0.75
APART_S = 10.0  # gaze that stays this far from the viewer's events is on a clock of its own
FOREIGN_S = 3600.0  # stamps this far from LSL's clock come from another one, such as Unix time
WILD_S = 86_400.0
SLOWEST_S = 0.4  # no tracker's samples are this far apart, unless they are stamped in milliseconds


class Doubt(NamedTuple):
    """A small step back, which may yet turn out to be disorder."""

    before_s: float  # the last sample before it
    arrived_s: float
    change_s: float  # that would mend it


class Clocks:
    """Offsets that bring each stream's stamps to LSL's clock. They are 0 unless something is wrong.

    A sample's lag is the time from its stamp to its arrival. Delays only add to it, so the least lag of a stream that
    keeps pace with life stays the same, unless its clock steps.
    """

    def __init__(self, trusted: bool = False, max_late_s: float = 0.4) -> None:
        self._trusted, self._max_late_s = trusted, max_late_s
        self._anchors: dict[str, float] = {}
        self._step_s, self._first_arrived_s = 0.0, math.inf
        self._last_s = self._lag_s = self._stamp_s = self._watched_s = math.nan  # of the newest gaze sample
        self._offset_s = math.nan  # anchor and step together; NaN while every sample needs a closer look
        self._interval_s = self._event_lag_s = math.nan
        self._lags_s = deque[float](maxlen=8)
        self._least_lag_s = self._usual_lag_s = math.nan  # of late, and ever
        self._doubt: Doubt | None = None
        self._wrong_unit = self._after_hole = False

    @property
    def differ(self) -> bool:
        """Whether the streams were stamped by different clocks, and so are aligned only by their arrival."""
        return self._wrong_unit or self._anchors.get("gaze", 0.0) != self._anchors.get("events", 0.0)

    def event(self, stamp_s: float, now_s: float) -> tuple[float, list[Fault]]:
        if self._trusted and stamp_s < math.inf:
            return stamp_s, []
        t_s = stamp_s + self._anchor("events", stamp_s, stamp_s, now_s)
        due_s = now_s - (self._event_lag_s if abs(self._event_lag_s) < ON_TIME_S else 0.0)
        if abs(t_s + self._step_s - due_s) < abs(t_s - due_s) and self._may_share_step(t_s, now_s):
            t_s += self._step_s
        if abs(t_s - now_s) < WILD_S or abs(t_s - self._last_s) < WILD_S:
            self._event_lag_s = now_s - t_s
            return t_s, []
        return now_s, [Fault(now_s, now_s, "clock_step")]

    def steady(self, stamp_s: float, now_s: float) -> float | None:
        """The time of a gaze sample that simply follows the last one. For any other, None: ask `gaze`."""
        if self._trusted:
            return stamp_s
        t_s = stamp_s + self._offset_s
        if not -MIN_STEP_S <= t_s - self._last_s <= HOLE_S:
            return None
        self._last_s, self._lag_s = t_s, now_s - t_s
        return t_s

    def has_gap(self, stamps_s: Floats, gap_s: float) -> bool:
        """Whether gaze stamps that are yet to be given to `gaze` jump by this much, or are the first."""
        last_s = self._last_s - self._anchors.get("gaze", 0.0) - self._step_s
        if self._trusted or self._wrong_unit:
            return False
        return not abs(_steps(last_s, stamps_s)).max() < gap_s

    def gaze(self, stamps_s: Floats, now_s: float) -> tuple[Floats, list[Fault]]:
        if self._trusted:
            return stamps_s, []
        t_s = stamps_s + (self._anchor("gaze", float(stamps_s[0]), float(stamps_s[-1]), now_s) + self._step_s)
        self._first_arrived_s, faults = min(self._first_arrived_s, now_s), []
        if math.isnan(self._interval_s) and self._has_wrong_unit(stamps_s, float(t_s[-1]) - now_s):
            t_s = np.linspace(np.fmax(self._last_s, now_s - HOLE_S), now_s, len(t_s) + 1)[1:]
        steps_s = _steps(self._last_s, t_s)
        for i in np.flatnonzero((steps_s < -MIN_STEP_S) | (steps_s > HOLE_S)):
            before_s = float(t_s[i - 1]) if i else self._last_s
            if change_s := self._mend(before_s, t_s[i:], 1e-3 if i else now_s - self._last_s - self._lag_s, now_s):
                t_s[i:] += change_s
                faults.append(Fault(before_s, max(before_s, float(t_s[i])), "clock_step"))
        if doubt := self._doubt:
            if now_s - t_s[-1] < self._least_lag_s + doubt.change_s - JITTER_S:  # it has caught up
                self._doubt = None
            elif now_s - doubt.arrived_s > DOUBT_S:
                t_s += self._step_by(doubt.change_s)
                faults.append(Fault(doubt.before_s, float(t_s[-1]), "clock_step"))
        self._last_s, self._lag_s = float(t_s[-1]), now_s - float(t_s[-1])
        calm = not self._doubt and self._interval_s > 0
        self._offset_s = self._anchors.get("gaze", 0.0) + self._step_s if calm else math.nan
        return t_s, faults

    def watch(self) -> str | None:
        """Call at every tick. Gives the flag for gaze that stays too far from its stamps for them to be believed."""
        if self._last_s != self._watched_s and not self._doubt and math.isfinite(self._lag_s):
            self._watched_s = self._last_s
            self._lags_s.append(self._lag_s)
            lags_s = list(self._lags_s)
            if len(lags_s) == 8 and abs(min(lags_s[:4]) - min(lags_s[4:])) < JITTER_S:
                self._least_lag_s = min(lags_s[4:])
                self._usual_lag_s = float(np.fmin(self._usual_lag_s, self._least_lag_s))
            self._after_hole &= self._lag_s > self._usual_lag_s + DOUBT_S
        lag_s = self._least_lag_s
        if not abs(self._event_lag_s) < ON_TIME_S:  # the events may be as far off, and so agree with gaze
            return None
        if lag_s > max(APART_S, self._max_late_s):
            self._anchors["gaze"] += lag_s
            self._offset_s, self._last_s = math.nan, self._last_s + lag_s
            self._lag_s = self._least_lag_s = self._usual_lag_s = 0.0
            self._lags_s.clear()
        if abs(lag_s) > max(1.0, self._max_late_s):
            return "foreign_clock"
        # A step back that fell into a hole looks just like a stream that has become slower.
        allowed_s = max(self._max_late_s, 0.4) * (0.7 if self._after_hole else 1)
        return "clock_step" if lag_s - max(self._usual_lag_s, 0.0) > allowed_s else None

    def _mend(self, before_s: float, t_s: Floats, passed_s: float, now_s: float) -> float:
        """What to add to `t_s`, which jump from `before_s`. 0 for a hole, and for what may be disorder."""
        first_s, self._doubt = float(t_s[0]), None
        was_on_time = now_s - self._first_arrived_s > STEP_S and before_s - STEP_S < now_s
        # A jump forward is a hole, unless it puts a stream that was on time into the future.
        if first_s < before_s - STEP_S or (was_on_time and first_s - STEP_S > max(now_s, before_s)):
            return self._step_by(before_s + passed_s - first_s)
        if math.isnan(self._least_lag_s):
            return 0.0
        change_s, lag_s = before_s + self._interval_s - first_s, now_s - float(t_s[-1])
        if first_s < before_s and abs(self._step_s + change_s) < JITTER_S:  # the end of a step forward
            return self._step_by(change_s)
        if first_s < before_s:
            self._doubt = Doubt(before_s, now_s, change_s)
        elif lag_s < min(self._least_lag_s, 0.0) - MIN_STEP_S:
            by_lag_s = lag_s - self._least_lag_s  # the better measure only if samples are missing too
            return self._step_by(by_lag_s if by_lag_s > change_s + HOLE_S else change_s)
        self._after_hole = True
        return 0.0

    def _step_by(self, change_s: float) -> float:
        if abs(self._step_s + change_s) < min(STEP_S, abs(change_s) / 4):  # back on the true clock
            change_s = -self._step_s
        self._step_s += change_s
        self._doubt = None
        self._lags_s.clear()
        return change_s

    def _may_share_step(self, t_s: float, now_s: float) -> bool:
        """Whether the clock that stepped may be the viewer's too. A small step must not put its event in the future."""
        return abs(self._step_s) > STEP_S or t_s + self._step_s < now_s + JITTER_S

    def _has_wrong_unit(self, stamps_s: Floats, ahead_s: float) -> bool:
        """Whether stamps run far faster than life. Asked until two of them have shown the tracker's interval."""
        steps_s, self._stamp_s = _steps(self._stamp_s, stamps_s), float(stamps_s[-1])
        if len(usual_s := steps_s[(steps_s > 0) & (steps_s < SLOWEST_S)]):
            self._interval_s, self._wrong_unit = min(float(np.median(usual_s)), MIN_STEP_S), False
        elif steps_s[-1] >= SLOWEST_S and ahead_s > STEP_S:
            self._wrong_unit = True
        return self._wrong_unit

    def _anchor(self, stream: str, first_s: float, last_s: float, now_s: float) -> float:
        if stream not in self._anchors:
            if not math.isfinite(last_s):
                return 0.0
            known_s = min((0.0, *self._anchors.values()), key=lambda offset_s: abs(last_s + offset_s - now_s))
            # Gaze from the past may be a backlog, which only `watch` can tell. Gaze from the future cannot wait.
            future = stream == "gaze" and first_s + known_s - now_s > APART_S + np.fmax(-self._event_lag_s, 0.0)
            self._anchors[stream] = now_s - last_s if future or abs(last_s + known_s - now_s) > FOREIGN_S else known_s
        return self._anchors[stream]


def _steps(last_s: float, t_s: Floats) -> Floats:
    """`np.diff` with `prepend`, which takes several times as long."""
    return t_s - np.concatenate(((last_s,), t_s[:-1]))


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
