"""Where an image's slices lie in the patient: the numbers of its DICOM headers, and none of their text."""

from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset

from engine.arrays import Floats
from engine.images import Image
from engine.images.dicom import Dicom, attributes


class Plane(NamedTuple):
    """One slice. Vectors are in DICOM's patient coordinates: mm towards the left, back and head."""

    header: Dataset  # empty for PNG and JPEG
    frame: int | None = None  # in a file with several
    spacing_mm: Floats | None = None  # between rows, between columns
    thickness_mm: float | None = None
    position_mm: Floats | None = None  # the centre of the top left pixel
    axes: Floats | None = None  # (2, 3): along a row, down a column; None wherever the position is


def planes(image: Image) -> list[Plane]:
    if not isinstance(image, Dicom):
        return [Plane(Dataset())]
    if len(image.headers) == image.n_slices:
        return [_plane(header, None) for header in image.headers]
    return [_plane(image.headers[0], frame) for frame in range(image.n_slices)]


def _plane(header: Dataset, frame: int | None) -> Plane:
    measures, place, orientation = (
        attributes(header, frame or 0, f"{group}Sequence")
        for group in ("PixelMeasures", "PlanePosition", "PlaneOrientation")
    )
    spacing = _numbers(measures.get("PixelSpacing") or header.get("ImagerPixelSpacing"), 2)
    spacing = spacing if spacing is not None and spacing.min() > 0 else None
    plane = Plane(header, frame, spacing, abs(float(measures.get("SliceThickness") or 0)) or None)
    position = _numbers(place.get("ImagePositionPatient"), 3)
    axes = _numbers(orientation.get("ImageOrientationPatient"), 6)
    one_for_all = frame is not None and place is header  # which places only the first frame
    if spacing is None or position is None or axes is None or one_for_all:
        return plane
    return plane._replace(position_mm=position, axes=axes.reshape(2, 3))


def _numbers(value: Any, count: int) -> Floats | None:
    numbers = np.array(value or [], np.float64, ndmin=1)
    return numbers if len(numbers) == count and np.isfinite(numbers).all() else None


def stacking(planes: list[Plane]) -> list[int] | None:
    """The order of slices along their normal, if they are parallel, alike and each at a place of its own."""
    first, depths = planes[0], []
    for plane in planes:
        if plane.position_mm is None or plane.axes is None or first.axes is None:
            return None
        if np.abs(plane.axes - first.axes).max() > 1e-3 or not np.allclose(
            np.asarray(plane.spacing_mm), np.asarray(first.spacing_mm), rtol=1e-3
        ):
            return None
        depths.append(plane.position_mm @ np.cross(*first.axes))
    order: list[int] = np.argsort(depths).tolist()
    return order if (np.diff(np.sort(depths)) > 1e-3).all() else None
