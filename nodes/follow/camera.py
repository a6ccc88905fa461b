"""Frames of the tracker's monitor, with the time at which each appeared. They stay in this process's memory."""

import os
import sys
import time
from typing import Any

import cv2
import mss
import numpy as np
from pylsl import local_clock

from engine.arrays import Array
from engine.errors import UserError
from engine.images.image import Pixels

FRAME_PX = 1080  # a monitor with twice as many rows or more is seen at a half or a third of its resolution
ROW_S, LIVELY_S = 0.002, 0.5  # one row times the changes. It is watched this often, for this long after each
BUSY_S, STILL_S = 1 / 40, 1 / 10  # between whole frames: at least, and at most
BUSY_SHARE, STILL_SHARE, ROW_SHARE = (
    0.2,
    0.015,
    0.008,
)  # of a core for grabbing, which stretches those times on a large monitor
LARGE_CHANGE_PX = 200  # in one row


def require_screen() -> None:
    if sys.platform == "linux" and (os.getenv("WAYLAND_DISPLAY") or os.getenv("XDG_SESSION_TYPE") == "wayland"):
        raise UserError(
            "Wayland lets no program watch the screen. Log in with an X11 (Xorg) session to follow a viewer."
        )
    if sys.platform == "linux" and not os.getenv("DISPLAY"):
        raise UserError("There is no display to follow. Start the engine from the reading station's desktop.")
    if sys.platform not in ("linux", "win32", "darwin"):
        raise UserError("A viewer can be followed only on Windows, macOS, and Linux with X11.")


class Camera:
    """To be made and used in one thread."""

    def __init__(self, size_px: tuple[int, int], number: int | None) -> None:
        require_screen()
        try:
            self._whole, self._thin = mss.MSS(), mss.MSS()  # each keeps a buffer of the size that it last grabbed
            self.monitor = self._choose(size_px, number)
            self.frame = self._grab()
        except mss.ScreenShotError as error:
            raise UserError(f"The screen cannot be watched ({error}). Check that it is on and unlocked.") from None
        self._watched = {**self.monitor, "top": self.monitor["top"] + self.monitor["height"] // 2, "height": 1}
        self._row, self._row_s, self._frame_s = self._thin.grab(self._watched).raw, local_clock(), local_clock()
        self._cost_s = self._row_cost_s = 0.0
        self._changed_s: float | None = None  # when the row did, if no frame has been grabbed since
        self._painted_s: float | None = None  # the same for the last frame
        self._lively_s = 0.0  # until then, the row is watched closely
        self._busy = False  # the last frame was a new one

    def next(self) -> float | None:
        """Wait a moment. If `frame` is then a new one, returns when it appeared."""
        time.sleep(max(ROW_S, self._row_cost_s / (BUSY_SHARE if local_clock() < self._lively_s else ROW_SHARE)))
        painting = not self._changed_s
        if self._row_changed() and painting:  # the rest of the screen may not be drawn yet
            return None
        least_s, share = (BUSY_S, BUSY_SHARE) if self._changed_s or self._busy else (STILL_S, STILL_SHARE)
        if (now_s := local_clock()) < self._frame_s + max(least_s, self._cost_s / share):
            return None
        began_s, before = time.thread_time(), self.frame
        changed = cv2.compare(before, self.look(), cv2.CMP_NE)
        self._busy = cv2.countNonZero(changed) > 0
        self._cost_s += 0.1 * (time.thread_time() - began_s - self._cost_s)
        # A change straight after one in the row, but not in it, is the end of the same painting.
        appeared_s = self._changed_s or self._painted_s
        before_s, self._frame_s, self._painted_s, self._changed_s = self._frame_s, now_s, self._changed_s, None
        if self._busy and not appeared_s:
            self._aim(changed)
        return (appeared_s or float(before_s + now_s) / 2) if self._busy else None

    def look(self) -> Pixels:
        """The screen now, whether it has changed or not."""
        self.frame = self._grab()
        return self.frame

    def close(self) -> None:
        self._whole.close()
        self._thin.close()

    def _row_changed(self) -> bool:
        before, before_s, began_s = self._row, self._row_s, time.thread_time()
        self._row_s, self._row = local_clock(), self._thin.grab(self._watched).raw
        self._row_cost_s += 0.1 * (time.thread_time() - began_s - self._row_cost_s)
        if self._row != before:  # the frame will show the last change, not the first
            self._changed_s, self._lively_s = (before_s + self._row_s) / 2, self._row_s + LIVELY_S
        return self._row != before

    def _aim(self, changed: Array) -> None:
        """Watch the row that has changed most, since the next change is likely to be there too."""
        counts = cv2.reduce(changed, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() // 255
        if counts.max() > LARGE_CHANGE_PX:
            self._watched["top"] = self.monitor["top"] + int(counts.argmax()) * self.monitor["height"] // len(counts)
            self._row = self._thin.grab(self._watched).raw

    def _grab(self) -> Pixels:
        shot = self._whole.grab(self.monitor)
        grey = cv2.cvtColor(np.frombuffer(shot.raw, np.uint8).reshape(shot.height, -1, 4), cv2.COLOR_BGRA2GRAY)
        if (shrink := min(grey.shape) // FRAME_PX) > 1:
            grey = cv2.resize(grey, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        return np.asarray(grey)

    def _choose(self, size_px: tuple[int, int], number: int | None) -> dict[str, Any]:
        """macOS counts a Retina monitor in points of two pixels."""
        monitors = sorted(self._whole.monitors[1:], key=lambda each: (each["left"], each["top"]))
        scales = (1, 2) if sys.platform == "darwin" else (1,)
        fitting = [
            {key: each[key] for key in ("left", "top", "width", "height")}
            for each in (monitors[number - 1 : number] if number else monitors)
            if any((scale * each["width"], scale * each["height"]) == size_px for scale in scales)
        ]
        if len(fitting) == 1:
            return fitting[0]
        listed = ", ".join(f"{n}: {each['width']}x{each['height']}" for n, each in enumerate(monitors, 1))
        found, fix = (
            ("Several monitors have", "") if fitting else ("No monitor has", "Correct `size_px` under `screen:`. ")
        )
        raise UserError(
            f"{found} the tracker's resolution, {size_px[0]}x{size_px[1]} ({listed}). {fix}"
            "`monitor:` on the follow node chooses one, counted from the left."
        )
