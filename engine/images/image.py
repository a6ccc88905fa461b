"""What every image format has in common: slices of stored values, and their way to the screen."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.arrays import Floats
from engine.errors import UserError

MAX_SIDE_PX = 32_768
MAX_PIXELS = 80_000_000  # of one slice; a mammogram has up to 30 million
MAX_SLICES = 10_000

Pixels = NDArray[np.uint8]
Curve = Callable[[Floats], Floats]


class Window(NamedTuple):
    """The modality values (Hounsfield units, for CT) from black to white: `center ± width / 2`."""

    center: float
    width: float

    @classmethod
    def between(cls, low: float, high: float) -> "Window":
        return cls(float(low + high) / 2, float(high - low))

    def __call__(self, values: Floats) -> Floats:
        """Brightness in 0-1. A window without width is a threshold."""
        if self.width < 1e-100:
            return (values > self.center).astype(np.float64)
        return np.clip((values - self.center) / self.width + 0.5, 0, 1)


@dataclass(frozen=True, eq=False)
class Frame:
    """One decoded slice."""

    stored: NDArray[Any]  # (height, width) as in the file, or (height, width, 3) of uint8 RGB
    file_window: Window | None = None
    modality: Curve = np.asarray  # stored values -> modality values
    voi: Curve | None = None  # modality values -> 0-1, where the file asks for more than a straight line
    inverted: bool = False

    @cached_property
    def window(self) -> Window:
        """The file's own window, or else the range of the slice: where window/level starts from."""
        if self.file_window is not None:
            return self.file_window
        if self._tabulated:
            levels = np.arange(int(self.stored.min()), int(self.stored.max()) + 1)
        else:
            levels = self.stored[np.isfinite(self.stored)]
        values = self.modality(levels.astype(np.float64))
        return Window.between(values.min(), values.max()) if values.size else Window(0, 0)

    def display(self, window: Window | None = None) -> Pixels:
        """Pixels for the screen, of the shape of `stored`: as the file asks, or through a new `window`."""
        curve = window or self.voi or self.window

        def shade(stored: NDArray[Any]) -> Pixels:
            # Inverting comes last: a window refers to the values before it (DICOM PS3.3 C.7.6.3.1.2).
            level = np.nan_to_num(curve(self.modality(stored.astype(np.float64))))
            return np.rint(255 * (1 - level if self.inverted else level)).astype(np.uint8)

        if not self._tabulated:
            return shade(self.stored)
        unsigned = f"u{self.stored.itemsize}"
        table = shade(np.arange(256**self.stored.itemsize, dtype=unsigned).view(self.stored.dtype))
        codes, pixels = self.stored.view(unsigned), np.empty(self.stored.shape, np.uint8)
        for top in range(0, len(codes), 16):  # `take` widens its indices to 64 bits: keep those in the cache
            table.take(codes[top : top + 16], out=pixels[top : top + 16], mode="clip")
        return pixels

    @property
    def _tabulated(self) -> bool:
        return self.stored.dtype.kind in "iu" and self.stored.itemsize <= 2


class Image:
    """An image or a stack whose headers have been read and checked. Slices are decoded on request."""

    def __init__(self, name: str, size_px: tuple[int, int], n_slices: int = 1) -> None:
        width, height = size_px
        if not (0 < width * height <= MAX_PIXELS and max(size_px) <= MAX_SIDE_PX):
            raise UserError(
                f"Image '{name}' has {width}x{height} pixels; the limits are {MAX_PIXELS:,} pixels "
                f"and {MAX_SIDE_PX:,} a side. Use a smaller copy."
            )
        check_stack(name, n_slices)
        self.name = name  # what messages call it
        self.size_px = size_px  # width, height
        self.n_slices = n_slices

    @property
    def patient(self) -> str | None:
        """The DICOM PatientID, to group images by. It is patient data: never store or show it."""
        return None

    def check_slice(self, slice: int | None) -> None:
        if not 0 <= (slice or 0) < self.n_slices:
            raise UserError(
                f"Image '{self.name}' has no slice {slice}: its slices are 0 to {self.n_slices - 1}. "
                "Check that this is the image that was read."
            )

    def frame(self, slice: int | None = None) -> Frame:
        """Slices count from 0, and None is the first."""
        self.check_slice(slice)
        with discreetly(self.name):
            return self._decode(slice or 0)

    def pixels(self, slice: int | None = None) -> Pixels:
        """As shown to a reader: uint8 of shape (height, width), or (height, width, 3) in RGB."""
        return self.frame(slice).display()

    def _decode(self, index: int) -> Frame:
        raise NotImplementedError


def same_shape(one_px: tuple[int, int], other_px: tuple[int, int]) -> bool:
    """Whether one size may be that of a scaled copy of the other."""
    return abs(one_px[0] * other_px[1] / (one_px[1] * other_px[0]) - 1) <= 0.02


def check_stack(name: str, count: int) -> None:
    if not 0 < count <= MAX_SLICES:
        raise UserError(f"Image '{name}' has {count:,} slices; the limit is {MAX_SLICES:,}. Split it.")


@contextmanager
def discreetly(name: str, action: str = "read") -> Iterator[None]:
    """Keep the libraries' errors, warnings and logs from the user, since they quote headers and paths."""
    # Left in place, because `catch_warnings` is not thread-safe and headers are parsed lazily.
    warnings.filterwarnings("ignore", module=r"(pydicom|highdicom|PIL|openjpeg)\b")
    for library in "pydicom", "highdicom":
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # damaged files raise almost any type
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        raise UserError(
            f"Image '{name}' cannot be {action} ({cause}). Check that it is a complete, valid DICOM, PNG or "
            "JPEG file, or copy it again."
        ) from None
