"""Made-up screens, drawn as viewers draw them, with what lies where."""

from dataclasses import dataclass

import cv2
import numpy as np

from engine.images import Window
from nodes.follow.points import TURNS

NAME = "PLANTEDNAME^Ada"


@dataclass
class Shown:
    image: object  # an opened image
    centre_px: tuple  # of the image, on the screen
    height_px: float
    viewport: tuple = (220, 70, 1900, 1050)  # left, top, right, bottom
    slice: int = 0
    turn: int = 0
    window: Window | None = None
    inverted: bool = False
    gamma: float = 1.0
    smooth: bool = True

    @property
    def to_image(self):
        size = np.array(self.image.size_px)
        linear = (size / self.image.square_px * self.image.square_px[1] / self.height_px)[:, None] * TURNS[self.turn]
        return np.column_stack([linear, size / 2 - linear @ self.centre_px])

    def draw(self, screen):
        left, top, right, bottom = self.viewport
        pixels = self.image.pixels(self.slice, self.window)
        pixels = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        pixels = cv2.LUT(pixels, np.rint(255 * np.linspace(0, 1, 256) ** self.gamma).astype(np.uint8))
        matrix = self.to_image @ [[1, 0, left + 0.5], [0, 1, top + 0.5], [0, 0, 1]] - [[0, 0, 0.5]] * 2
        flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if self.smooth else cv2.INTER_NEAREST)
        pane = cv2.warpAffine(~pixels if self.inverted else pixels, matrix, (right - left, bottom - top), flags=flags)
        for number, text in enumerate((NAME, "1947-03-12  F", f"Im: {self.slice + 1}")):
            for x_px, y_px in (10, 22 + 20 * number), (right - left - 170, bottom - top - 12 - 20 * number):
                cv2.putText(pane, text, (x_px, y_px), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 230, 1, cv2.LINE_AA)
        cv2.rectangle(pane, (0, 0), (right - left - 1, bottom - top - 1), 90)
        screen[top:bottom, left:right] = pane


def screen_of(*panes, windows=(), size_px=(1920, 1080)):
    """In grey, with a toolbar. `windows` are other programs', as (left, top, right, bottom, grey)."""
    screen = np.full(size_px[::-1], 44, np.uint8)
    for number in range(14):
        cv2.putText(screen, "Tool", (240 + 90 * number, 44), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 200, 2)
    for pane in panes:
        pane.draw(screen)
    for left, top, right, bottom, grey in windows:
        window = screen[top:bottom, left:right]
        window[:] = grey
        for y_px in range(30, bottom - top, 26):
            text = f"Findings {y_px}: the lungs are clear, and no effusion is seen."
            cv2.putText(window, text, (12, y_px), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 0 if grey > 128 else 220, 1)
    return screen


def error_px(shown, to_image, box):
    """How far off `to_image` is in the worst corner of a box, in screen pixels."""
    corners = np.array([[box[0], box[2]], [box[1], box[3]], [1, 1]])
    return np.hypot(*np.linalg.solve(shown.to_image[:, :2], (to_image - shown.to_image) @ corners)).max()


def anatomy(seed, size_px=(400, 480), n_slices=1, like=None):
    """Simulated tissue: detail at every scale inside an oval, which changes little from slice to slice.

    One that is `like` another seed's shares all but its finer detail, as two X-rays of one patient do.
    """
    from scipy.ndimage import gaussian_filter

    volume = np.zeros((n_slices, *size_px[::-1]), np.float32)
    for scale in 2, 4, 8, 16, 32:
        rng = np.random.default_rng([seed if like is None or scale < 16 else like, scale])
        noise = gaussian_filter(rng.normal(size=(n_slices, size_px[1] // scale, size_px[0] // scale)), (1.5, 0.6, 0.6))
        for slice, layer in zip(volume, noise / noise.std(), strict=True):
            slice += scale**0.6 * cv2.resize(layer, size_px, interpolation=cv2.INTER_CUBIC)
    oval = cv2.ellipse(
        np.zeros(size_px[::-1]), ((size_px[0] / 2, size_px[1] / 2), np.multiply(size_px, 0.94), 0), 1, -1
    )
    return ((1040 + 10 * volume) * oval).clip(0).astype(np.uint16)
