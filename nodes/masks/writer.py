"""From a finished reading to its mask file."""

import contextlib
import functools
import importlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from msgspec.structs import replace

from engine.arrays import Bools
from engine.errors import UserError
from engine.images import Image, ImageFolder, open_image
from engine.images.image import Pixels, discreetly, same_shape
from engine.messages import FIXATION, Reading
from engine.node import Run
from engine.study import read_files, table_files, write_whole
from nodes.masks import png
from nodes.masks.hull import hull_mask
from nodes.masks.model import MaskModel
from nodes.masks.natural import natural_mask
from nodes.masks.patch import rescaled

STRETCHED = (
    "Images of another shape than the screen are taken to have been stretched over it. If they were not, their "
    "masks are misplaced: give `image_on` events, which say where each image lay."
)


class Writer:
    def __init__(self, run: Run, images: Path, method: str, model: MaskModel | None) -> None:
        self._run, self._method, self._model = run, method, model
        # A session may be recovered where its images are not, so a missing folder counts as missing images.
        self._folder = functools.cache(lambda: ImageFolder(images, run.study))
        self._open = functools.lru_cache(2)(_open)  # the image on screen, and the one before it
        self._preloaded: tuple[str, int | None] | None = None
        self._last_warning = ""
        stored = table_files(run.study, "masks", run.session_id)  # which a recovery need not draw again
        self._stored = {row["reading_id"]: row for row in read_files(stored).to_pylist()} if stored else {}

        cv2.setNumThreads(0)  # its pool would take cores from the gaze
        for module in "dicom", "picture":
            importlib.import_module(f"engine.images.{module}")
        if method == "tracing":
            importlib.import_module("nodes.masks.tracing")
        fixations = np.zeros(1, FIXATION)
        fixations["on_image"] = True
        natural_mask(fixations, (64, 64), np.zeros((64, 64), np.uint8), model)

    def preload(self, reading_id: str, image_id: str, slice: int | None) -> None:
        """Decode an image while it is still being read."""
        if self._preloaded != (image_id, slice) and reading_id not in self._stored:
            self._preloaded = image_id, slice
            with contextlib.suppress(UserError):  # `write` tries again, and reports it
                self._pixels(image_id, slice)

    def write(self, reading: Reading) -> dict[str, Any]:
        """Write the mask if one can be made, and return the reading's row of the `masks` table."""
        row = reading.row
        if stored := self._stored.pop(row["reading_id"], None):
            return dict(stored)
        outcome = {key: row[key] for key in ("reading_id", "image_id", "slice")}
        outcome |= {"mask_path": None, "method": None, "area_px": None, "problem": None}

        def report(problem: str, warning: str) -> dict[str, Any]:
            if warning != self._last_warning:  # once for all slices of a stack
                self._run.notify(warning)
            self._last_warning, outcome["problem"] = warning, problem
            return outcome

        name, size_px = row["image_id"], (row["width_px"], row["height_px"])
        image: Pixels | None = None
        try:
            image = self._pixels(name, row["slice"])
        except UserError as error:
            if None in size_px:
                return report("no_image", f"{error} It gets no mask.")
            report("no_image", f"{error} Its mask rests on the gaze alone.")
        if image is not None:
            height, width = image.shape[:2]
            if None not in size_px and not same_shape(size_px, (width, height)):
                screen = self._run.graph.screen
                if screen is None or size_px != screen.size_px:
                    return report(
                        "wrong_size",
                        f"Image '{name}' has {width}x{height} pixels, but was read as {size_px[0]}x{size_px[1]}, "
                        "so it gets no mask. Check that the image folder holds the images that were read.",
                    )
                report("stretched", STRETCHED)
            size_px = width, height
            reading = replace(reading, fixations=rescaled(reading.fixations, row, size_px))

        outcome["method"], mask = self._draw(reading, size_px, image)
        area_px = int(np.count_nonzero(mask))
        if not area_px and row["reader_label"] != 0:  # an empty file would claim that the image is normal
            missing = "trace" if outcome["method"] == "tracing" else "gaze"
            return report(f"no_{missing}", f"Image '{name}' has a reading with no {missing}, so with no mask.")
        try:
            path = self._run.study / row["mask_path"]
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, png.encode(mask))
        except OSError as error:
            return report("not_written", f"Masks cannot be written ({error.strerror}). Check the study's disk.")
        return outcome | {"mask_path": row["mask_path"], "area_px": area_px}

    def _draw(self, reading: Reading, size_px: tuple[int, int], image: Pixels | None) -> tuple[str, Bools]:
        if reading.row["reader_label"] == 0:
            return "normal", np.zeros(size_px[::-1], bool)
        if self._method == "hull":
            return "hull", hull_mask(reading, size_px)
        if self._method == "tracing" or reading.fixations["tracing"].any() or reading.trail["trace"].any():
            from nodes.masks.tracing import trace_mask  # its SciPy takes 0.2 s, and many studies trace nothing

            return "tracing", trace_mask(reading, size_px, image)
        fitted = self._model is not None and image is not None
        return "fitted" if fitted else "natural", natural_mask(reading.fixations, size_px, image, self._model)

    def _pixels(self, image_id: str, slice: int | None) -> Pixels:
        with discreetly(image_id):
            path = self._folder().path(image_id)
            status = path.stat()
        image, slices = self._open(path, image_id, (status.st_mtime_ns, status.st_size))
        if slice not in slices:
            slices[slice] = image.pixels(slice)
        return slices[slice]


def _open(path: Path, name: str, version: object) -> tuple[Image, dict[int | None, Pixels]]:
    """An image, and room for its decoded slices. `version` keeps a replaced file out of the cache."""
    return open_image(path, name), {}
