"""One reading from `image_on` to `image_off`: what is on screen, and the gaze that fell on it."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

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
    def __init__(self, reading_id: str, t_s: float, shown: events.ImageOn, screen: Screen, detector: Detector):
        self.reading_id, self.start_s, self.shown = reading_id, t_s, shown
        self.flags: set[str] = set()
        self.next_fixation_id = 0
        self._screen, self._geometry, self._max_gap_s = screen, screen.geometry, float(detector.max_gap_s)
        self._rules = float(detector.merge_s), float(detector.merge_deg), float(detector.min_duration_s)

        self._to_image = shown.to_image
        self._viewport: events.Rect | None = None
        self._slice = NO_SLICE if shown.slice is None else shown.slice
        self._n_traces, self._tracing, self._paused = 0, False, False
        self._view, self._view_number = self._pack_view(), 0

        self._runs, self._last = np.empty(0, grouping.RUN), grouping.NO_SAMPLE
        self._fixations, self._n_fixations = _Pile(FIXATION, 256), 0
        self._trail, self._n_trail = _Pile(TRAIL, TRAIL_POINTS), 0
        self._rows_by_slice: Counter[int] = Counter()
        self._tally = Tally(screen)
        self._tally.resume(t_s)

    def change(self, t_s: float, event: events.ViewerEvent) -> None:
        match event:
            case events.View():
                self._to_image = event.to_image or self._to_image
                self._viewport = event.viewport_px or self._viewport
                self._slice = self._slice if event.slice is None else event.slice
            case events.TraceOn() if not self._tracing:
                self._n_traces, self._tracing = self._n_traces + 1, True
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

    def add(self, samples: Classified) -> None:
        self._rows_by_slice[self._slice] += int(samples.n_rows.sum())
        if self._paused:
            return
        txy, trail = (samples.t_s, samples.x_px, samples.y_px), self._trail
        self._tally.add(samples)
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
            for number, part in _by_slice(rows, slices).items():
                yield Fixations(self._row_id(number), self.shown.image_id, _or_none(number), part)

    def close(self, t_s: float, answer: events.ImageOff) -> Iterator[Fixations | Scanpath]:
        """One scanpath per slice that was looked at, or a single empty one."""
        yield from self.settle(math.inf)
        self._tally.pause(t_s)
        fixations, trails = self._fixations.split(self._n_fixations), self._trail.split(self._n_trail)
        looked_at = [number for number, rows in fixations.items() if rows["on_image"].any()]
        width, height = self.shown.size_px
        shared: dict[str, Any] = self._tally.columns()
        shared |= {"reader_id": self.shown.reader_id, "image_id": self.shown.image_id}
        shared |= {"start_s": self.start_s, "end_s": t_s, "width_px": width, "height_px": height}
        for number in looked_at or [next(iter(fixations), self._slice)]:
            row = shared | {"reading_id": self._row_id(number), "slice": _or_none(number)}
            row |= {"n_samples": self._rows_by_slice[number], "flags": sorted(self.flags)}
            row["reader_label"] = self._label(answer, number)
            yield Scanpath(row, fixations.get(number, _NO_FIXATIONS), trails.get(number, NO_TRAIL))

    def _label(self, answer: events.ImageOff, number: int) -> int | None:
        if answer.positive_slices and answer.label != 0 and number != NO_SLICE:
            return 1 if number in answer.positive_slices else None
        # A positive stack does not say which of its slices shows the finding.
        return None if answer.label == 1 and len(self._rows_by_slice) > 1 else answer.label

    def _row_id(self, number: int) -> str:
        return self.reading_id if number == NO_SLICE else f"{self.reading_id}-s{number}"

    def _pack_view(self) -> Floats:
        trace = self._n_traces if self._tracing else 0
        return pack_view(self._screen, self.shown.size_px, self._to_image, self._viewport, self._slice, trace)


class _Pile:
    """Preallocated rows with the slice of each, so that closing a reading has nothing to concatenate."""

    def __init__(self, dtype: np.dtype[np.void], size: int) -> None:
        self.rows, self.slices = np.empty(size, dtype), np.empty(size)

    def put(self, at: int, rows: Records, slices: Floats) -> int:
        end = at + len(rows)
        if end > len(self.rows):
            self.rows, self.slices = np.resize(self.rows, 2 * end), np.resize(self.slices, 2 * end)
        self.rows[at:end], self.slices[at:end] = rows, slices
        return end

    def split(self, count: int) -> dict[int, Records]:
        return _by_slice(self.rows[:count], self.slices[:count])


def _by_slice(rows: Records, slices: Floats) -> dict[int, Records]:
    if not len(rows):
        return {}
    if (slices == slices[0]).all():
        return {int(slices[0]): rows}
    order = np.argsort(slices, kind="stable")
    numbers, starts = np.unique(slices[order], return_index=True)
    return dict(zip(map(int, numbers), np.split(rows[order], starts[1:]), strict=True))


def _or_none(number: int) -> int | None:
    return None if number == NO_SLICE else number


_NO_FIXATIONS, NO_TRAIL = np.empty(0, FIXATION), np.empty(0, TRAIL)
