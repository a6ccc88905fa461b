"""What is on the reader's screen now, and where the gaze is on it."""

import contextlib
import math
import threading
import time
from collections import deque
from typing import Any

import msgspec

from engine import events
from engine.arrays import Records
from engine.messages import Event, Fixations, Gaze
from engine.screen import Screen
from nodes.publish import mean_gaze

TAIL_S, TAIL_POINTS = 0.4, 30
MAX_FIXATIONS = 2000  # of the image on screen; ten minutes' worth


def scanpath(fixations: Records) -> list[list[float]]:
    """x, y, start_s and duration_s of each fixation on the image."""
    rows = fixations[fixations["on_image"]][["x", "y", "start_s", "duration_s"]].tolist()
    return [[round(value, 4) for value in row] for row in rows]


class Scene:
    """Before the first image, and during a validation, the whole screen stands in for the image."""

    def __init__(self, screen: Screen) -> None:
        self.sizes_px: dict[str, tuple[int, int]] = {}  # of every image that has been shown
        self._screen = events.ImageOn("", screen.size_px, (0, 0, *screen.size_px))
        self._lock = threading.Lock()
        self._gaze: deque[tuple[float, Gaze]] = deque(maxlen=32)  # with the time of arrival
        self._drift = events.Drift(0, 0)
        self._show(-math.inf, self._screen, "waiting")

    def add(self, message: Gaze | Event | Fixations) -> None:
        with self._lock:
            if isinstance(message, Gaze):
                self._gaze.append((time.monotonic(), message))
            elif isinstance(message, Event):
                with contextlib.suppress(msgspec.DecodeError):  # the readings node reports it
                    self._apply(message.t_s, events.parse(message.text))
            elif message.image_id == self._shown.image_id:
                rows = message.rows[message.rows["end_s"] >= self._shown_s]  # not from an earlier look at it
                self._fixations.extend((message.slice, point) for point in scanpath(rows))

    def snapshot(self) -> dict[str, Any]:
        with self._lock:
            shown = self._shown
            return {
                **{"image_id": shown.image_id or None, "reader_id": shown.reader_id, "slice": self._slice},
                **{"size_px": shown.size_px, "phase": self._phase, "target": self._target},
                "corrected": bool(self._drift.x_px or self._drift.y_px),
                "fixations": [point for number, point in self._fixations if number == self._slice],
                "gaze": [] if self._phase in ("finished", "paused") else self._tail(),
            }

    def _show(self, t_s: float, shown: events.ImageOn, phase: str) -> None:
        self._shown, self._shown_s, self._phase = shown, t_s, phase
        self._to_image, self._view_s, self._slice = shown.to_image, t_s, shown.slice
        self._target: tuple[float, float] | None = None
        self._fixations: deque[tuple[int | None, list[float]]] = deque(maxlen=MAX_FIXATIONS)

    def _apply(self, t_s: float, event: events.ViewerEvent) -> None:
        match event:
            case events.ImageOn():
                self.sizes_px[event.image_id] = event.size_px
                self._show(t_s, event, "reading")
            case events.TargetOn():
                self._show(t_s, self._screen, "validation")
                self._target = self._place(event.x_px, event.y_px)
            case events.TargetOff() if self._phase == "validation":
                self._show(t_s, self._screen, "waiting" if event.last else "validation")
            case events.Drift():
                self._drift = event
            case events.ViewerOn():
                self._drift = events.Drift(0, 0)
                self._show(t_s, self._screen, "waiting")
            case _ if self._phase not in ("reading", "tracing", "paused"):
                pass
            case events.View():
                self._to_image, self._view_s = event.to_image or self._to_image, t_s
                self._slice = self._slice if event.slice is None else event.slice
            case events.ImageOff():
                self._phase = "finished"
            case events.Pause():
                self._phase = "paused"
            case events.TraceOn():
                self._phase = "tracing"
            case events.Resume() | events.TraceOff():
                self._phase = "reading"

    def _tail(self) -> list[tuple[float, float]]:
        """The latest gaze. Samples from under an earlier view are left out, since they would land wrongly."""
        since_s = time.monotonic() - TAIL_S
        chunks = [mean_gaze(gaze) for arrived_s, gaze in self._gaze if arrived_s > since_s]
        samples = [each for c in chunks for each in zip(c["t_s"], c["x_px"], c["y_px"], strict=True)]
        from_s = max(self._view_s, samples[-1][0] - TAIL_S) if samples else 0
        x0, y0 = self._drift.x_px, self._drift.y_px
        points = [(x - x0, y - y0) for t_s, x, y in samples if t_s >= from_s and math.isfinite(x + y)]
        return [self._place(x, y) for x, y in points[:: -1 - len(points) // TAIL_POINTS][::-1]]

    def _place(self, x_px: float, y_px: float) -> tuple[float, float]:
        """As `screen_to_image` does; but that kernel would cost this process numba's start-up and memory."""
        (a, b, c, d, e, f), (width, height) = self._to_image, self._shown.size_px
        return round((a * x_px + b * y_px + c) / width, 4), round((d * x_px + e * y_px + f) / height, 4)
