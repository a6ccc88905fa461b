"""Notices a tracker that sends pixels of a smaller screen than the true one. No stream states its resolution.

Such gaze never leaves a box in the screen's top left corner, and fits the images better once that box is stretched over
the screen. So does a look at one lesion, so the evidence is gathered over many places, each of which counts once.
"""

import math

import numpy as np

from engine.arrays import Bools, Floats, Records
from engine.messages import FIXATION, Reading
from engine.screen import Screen
from nodes.jit import kernel

# Trackers' defaults, monitors' sizes, and what Windows' display scaling makes of those.
USUAL_PX = (
    *((640, 480), (800, 600), (1024, 768), (1280, 720), (1280, 800), (1280, 1024), (1366, 768), (1440, 900)),
    *((1536, 864), (1600, 900), (1600, 1200), (1680, 1050), (1707, 960), (1920, 1080), (1920, 1200), (2048, 1152)),
    *((2560, 1440), (2560, 1600)),
)
GRID = 16  # places along each side of the box
ENOUGH = 25.0  # log of the odds
DISPROVED = -35.0  # after gaze beyond the box, since a tracker is seldom set anew during a session
MARGIN = 1.03  # for the tracker's own error at the box's edge


class Resolution:
    def __init__(self, screen: Screen) -> None:
        (width, height), self._screen = screen.size_px, screen
        smaller = [(w, h) for w, h in USUAL_PX if w <= width and h <= height and w * h < 0.75 * width * height]
        self._boxes_px = np.array(smaller, np.float64).reshape(-1, 2)
        self._places, self._odds = np.zeros((len(smaller), GRID, GRID), np.bool_), np.zeros(len(smaller))
        self.suspected_px: tuple[int, int] | None = None
        self._weigh(np.empty(0, FIXATION), 1, 1)

    def add(self, reading: Reading) -> None:
        self._weigh(reading.fixations, reading.row["width_px"], reading.row["height_px"])

    def _weigh(self, rows: Records, width_px: int, height_px: int) -> None:
        area = width_px * height_px * self._screen.px_per_deg**2
        best = _gather(self._boxes_px, self._places, self._odds, rows, *map(float, self._screen.size_px), area)
        self.suspected_px = None if best < 0 else (int(self._boxes_px[best, 0]), int(self._boxes_px[best, 1]))


@kernel
def _shown_px(rows: Records, area: float) -> Floats:
    """For each fixation, the width and height at which the image was shown, from the steps that led to it.

    They are negative where it was flipped. They are NaN where they do not fit its zoom, as after a turn or a pan.
    """
    shown, across, down = np.full((len(rows), 2), np.nan), np.nan, np.nan
    for i in range(1, len(rows)):
        row, last = rows[i], rows[i - 1]
        by_x, by_y = row["x_screen_px"] - last["x_screen_px"], row["y_screen_px"] - last["y_screen_px"]
        across = by_x / (row["x"] - last["x"]) if abs(by_x) > 1 else across
        down = by_y / (row["y"] - last["y"]) if abs(by_y) > 1 else down
        if 0.5 < abs(across * down) * row["image_px_per_deg"] ** 2 / area < 2:
            shown[i, 0], shown[i, 1] = across, down
    return shown


@kernel
def _gather(
    boxes_px: Floats, places: Bools, odds: Floats, rows: Records, width: float, height: float, area: float
) -> int:
    """Add these fixations to each box's `places` and `odds`. Gives the likeliest box if it has ENOUGH, or else -1."""
    best, shown = -1, _shown_px(rows, area)
    for k in range(len(boxes_px)):
        box_x, box_y, beyond = boxes_px[k, 0], boxes_px[k, 1], 0
        for n, row in enumerate(rows):
            x, y, shown_x, shown_y = row["x_screen_px"], row["y_screen_px"], shown[n, 0], shown[n, 1]
            beyond += row["on_image"] and (x > MARGIN * box_x or y > MARGIN * box_y)
            # A reader who traces, or zooms in, has chosen a part of the image.
            chosen = row["tracing"] or not (abs(shown_x) < 1.2 * width and abs(shown_y) < 1.2 * height)
            if chosen or not (0 <= x < box_x and 0 <= y < box_y and math.isfinite(row["x"] + row["y"])):
                continue
            i, j = int(x / box_x * GRID), int(y / box_y * GRID)
            if not places[k, i, j]:
                places[k, i, j], by_x, by_y = True, width / box_x, height / box_y
                stretched = _density(row["x"] + x * (by_x - 1) / shown_x, row["y"] + y * (by_y - 1) / shown_y)
                odds[k] += math.log(stretched * by_x * by_y / _density(row["x"], row["y"]))
        if beyond > len(rows) / 20:  # a few may be looks away from the screen
            places[k], odds[k] = False, DISPROVED
        if odds[k] > ENOUGH and (best < 0 or odds[k] > odds[best]):
            best = k
    return best


@kernel
def _density(x: float, y: float) -> float:
    """Where readers look, in 0-1 of an image: anywhere but near its edges, and seldom beside it."""
    return math.exp(-(((x - 0.5) / 0.4) ** 4) - ((y - 0.5) / 0.4) ** 4) + 0.05
