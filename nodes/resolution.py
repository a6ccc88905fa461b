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
SPREAD = 0.15  # of the image, to each side of its centre
MARGIN = 1.03  # for the tracker's own error at the box's edge


# What is known for and against one box.
BOX = np.dtype(
    [
        *((name, "f8") for name in ("width", "height", "odds")),
        *((name, "f8") for name in ("left", "right", "up", "down")),  # how far stretched gaze went from images' centres
    ]
)


class Resolution:
    def __init__(self, screen: Screen) -> None:
        (width, height), self._screen = screen.size_px, screen
        smaller = [(w, h) for w, h in USUAL_PX if w <= width and h <= height and w * h < 0.75 * width * height]
        self._boxes = np.array([(w, h, 0, 0, 0, 0, 0) for w, h in smaller], BOX)
        self._places = np.zeros((len(smaller), GRID, GRID), np.bool_)
        self._weigh(np.empty(0, FIXATION), 1)

    def suspected_px(self, reading: Reading) -> tuple[int, int] | None:
        """The size to which the tracker seems to be set, by this reading and those before it."""
        best = self._weigh(reading.fixations, reading.row["width_px"] * reading.row["height_px"])
        return None if best < 0 else (int(self._boxes[best]["width"]), int(self._boxes[best]["height"]))

    def _weigh(self, rows: Records, n_pixels: int) -> int:
        width, height = map(float, self._screen.size_px)
        return _gather(self._boxes, self._places, rows, width, height, n_pixels * self._screen.px_per_deg**2)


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
def _gather(boxes: Records, places: Bools, rows: Records, width: float, height: float, area: float) -> int:
    """Add these fixations to each box and its `places`. Gives the likeliest box that has ENOUGH, or else -1."""
    best, shown = -1, _shown_px(rows, area)
    for k in range(len(boxes)):
        box, beyond = boxes[k], 0
        by_x, by_y = width / box["width"], height / box["height"]
        for n, row in enumerate(rows):
            x, y, shown_x, shown_y = row["x_screen_px"], row["y_screen_px"], shown[n, 0], shown[n, 1]
            beyond += row["on_image"] and (x > MARGIN * box["width"] or y > MARGIN * box["height"])
            # A reader who traces, or zooms in, has chosen a part of the image.
            chosen = row["tracing"] or not (abs(shown_x) < 1.2 * width and abs(shown_y) < 1.2 * height)
            if chosen or not (0 <= x < box["width"] and 0 <= y < box["height"]):
                continue
            i, j = int(x / box["width"] * GRID), int(y / box["height"] * GRID)
            if not places[k, i, j]:
                places[k, i, j] = True
                true_x, true_y = row["x"] + x * (by_x - 1) / shown_x, row["y"] + y * (by_y - 1) / shown_y
                box["odds"] += math.log(_density(true_x, true_y) * by_x * by_y / _density(row["x"], row["y"]))
                box["left"], box["right"] = max(box["left"], 0.5 - true_x), max(box["right"], true_x - 0.5)
                box["up"], box["down"] = max(box["up"], 0.5 - true_y), max(box["down"], true_y - 0.5)
        if beyond > len(rows) / 20:  # a few may be the tracker's own errors
            places[k], box["odds"] = False, DISPROVED
            box["left"] = box["right"] = box["up"] = box["down"] = 0.0
        is_spread = min(box["left"], box["right"], box["up"], box["down"]) > SPREAD
        if is_spread and box["odds"] > (ENOUGH if best < 0 else boxes[best]["odds"]):
            best = k
    return best


@kernel
def _density(x: float, y: float) -> float:
    """Where readers look, in 0-1 of an image: anywhere but near its edges, and seldom beside it."""
    return math.exp(-(((x - 0.5) / 0.4) ** 4) - ((y - 0.5) / 0.4) ** 4) + 0.05
