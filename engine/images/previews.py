"""Small JPEGs of a study's images, to draw gaze on. They hold pixels only, and nothing from a header."""

import io

import PIL.Image

from engine.errors import UserError
from engine.images.image import Image, Window


def preview(
    image: Image, slice: int | None, window: Window | None, read_px: tuple[int, int] | None, max_px: int
) -> bytes:
    """In its true shape. `read_px` is the size at which it was read: gaze is never drawn on one of another shape."""
    if read_px and not image.was_read_as(read_px):
        raise UserError(f"The file for '{image.name}' has another shape than the image that was read.")
    picture, file = PIL.Image.fromarray(image.pixels(slice, window)).resize(image.square_px), io.BytesIO()
    picture.thumbnail((max_px, max_px))
    picture.save(file, "JPEG", quality=85)
    return file.getvalue()
