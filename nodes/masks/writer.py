"""From a finished reading to its mask file."""

import contextlib
import functools
import importlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from engine.errors import UserError
from engine.images import Image, ImageFolder, Window
from engine.images.image import Pixels, check_size
from engine.messages import FIXATION, Fixations, Reading
from engine.node import Run
from engine.study.disk import make_folder
from engine.study.paths import table_files, whole_id, write_whole
from nodes.masks.drawing import draw
from nodes.masks.model import MaskModel
from nodes.masks.natural import natural_mask

PRELOAD_S = 0.1  # a slice or a window that holds the gaze for less is only being passed
PNG_OPTIONS = (cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)  # a filter costs time, and a mask gains nothing
STRETCHED = (
    "Images of another shape than the screen are taken to have been stretched over it. If they were not, their "
    "masks are misplaced: give `image_on` events, which say where each image lay."
)


class Writer:
    def __init__(self, run: Run, images: Path, method: str, model: MaskModel | None) -> None:
        self._run, self._method, self._model = run, method, model
        # A session may be recovered where its images are not, so a missing folder counts as missing images.
        folder = functools.cache(lambda: ImageFolder(images, run.study, run.images_given))
        self._image = functools.lru_cache(8)(lambda image_id, whole: folder().bind(image_id, whole))
        self._pixels = functools.lru_cache(8)(Image.pixels)  # of a case's panes, and of the case before
        self._asked = ""  # the reading whose image was last looked for
        self._last_warning = ""
        stored = table_files(run.study, "masks", run.session_id)  # which a recovery need not draw again
        self._stored: dict[str, dict[str, Any]] = {}
        if stored:
            from engine.study.tables import read_files

            self._stored = {row["reading_id"]: row for row in read_files(stored).to_pylist()}

        cv2.setNumThreads(0)  # its pool would take cores from the gaze
        for module in "dicom", "picture":
            importlib.import_module(f"engine.images.{module}")
        if method == "tracing":
            importlib.import_module("nodes.masks.tracing")
        fixations = np.zeros(1, FIXATION)
        fixations["on_image"] = True
        natural_mask(fixations, (64, 64), np.zeros((64, 64), np.uint8), model)

    def bind(self, reading_id: str, image_id: str) -> None:
        """Note which image a reading is of, while its file is sure to be there. That holds for a mask made later."""
        if self._asked != (whole := whole_id(reading_id)):
            self._asked = whole
            with contextlib.suppress(UserError):  # `write` tries again, and reports it
                self._image(image_id, whole)

    def preload(self, seen: Fixations) -> None:
        """Decode an image while it is still being read."""
        self.bind(seen.reading_id, seen.image_id)
        if seen.rows["duration_s"].sum() >= PRELOAD_S and seen.reading_id not in self._stored:
            with contextlib.suppress(UserError):
                image = self._image(seen.image_id, whole_id(seen.reading_id))
                self._pixels(image, seen.slice, seen.window and Window(*seen.window))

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
        pixels: Pixels | None = None
        try:
            image = self._image(name, whole_id(row["reading_id"]))
            pixels = self._pixels(image, row["slice"], Window.of(row))
        except UserError as error:
            if None in size_px:
                return report("no_image", f"{error} It gets no mask.")
            try:
                check_size(name, square_px := size_px)
            except UserError as large:
                return report("too_large", f"{large} It gets no mask.")
            report("no_image", f"{error} Its mask rests on the gaze alone.")
        else:
            if None not in size_px and not image.was_read_as(size_px):
                screen = self._run.graph.screen
                if screen is None or size_px != screen.size_px:
                    return report(
                        "wrong_size",
                        "Image '{}' has {}x{} pixels, but was read as {}x{}, so it gets no mask. Check that the "
                        "image folder holds the images that were read.".format(name, *image.size_px, *size_px),
                    )
                report("stretched", STRETCHED)
            size_px, square_px = image.size_px, image.square_px

        outcome["method"], mask = draw(reading, size_px, square_px, pixels, self._method, self._model)
        area_px = int(np.count_nonzero(mask))
        if not area_px and row["reader_label"] != 0:  # an empty file would claim that the image is normal
            missing = "trace" if outcome["method"] == "tracing" else "gaze"
            return report(f"no_{missing}", f"Image '{name}' has a reading with no {missing}, so with no mask.")
        try:
            path = self._run.study / row["mask_path"]
            make_folder(path.parent)
            write_whole(path, cv2.imencode(".png", mask * np.uint8(255), PNG_OPTIONS)[1].tobytes())
        except OSError as error:
            return report("not_written", f"Masks cannot be written ({error.strerror}). Check the study's disk.")
        return outcome | {"mask_path": row["mask_path"], "area_px": area_px}
