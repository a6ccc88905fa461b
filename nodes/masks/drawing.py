"""From a reading's gaze and its image to a mask, by the method that suits it."""

import cv2
import numpy as np
from msgspec.structs import replace

from engine.arrays import Bools
from engine.images.image import Pixels
from engine.messages import Reading
from nodes.masks.hull import hull_mask
from nodes.masks.model import MaskModel
from nodes.masks.natural import natural_mask
from nodes.masks.patch import rescaled

Size = tuple[int, int]


def draw(
    reading: Reading, size_px: Size, square_px: Size, image: Pixels | None, method: str, model: MaskModel | None
) -> tuple[str, Bools]:
    """The method that was used, and a mask of `size_px`.

    Distances must be alike in all directions, so it is drawn at `square_px`, which has the image's true shape.
    """
    if reading.row["reader_label"] == 0:
        return "normal", np.zeros(size_px[::-1], bool)
    if image is not None and square_px != size_px:
        image = np.asarray(cv2.resize(image, square_px), np.uint8)
    reading = replace(reading, fixations=rescaled(reading.fixations, reading.row, square_px))
    if method == "hull":
        mask = hull_mask(reading, square_px)
    elif method == "tracing" or reading.fixations["tracing"].any() or reading.trail["trace"].any():
        from nodes.masks.tracing import trace_mask  # its SciPy takes 0.2 s, and many studies trace nothing

        method, mask = "tracing", trace_mask(reading, square_px, image)
    else:
        method = "fitted" if model is not None and image is not None else "natural"
        mask = natural_mask(reading.fixations, square_px, image, model)
    return method, mask if square_px == size_px else np.greater(cv2.resize(mask * np.uint8(255), size_px), 127)
