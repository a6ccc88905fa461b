"""PNG and JPEG files."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, ImageFile, ImageOps, JpegImagePlugin, PngImagePlugin

from engine.images.image import Frame, Image, Window


class Picture(Image):
    """A JPEG is turned upright as its EXIF orientation says, as viewers and browsers do."""

    def __init__(self, path: Path, name: str, is_jpeg: bool) -> None:
        self.path, self._is_jpeg = path, is_jpeg
        with self._open() as file:
            width, height = file.size
            turned = is_jpeg and file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        super().__init__(name, (height, width) if turned else (width, height), 1, [path])

    def _open(self) -> ImageFile.ImageFile:
        return (JpegImagePlugin.JpegImageFile if self._is_jpeg else PngImagePlugin.PngImageFile)(self.path)

    def _decode(self, index: int) -> Frame:
        with self._open() as file:
            if self._is_jpeg:
                ImageOps.exif_transpose(file, in_place=True)
            if file.mode == "I;16":  # often 12 bits in 16, so its own range is the window
                return Frame(np.asarray(file))
            pixels = np.asarray(file.convert("L" if file.mode in ("1", "L", "LA") else "RGB"))
        return Frame(pixels, Window.between(0, 255))
