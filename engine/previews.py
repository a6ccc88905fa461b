"""Small JPEGs of a study's images, to draw gaze on. They hold pixels only, and nothing from a header."""

import functools
import io
from pathlib import Path

import PIL.Image

from engine.errors import UserError
from engine.images import ImageFolder
from engine.images.image import same_shape


class Previews:
    def __init__(self, folder: Path, study: Path) -> None:
        self._open = functools.lru_cache(2)(ImageFolder(folder, study).open)  # a series is slow to open

    def jpeg(self, image_id: str, slice: int | None, read_px: tuple[int, int] | None, max_px: int) -> bytes:
        """`read_px` is the size at which it was read. Gaze is never drawn on an image of another shape."""
        image = self._open(image_id)
        if read_px and not same_shape(read_px, image.size_px):
            raise UserError(f"The file for '{image_id}' has another shape than the image that was read.")
        picture, file = PIL.Image.fromarray(image.pixels(slice)), io.BytesIO()
        picture.thumbnail((max_px, max_px))
        picture.save(file, "JPEG", quality=85)
        return file.getvalue()
