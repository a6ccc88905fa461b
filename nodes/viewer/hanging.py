"""An image as it hangs on the screen: slice, window, zoom and pan. Coordinates are screen pixels."""

import dataclasses
import functools
from collections.abc import Callable

import cv2
import numpy as np

from engine import events
from engine.images import Frame, Image, Window
from engine.images.image import Pixels

MIN_ZOOM = 0.25  # of the size that fits
MAX_SIDE_PX = 24_000  # on the screen; Qt draws nothing beyond 32,767
CACHED_PIXELS = 100_000_000
LEVEL_PX = 500  # a drag this long moves the level by one window, or changes its width e-fold


class Hanging:
    """Decodes, scales and shades the first slice when it is made, so that this can be done ahead of time."""

    def __init__(self, image: Image, viewport: events.Rect) -> None:
        self.image, self.viewport, self.slice = image, viewport, 0
        width, height = image.size_px
        self._frame = functools.lru_cache(max(CACHED_PIXELS // (width * height), 1))(image.frame)
        scaled = functools.lru_cache(1)(functools.partial(_scaled, self._frame))
        self._fit = min(viewport[2] / image.square_px[0], viewport[3] / image.square_px[1])
        self._shaded = functools.lru_cache(1)(functools.partial(_shaded, scaled))
        self.reset()
        self.pixels()

    def reset(self) -> None:
        self.window: Window | None = None
        if self.is_stack and self._frame(self.slice).file_window is None:  # or each slice would have its own
            self.window = self._frame(self.image.n_slices // 2).window
        left, top, width, height = self.viewport
        self.zoom, self._centre = 1.0, complex(left + width / 2, top + height / 2)

    @property
    def is_stack(self) -> bool:
        return self.image.n_slices > 1

    @property
    def rect(self) -> events.Rect:
        """In whole pixels, so that what is drawn and what is reported cannot differ by rounding."""
        width, height = (max(round(side * self._fit * self.zoom), 1) for side in self.image.square_px)
        return round(self._centre.real - width / 2), round(self._centre.imag - height / 2), width, height

    def image_on(self, reader: str | None, continues: bool) -> events.ImageOn:
        number = self.slice if self.is_stack else None
        return events.ImageOn(self.image.name, self.image.size_px, self.rect, reader, number, continues or None)

    def view(self) -> events.View:
        shown = self.image_on(None, False)
        return events.View(
            shown.to_image,
            self.viewport,
            shown.slice,
            window=(self.window.center, self.window.width) if self.window else "file",
        )

    def pixels(self) -> Pixels:
        """To be stretched over `rect`. In BGRA, which the window can copy without converting it."""
        width, height = map(min, map(int, self.rect[2:]), self.image.size_px)
        return self._shaded(self.slice, (width, height), self.window)

    def scroll(self, steps: int) -> None:
        self.slice = min(max(self.slice + steps, 0), self.image.n_slices - 1)

    def pan(self, by_px: complex) -> None:
        """The image always reaches into the viewport's middle half, so it cannot be lost."""
        (left, top, across, down), (_, _, width, height) = self.viewport, self.rect
        middle = complex(left + across / 2, top + down / 2)
        reach_x, reach_y = width / 2 + across / 4, height / 2 + down / 4
        off = self._centre + by_px - middle
        self._centre = middle + complex(min(max(off.real, -reach_x), reach_x), min(max(off.imag, -reach_y), reach_y))

    def magnify(self, factor: float, about_px: complex) -> None:
        zoom = min(max(self.zoom * factor, MIN_ZOOM), MAX_SIDE_PX / (max(self.image.square_px) * self._fit))
        factor, self.zoom = zoom / self.zoom, zoom
        self.pan((self._centre - about_px) * (factor - 1))

    def level(self, by_px: complex) -> None:
        """Right widens the window, and down darkens the image."""
        own, darker = self._frame(self.slice).window, -1 if self._frame(self.slice).inverted else 1
        center, width = self.window or own
        usual = own.width or 1.0
        width = float(np.clip(width * np.exp(by_px.real / LEVEL_PX), usual / 1000, usual * 100))
        self.window = Window(center + darker * width * by_px.imag / LEVEL_PX, width)

    def status(self) -> str:
        center, width = self.window or self._frame(self.slice).window
        digits = 0 if width >= 10 else 2
        place = f"Slice {self.slice + 1} / {self.image.n_slices}     " if self.is_stack else ""
        return f"{place}W {width:.{digits}f}  L {center:.{digits}f}     {self._fit * self.zoom:.0%}"


def _shaded(scaled: Callable[..., Frame], number: int, size_px: tuple[int, int], window: Window | None) -> Pixels:
    pixels = scaled(number, size_px).display(window)
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGRA if pixels.ndim == 2 else cv2.COLOR_RGB2BGRA), np.uint8)


def _scaled(frames: Callable[[int], Frame], number: int, size_px: tuple[int, int]) -> Frame:
    """Averages the stored values, so that fine detail does not alias and a new window costs little."""
    frame = frames(number)
    stored = frame.stored
    if stored.shape[1::-1] == size_px:
        return frame
    if stored.dtype not in (np.uint8, np.uint16, np.int16):
        stored = stored.astype(np.float32)
    small = cv2.resize(stored, size_px, interpolation=cv2.INTER_AREA)
    return dataclasses.replace(frame, stored=small, file_window=frame.window)
