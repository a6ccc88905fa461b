"""A study's masks as PNG, NIfTI or DICOM SEG files, with a table that says what each file shows."""

import functools
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import pyarrow as pa
from PIL.PngImagePlugin import PngInfo

from engine import study as studies
from engine.arrays import Bools
from engine.corrections import counted_readings
from engine.errors import UserError
from engine.export.geometry import planes
from engine.export.nifti import volumes
from engine.export.seg import SegWriter
from engine.export.tables import write_csv
from engine.images import Image, ImageFolder, open_image
from engine.images.image import discreetly, same_shape

Row = dict[str, Any]
COLUMNS = ["reading_id", "session_id", "reader_id", "image_id", "slice", "reader_label", "flags", "origin"]


class Masks:
    """Files are named after their reading, never after a user's id."""

    def __init__(self, study: Path, out: Path, kind: str, images: Path | None, keep: bool) -> None:
        self._study, self._out, self._kind = study, out, kind
        self._segs = SegWriter(keep)
        root = images or studies.images_folder(study)
        if root is None and kind != "png":
            raise UserError(f"--format {kind} takes its geometry from the images. Add --images DIR.")
        # PNG needs no image, so it works where the study is and the images are not.
        self._open = functools.lru_cache(1)(ImageFolder(root, study).open) if root and kind != "png" else None
        self.failures: list[str] = []

    def export(self, track: Callable[[list[list[Row]]], Iterable[list[Row]]]) -> Iterator[str]:
        """Write the files, and yield notes for the user. One bad image spoils no other."""
        table = counted_readings(self._study, [*COLUMNS, "mask_path"])
        stacks = defaultdict(list)
        for row in table.to_pylist():
            if row["mask_path"] and (self._study / row["mask_path"]).is_file():
                stacks[_stack_id(row)].append(row)
        if not stacks:
            raise UserError(
                f"{self._study} has no masks. Make them with `engine process STUDY --images DIR --out NEW`."
            )
        index = []
        for rows in track(sorted(stacks.values(), key=lambda rows: rows[0]["image_id"])):
            try:
                with discreetly(rows[0]["image_id"], "exported"):
                    index += [{"file": name} | {key: row[key] for key in COLUMNS} for row, name in self._write(rows)]
            except UserError as error:
                self.failures.append(f"Reading {_stack_id(rows[0])}: {error}")
        if not index:
            raise UserError(f"No mask could be exported. {self.failures[0]}")
        write_csv(self._out / "masks.csv", [pa.Table.from_pylist(index)])
        if missing := len(table) - sum(map(len, stacks.values())):
            yield f"Readings without a mask are left out: {missing}. The study's `masks` table gives reasons."
        if flagged := sum(bool(row["flags"]) for row in index):
            yield f"Masks of flagged readings: {flagged}. See `flags` in masks.csv."

    def _write(self, rows: list[Row]) -> Iterator[tuple[Row, str]]:
        description = f"Mask from {_ORIGINS.get(rows[0]['origin'], 'gaze')}"
        if self._open is None:
            info = PngInfo()
            info.add_text("Description", description)
            encoded = [io.BytesIO() for _ in rows]  # all before any is written, so that no stack is left in part
            for row, file in zip(rows, encoded, strict=True):
                mask = PIL.Image.fromarray(self._read(row, None) * np.uint8(255))
                mask.save(file, "PNG", pnginfo=info, compress_level=1)
            for row, file in zip(rows, encoded, strict=True):
                (self._out / (name := f"{row['reading_id']}.png")).write_bytes(file.getvalue())
                yield row, name
            return
        image = self._open(rows[0]["image_id"])
        by_slice = {row["slice"] or 0: row for row in rows}
        masks = {index: self._read(row, image) for index, row in sorted(by_slice.items())}
        files: list[tuple[list[int], Callable[[Path], None]]]
        if self._kind == "nifti":
            ending, files = ".nii.gz", [(s, v.to_filename) for s, v in volumes(masks, planes(image), description)]
        else:
            segs = self._segs.segmentations(masks, planes(image), image.name, description)
            ending, files = ".dcm", [(s, seg.save_as) for s, seg in segs]
        for slices, save in files:
            name = (_stack_id(rows[0]) if len(files) == 1 else by_slice[slices[0]]["reading_id"]) + ending
            save(self._out / name)
            yield from ((by_slice[index], name) for index in slices)

    def _read(self, row: Row, image: Image | None) -> Bools:
        pixels = open_image(self._study / row["mask_path"]).pixels()
        if image is None:
            return pixels > 127
        image.check_slice(row["slice"])
        (height, width), (image_width, image_height) = pixels.shape, image.size_px
        if not same_shape((width, height), image.size_px):
            raise UserError(
                f"its mask is {width}x{height} pixels, but image '{image.name}' is "
                f"{image_width}x{image_height}. Check that --images holds the images that were read."
            )
        # The study may have been made with reduced copies of the images.
        return np.asarray(PIL.Image.fromarray(pixels).resize(image.size_px, PIL.Image.Resampling.BILINEAR)) > 127


_ORIGINS = {"simulated": "simulated gaze", "mouse": "mouse movement"}


def _stack_id(row: Row) -> str:
    """What the rows of one reading of a stack have in common."""
    reading_id: str = row["reading_id"]
    return reading_id if row["slice"] is None else reading_id.rpartition("-s")[0]
