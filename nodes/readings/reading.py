"""One reading from `image_on` to `image_off`: what is on screen, and the gaze that fell on it."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from engine import events
from engine.arrays import Floats, Records
from engine.messages import FIXATION, TRAIL, Classified, Fixations, Scanpath
from engine.screen import Screen
from nodes.fixations.detector import Detector
from nodes.readings import grouping
from nodes.readings.tally import Tally
from nodes.readings.view import extend_trail, pack_view

NO_SLICE = -1
TRAIL_POINTS = 75_000  # ten minutes


class OpenReading:
    def __init__(
        self, reading_id: str, t_s: float, shown: events.ImageOn, screen: Screen, detector: Detector, trail: bool
    ):
        self.start_s = t_s
        self.flags: set[str] = set()
        self.next_fixation_id = 0
        self._screen, self._geometry, self._max_gap_s = screen, screen.geometry, float(detector.max_gap_s)
        self._min_duration_s = float(detector.min_duration_s)
        self._rules = float(detector.merge_s), float(detector.merge_deg), self._min_duration_s

        self._view_number = 0
        self._trace_starts_s: list[float] = []
        self._rejected: list[int] = []  # numbers of traces, from 1
        self._drift: events.Drift | None = None  # the last that was corrected
        self._row_ids: list[str] = []  # from when it was last closed

        self._fixations, self._n_fixations = _Pile(FIXATION, 256), 0
        self._trail, self._n_trail = _Pile(TRAIL, TRAIL_POINTS if trail else 0), 0
        self._rows_by_slice: Counter[int] = Counter()
        self._tally = Tally(screen)
        self.reopen(reading_id, t_s, shown)

    def reopen(self, reading_id: str, t_s: float, shown: events.ImageOn) -> None:
        """Go on under a new id, with the gaze so far, as if the time since `close` had been a pause."""
        self.reading_id, self.opened_s, self.shown = reading_id, t_s, shown
        self._to_image = shown.to_image
        self._viewport: events.Rect | None = None
        self._slice = NO_SLICE if shown.slice is None else shown.slice
        self._tracing = self._paused = False
        self._view = self._pack_view()
        self._runs, self._last = np.empty(0, grouping.RUN), grouping.NO_SAMPLE
        self._tally.resume(t_s)

    def change(self, t_s: float, event: events.ViewerEvent) -> None:
        match event:
            case events.View():
                self._to_image = event.to_image or self._to_image
                self._viewport = event.viewport_px or self._viewport
                self._slice = self._slice if event.slice is None else event.slice
            case events.TraceOn() if not self._tracing:
                self._trace_starts_s.append(t_s)
                self._tracing = True
            case events.TraceRejected():
                standing = set(range(1, len(self._trace_starts_s) + 1)).difference(self._rejected)
                self._rejected += sorted(standing)[-1:]
                self._tracing = False
            case events.TraceOff():
                self._tracing = False
            case events.Pause() if not self._paused:
                self._tally.pause(t_s)
                self._paused, self._last = True, grouping.NO_SAMPLE
                self._view_number += 1
            case events.Resume() if self._paused:
                self._tally.resume(t_s)
                self._paused = False
        view = self._pack_view()
        if view.tobytes() != self._view.tobytes():
            self._view, self._view_number = view, self._view_number + 1

    def add(self, samples: Classified, drift: events.Drift) -> None:
        if self._paused:
            self._rows_by_slice[self._slice] += int(samples.n_rows.sum())
            return
        if drift.x_px or drift.y_px:
            self._drift = drift
            samples = msgspec.structs.replace(samples, x_px=samples.x_px - drift.x_px, y_px=samples.y_px - drift.y_px)
        txy, trail = (samples.t_s, samples.x_px, samples.y_px), self._trail
        self._rows_by_slice[self._slice] += self._tally.add(samples)
        if self._n_trail < len(trail.rows):
            self._n_trail = extend_trail(trail.rows, trail.slices, self._n_trail, self._view, *txy)
        self._runs, self._last = grouping.extend_runs(
            self._runs, self._last, *txy, samples.kind, self._view, self._view_number, self._max_gap_s
        )

    def settle(self, now_s: float) -> Iterator[Fixations]:
        """The fixations that no sample after `now_s` can change."""
        growing = now_s - self._last[0] <= self._max_gap_s
        rows, slices, self._runs, self.next_fixation_id = grouping.settle(
            self._runs, growing, now_s, self._rules, self._geometry, self.next_fixation_id, self._tally.noise
        )
        if len(rows):
            self._n_fixations = self._fixations.put(self._n_fixations, rows, slices)
            for number, part in self._by_slice(rows, slices).items():
                yield Fixations(self._row_id(number), self.shown.image_id, _or_none(number), part)

    def close(self, t_s: float, answer: events.ImageOff) -> Iterator[Fixations | Scanpath]:
        """One scanpath per slice that was looked at, or a single empty one."""
        yield from self.settle(math.inf)
        self._tally.pause(t_s)
        fixations, trails = (
            self._by_slice(*self._fixations.first(self._n_fixations)),
            self._by_slice(*self._trail.first(self._n_trail)),
        )
        if self._rejected:
            trails = {number: rows[~np.isin(rows["trace"], self._rejected)] for number, rows in trails.items()}
            for number, rows in fixations.items():
                trace = np.searchsorted(self._trace_starts_s, rows["start_s"], "right") * rows["tracing"]
                fixations[number] = rows[~np.isin(trace, self._rejected)]
        looked_at = [number for number, rows in fixations.items() if len(fixations) == 1 or self._looked_at(rows)]
        width, height = self.shown.size_px
        shared: dict[str, Any] = self._tally.columns()
        shared |= {"reader_id": self.shown.reader_id, "image_id": self.shown.image_id}
        shared |= {"start_s": self.start_s, "end_s": t_s, "width_px": width, "height_px": height}
        shared["drift_x_px"], shared["drift_y_px"] = (
            msgspec.structs.astuple(self._drift) if self._drift else (None,) * 2
        )
        flags = sorted(self.flags | {"interrupted"} if answer.interrupted else self.flags)
        numbers = looked_at or [next(iter(fixations), self._slice)]
        superseded, self._row_ids = self._row_ids, [self._row_id(number) for number in numbers]
        for number in numbers:
            row = shared | {"reading_id": self._row_id(number), "slice": _or_none(number)}
            row |= {"n_samples": self._rows_by_slice[number], "flags": list(flags)}
            row["supersedes"], superseded = superseded or None, []  # the first of a stack's rows names them all
            row["reader_label"] = self._label(answer, number)
            yield Scanpath(row, fixations.get(number, _NO_FIXATIONS), trails.get(number, NO_TRAIL))

    def _looked_at(self, fixations: Records) -> bool:
        """For as long as the shortest fixation: a slice that was only scrolled past gets no row."""
        dwell_s = fixations["duration_s"][fixations["on_image"]].sum()
        return bool(dwell_s > 0 and dwell_s >= self._min_duration_s - 1e-9)

    def _by_slice(self, rows: Records, slices: Floats) -> dict[int, Records]:
        if not len(rows):
            return {}
        if len(self._rows_by_slice) == 1:
            return dict.fromkeys(self._rows_by_slice, rows)
        order = np.argsort(slices, kind="stable")
        numbers, starts = np.unique(slices[order], return_index=True)
        return dict(zip(map(int, numbers), np.split(rows[order], starts[1:]), strict=True))

    def _label(self, answer: events.ImageOff, number: int) -> int | None:
        if answer.positive_slices and answer.label != 0 and number != NO_SLICE:
            return 1 if number in answer.positive_slices else None
        # A positive stack does not say which of its slices shows the finding.
        return None if answer.label == 1 and len(self._rows_by_slice) > 1 else answer.label

    def _row_id(self, number: int) -> str:
        return self.reading_id if number == NO_SLICE else f"{self.reading_id}-s{number}"

    def _pack_view(self) -> Floats:
        trace = len(self._trace_starts_s) if self._tracing else 0
        return pack_view(self._screen, self.shown.size_px, self._to_image, self._viewport, self._slice, trace)


class _Pile:
    """Preallocated rows with the slice of each, so that closing a reading has nothing to concatenate."""

    def __init__(self, dtype: np.dtype[np.void], size: int) -> None:
        self.rows, self.slices = np.empty(size, dtype), np.empty(size)
        self._bytes = np.dtype((np.void, dtype.itemsize))  # numpy copies records field by field, which is slow

    def put(self, at: int, rows: Records, slices: Floats) -> int:
        end = at + len(rows)
        if end > len(self.rows):
            self.rows = np.resize(self.rows.view(self._bytes), 2 * end).view(rows.dtype)
            self.slices = np.resize(self.slices, 2 * end)
        self.rows.view(self._bytes)[at:end], self.slices[at:end] = rows.view(self._bytes), slices
        return end

    def first(self, count: int) -> tuple[Records, Floats]:
        return self.rows[:count], self.slices[:count]


def _or_none(number: int) -> int | None:
    return None if number == NO_SLICE else number


_NO_FIXATIONS, NO_TRAIL = np.empty(0, FIXATION), np.empty(0, TRAIL)
