"""The image that the reader is looking at now, with their gaze on it."""

import math
import threading
import time
from collections import deque
from typing import Any

from engine import events
from engine.arrays import Records
from engine.messages import Event, Fixations, Gaze
from engine.screen import Screen
from engine.stage import NO_DRIFT, Pane, ShownCase, Stage, locate, views_of
from nodes.publish import mean_gaze

TAIL_S, TAIL_POINTS = 0.4, 30
MAX_FIXATIONS = 2000  # of the image on screen; ten minutes' worth


def scanpath(fixations: Records) -> list[list[float]]:
    """x, y, start_s and duration_s of each fixation on the image."""
    rows = fixations[fixations["on_image"]][["x", "y", "start_s", "duration_s"]].tolist()
    return [[round(value, 4) for value in row] for row in rows]


class Mirror:
    """Of several panes it shows the one that had the latest gaze. Without any, the whole screen stands in."""

    def __init__(self, screen: Screen, following: bool = False) -> None:
        self.sizes_px: dict[str, tuple[int, int]] = {}  # of every image that has been shown
        whole = events.ImageOn("", screen.size_px, (0, 0, *screen.size_px))
        self._screen, self._whole = screen, Pane(whole, ShownCase(whole, -math.inf), -math.inf)
        self._lock, self._stage, self._pane = threading.Lock(), Stage(), self._whole
        self._gaze: deque[tuple[float, Gaze]] = deque(maxlen=32)  # with the time of arrival
        self._fixations: deque[tuple[str, int | None, list[float]]] = deque(maxlen=MAX_FIXATIONS)
        self._following, self._unplaced_s, self._counted_s = following, 0.0, math.inf
        self._validating, self._target_px = False, list[tuple[float, float]]()

    def add(self, message: Gaze | Event | Fixations) -> None:
        with self._lock:
            if isinstance(message, Gaze):
                self._gaze.append((time.monotonic(), message))
                self._unplaced_s += max(0.0, message.t_s[-1] - self._counted_s) * (self._phase() == "unplaced")
                self._counted_s = message.t_s[-1]
            elif isinstance(message, Fixations):
                self._fixations.extend((message.image_id, message.slice, point) for point in scanpath(message.rows))
            elif event := events.parse_or_none(message.text):
                self._apply(message.t_s, event)

    def snapshot(self) -> dict[str, Any]:
        with self._lock:
            tail_px, panes = self._tail_px(), list(self._stage.panes.values())
            if tail_px and len(panes) > 1 and not self._validating:
                self._pane = panes[locate(views_of(panes, self._screen), *tail_px[-1][1:])[0]]
            pane, phase, since_s = self._pane, self._phase(), round(self._pane.start_s, 4)
            own = [point for *shown, point in self._fixations if shown == [pane.shown.image_id, pane.slice]]
            # Samples from under an earlier view are left out, since they would land wrongly.
            tail = [
                point[1:]
                for point in tail_px
                if point[0] >= pane.moved_s and phase not in ("finished", "paused", "unplaced")
            ]
            center, width = pane.window or (None, None)
            return {
                **{"image_id": pane.shown.image_id or None, "reader_id": pane.case.first.reader_id},
                **{"slice": pane.slice, "window_center": center, "window_width": width},
                **{"size_px": pane.shown.size_px, "phase": phase, "corrected": self._stage.drift != NO_DRIFT},
                "unplaced_s": round(float(self._unplaced_s)) if self._following else None,
                "target": next(iter(self._placed(self._target_px)), None),
                "fixations": [point for point in own if point[2] >= since_s],  # not those of an earlier look at it
                "gaze": self._placed(tail),
            }

    def _apply(self, t_s: float, event: events.ViewerEvent) -> None:
        if opened := self._stage.apply(t_s, event).opened:
            self.sizes_px[opened.shown.image_id] = opened.shown.size_px
            self._pane, self._validating, self._target_px = opened, False, []
        elif isinstance(event, events.TargetOn):
            self._pane, self._validating, self._target_px = self._whole, True, [(event.x_px, event.y_px)]
        elif isinstance(event, events.ViewerOn) or (isinstance(event, events.TargetOff) and self._validating):
            self._validating = isinstance(event, events.TargetOff) and not event.last
            self._pane, self._target_px = self._whole, []
        elif self._pane.off and self._stage.panes:
            *_, self._pane = self._stage.panes.values()

    def _phase(self) -> str:
        if self._following and all(pane.viewport in pane.covers for pane in self._stage.panes.values()):
            return "paused" if self._stage.paused else "unplaced"
        if self._pane is self._whole:
            return "validation" if self._validating else "waiting"
        stage = self._stage
        return "finished" if self._pane.off else "paused" if stage.paused else "tracing" if stage.tracing else "reading"

    def _tail_px(self) -> list[tuple[float, float, float]]:
        """The time, x and y of some of the latest samples."""
        since_s, drift = time.monotonic() - TAIL_S, self._stage.drift
        chunks = [mean_gaze(gaze) for arrived_s, gaze in self._gaze if arrived_s > since_s]
        samples = [each for c in chunks for each in zip(c["t_s"], c["x_px"], c["y_px"], strict=True)]
        from_s = samples[-1][0] - TAIL_S if samples else 0
        points = [
            (t_s, x - drift.x_px, y - drift.y_px) for t_s, x, y in samples if t_s >= from_s and math.isfinite(x + y)
        ]
        return points[:: -1 - len(points) // TAIL_POINTS][::-1]

    def _placed(self, points_px: list[tuple[float, float]]) -> list[list[float]]:
        views = views_of([self._pane], self._screen)
        return [[round(float(share), 4) for share in locate(views, *point)[1:3]] for point in points_px]
