"""DICOM files and series, and the greyscale pipeline of PS3.3 C.11."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from engine.arrays import Floats
from engine.errors import UserError
from engine.images.image import Curve, Frame, Image, Window


class Dicom(Image):
    """One file, whose slices are its frames, or a series, in rising order along its slice normal."""

    def __init__(self, paths: list[Path], name: str) -> None:
        files = [(path, pydicom.dcmread(path, stop_before_pixels=True)) for path in paths]
        files = [(path, header) for path, header in files if "Rows" in header]  # not DICOMDIR or a report
        if not files:
            raise UserError(f"Image '{name}' holds no DICOM image. Name an image, or the folder of a series.")
        if len(files) > 1:
            files = [files[i] for i in _order([header for _, header in files], name)]
        self.paths = [path for path, _ in files]
        self.headers = [header for _, header in files]  # patient data: never store or show them
        first = self.headers[0]
        super().__init__(name, (first.Columns, first.Rows), len(files) * _frames(first))

    @property
    def patient(self) -> str | None:
        return str(self.headers[0].get("PatientID") or "") or None

    def _decode(self, index: int) -> Frame:
        file, frame = (index, 0) if len(self.paths) > 1 else (0, index)
        path, header = self.paths[file], self.headers[file]
        deflated = header.file_meta.TransferSyntaxUID.is_deflated  # so frames cannot be read in place
        stored = pixel_array(pydicom.dcmread(path) if deflated else path, index=frame)
        stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
        if header.PhotometricInterpretation == "PALETTE COLOR":
            stored = apply_color_lut(stored, header)[..., :3]
            bits = min(header.RedPaletteColorLookupTableDescriptor[2], 8 * stored.itemsize)
        elif stored.ndim == 2:
            return _grey(stored, header, frame)
        else:
            bits = header.BitsStored
        return Frame((stored >> max(bits - 8, 0)).astype(np.uint8), Window.between(0, 255))


def attributes(header: Dataset, frame: int, group: str) -> Dataset:
    """Where a frame's attributes are: in an enhanced file's functional `group`, or else in the header."""
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*own[frame : frame + 1], *(header.get("SharedFunctionalGroupsSequence") or [])):
        if groups.get(group):
            item: Dataset = groups.get(group)[0]
            return item
    return header


def _frames(header: Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _order(headers: list[Dataset], name: str) -> list[int]:
    if (series := len({h.get("SeriesInstanceUID") for h in headers})) > 1:
        raise UserError(f"Image '{name}' is a folder with {series} DICOM series. Give each its own folder.")
    if len({(h.Rows, h.Columns) for h in headers}) > 1 or any(_frames(h) > 1 for h in headers):
        raise UserError(
            f"Image '{name}' is a folder whose files differ in size or have several frames, so they "
            "form no stack. Name each file as an image, or remove those that do not belong."
        )
    depths = np.zeros(len(headers))
    if all(h.get("ImagePositionPatient") and h.get("ImageOrientationPatient") for h in headers):
        # The median, so that a localiser among the slices does not set the direction.
        axes = np.median(np.array([h.ImageOrientationPatient for h in headers], float), axis=0)
        depths = np.array([h.ImagePositionPatient for h in headers], float) @ np.cross(axes[:3], axes[3:])
    return sorted(range(len(headers)), key=lambda i: (depths[i], int(headers[i].get("InstanceNumber") or 0)))


def _grey(stored: Any, header: Dataset, frame: int) -> Frame:
    rescale = attributes(header, frame, "PixelValueTransformationSequence")
    slope, intercept = _first(rescale, "RescaleSlope") or 1.0, _first(rescale, "RescaleIntercept") or 0.0
    little = header.file_meta.TransferSyntaxUID.is_little_endian
    modality: Curve = lambda values: values * slope + intercept  # noqa: E731
    if rescale.get("ModalityLUTSequence"):
        modality = _Table(rescale.ModalityLUTSequence[0], little)

    shown = attributes(header, frame, "FrameVOILUTSequence")
    center, width = _first(shown, "WindowCenter"), _first(shown, "WindowWidth")
    window: Window | None = None
    voi: Curve | None = None
    if shown.get("VOILUTSequence"):
        table = _Table(shown.VOILUTSequence[0], little)
        window, voi = Window.between(table.first, table.first + len(table.entries) - 1), table.share
    elif center is not None and width is not None and width > 0:
        function = shown.get("VOILUTFunction") or "LINEAR"
        window = Window(center - 0.5, width - 1) if function == "LINEAR" else Window(center, width)
        if function == "SIGMOID":
            voi = lambda values: (1 + np.tanh(2 * (values - center) / width)) / 2  # noqa: E731
    elif stored.dtype == np.uint8 and header.BitsStored == 8:
        values = modality(np.arange(256.0))
        window = Window.between(values.min(), values.max())

    # INVERSE beside MONOCHROME1 states the same inversion again; it does not undo it.
    inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
    return Frame(stored, window, modality, voi, inverted)


def _first(item: Dataset, keyword: str) -> float | None:
    value = item.get(keyword)
    return None if value in (None, "") else float(np.ravel(value)[0])


class _Table:
    """A modality or VOI LUT. pydicom's own wraps round on 8-bit tables with more than 256 entries."""

    def __init__(self, item: Dataset, little_endian: bool) -> None:
        count, self.first, bits = item.LUTDescriptor
        data = item.LUTData
        if isinstance(data, bytes):
            packed = len(data) < 2 * (count or 65_536)
            data = np.frombuffer(data, "u1" if packed else "<u2" if little_endian else ">u2")
        self.entries = np.array(data, np.float64, ndmin=1)[: count or 65_536]
        self.white = max(2.0**bits - 1, self.entries.max())

    def __call__(self, values: Floats) -> Floats:
        return np.interp(values, self.first + np.arange(len(self.entries)), self.entries)

    def share(self, values: Floats) -> Floats:
        return self(values) / float(self.white)
