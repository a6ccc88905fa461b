"""A study's masks as PNG, NIfTI or DICOM SEG files, with a table that says what each file shows."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import pyarrow as pa
from PIL.PngImagePlugin import PngInfo

from engine.arrays import Bools
from engine.errors import UserError
from engine.export.nifti import as_stored, volumes
from engine.export.seg import SegWriter
from engine.export.tables import write_csv
from engine.images import Image, ImageFolder, open_image
from engine.images.image import discreetly, same_shape
from engine.study.paths import whole_id
from engine.study.queries import counted

Row = dict[str, Any]
COLUMNS = ["reading_id", "session_id", "reader_id", "image_id", "slice", "reader_label", "flags", "origin", "case_id"]


class Masks:
    """Files are named after their reading, never after a user's id."""

    def __init__(self, study: Path, out: Path, kind: str, images: Path | None, keep: bool) -> None:
        self._study, self._out, self._kind = study, out, kind
        self._segs = SegWriter(keep)
        # PNG needs no image, so it works where the study is and the images are not.
        self._folder = None if kind == "png" else ImageFolder.of(study, images)
        self._copies = ImageFolder(images) if images and self._folder else None
        self.failures: list[str] = []

    def export(self, track: Callable[[list[list[Row]]], Iterable[list[Row]]]) -> Iterator[str]:
        """Write the files, and yield notes for the user. One bad image spoils no other."""
        table = counted(self._study, "readings", [*COLUMNS, "mask_path"])
        stacks = defaultdict(list)
        for row in table.to_pylist():
            if row["mask_path"]:
                stacks[whole_id(row["reading_id"])].append(row)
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
                self.failures.append(f"Reading {whole_id(rows[0]['reading_id'])}: {error}")
        if not index:
            raise UserError(f"No mask could be exported. {self.failures[0]}")
        write_csv(self._out / "masks.csv", [pa.Table.from_pylist(index)])
        if missing := len(set(map(whole_id, table["reading_id"].to_pylist()))) - len(stacks):
            yield (
                f"Readings without a mask are left out: {missing}. Either the reader marked the finding on another "
                "image, or the study's `masks` table gives the reason."
            )
        if unanswered := sum(row["reader_label"] is None for row in index):
            yield f"Masks without a `reader_label`: {unanswered}. They show where gaze rested, also on a normal image."
        if flagged := sum(bool(row["flags"]) for row in index):
            yield f"Masks of flagged readings: {flagged}. See `flags` in masks.csv."

    def _write(self, rows: list[Row]) -> Iterator[tuple[Row, str]]:
        description = f"Mask from {_ORIGINS.get(rows[0]['origin'], 'gaze')}"
        description += ", with no answer from the reader" * all(row["reader_label"] is None for row in rows)
        if self._folder is None:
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
        image = self._image(self._folder, rows[0])
        by_slice = {row["slice"] or 0: row for row in rows}
        masks = {index: self._read(row, image) for index, row in sorted(by_slice.items())}
        files: list[tuple[list[int], Callable[[Path], None]]]
        if self._kind == "nifti":
            found = volumes(masks, image.planes, description)
            ending, files = ".nii.gz", [(s, as_stored(volume, image).to_filename) for s, volume in found]
        else:
            segs = self._segs.segmentations(masks, image.planes, image.name, description)
            ending, files = ".dcm", [(s, seg.save_as) for s, seg in segs]
        for slices, save in files:
            name = (whole_id(rows[0]["reading_id"]) if len(files) == 1 else by_slice[slices[0]]["reading_id"]) + ending
            save(self._out / name)
            yield from ((by_slice[index], name) for index in slices)

    def _image(self, folder: ImageFolder, row: Row) -> Image:
        """The one that was read, unless the study was made with a reduced copy of one that --images holds."""
        read = folder.open(row["image_id"], row["reading_id"])
        if self._copies and self._copies.find(row["image_id"]):
            other = self._copies.open(row["image_id"], row["reading_id"])
            if other.size_px != read.size_px and _is_scaled_copy(read, other, row["slice"]):
                return other
        return read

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


def _is_scaled_copy(one: Image, other: Image, slice: int | None) -> bool:
    if one.n_slices != other.n_slices or not same_shape(one.size_px, other.size_px):
        return False
    size = min(one.size_px, other.size_px, (256, 256))
    pictures = (PIL.Image.fromarray(each.pixels(slice)).convert("L") for each in (one, other))
    a, b = (np.asarray(picture.resize(size)).ravel() for picture in pictures)
    return bool(a.std() and b.std() and np.corrcoef(a, b)[0, 1] > 0.99)  # two people's chests stay far below that
