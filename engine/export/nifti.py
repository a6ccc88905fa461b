"""Masks as NIfTI volumes."""

# mypy: allow-untyped-calls

from collections.abc import Iterator

import nibabel
import numpy as np

from engine.arrays import Bools, Floats
from engine.export.geometry import Plane, stacking

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MAX_MISPLACEMENT = 0.05  # of the step between slices; headers round their positions


def volumes(
    masks: dict[int, Bools], planes: list[Plane], description: str
) -> Iterator[tuple[list[int], nibabel.Nifti1Image]]:
    """One volume of the whole image with the slices that it holds, or one per slice if no grid fits them."""
    order = stacking(planes) or list(range(len(planes)))
    if (affine := _affine([planes[i] for i in order])) is not None:
        empty = np.zeros_like(next(iter(masks.values())))
        yield list(masks), _volume([masks.get(i, empty) for i in order], affine, description)
    else:
        for index, mask in masks.items():
            yield from (([index], volume) for _, volume in volumes({0: mask}, [planes[index]], description))


def _affine(planes: list[Plane]) -> Floats | None:
    """From (column, row, slice) to patient coordinates. An image with no place keeps its pixel spacing."""
    first, affine = planes[0], np.eye(4)
    axes = np.eye(2, 3) if first.axes is None else first.axes
    affine[:3, :2] = axes.T * (1 if first.spacing_mm is None else first.spacing_mm[::-1])
    affine[:3, 2] = np.cross(*axes) * (first.thickness_mm or 1)
    if all(plane.position_mm is None for plane in planes):
        return affine
    if not stacking(planes):
        return None
    positions = np.array([plane.position_mm for plane in planes])
    affine[:3, 3] = positions[0]
    if len(planes) > 1:
        affine[:3, 2] = step = (positions[-1] - positions[0]) / (len(planes) - 1)
        even = positions[0] + np.outer(np.arange(len(planes)), step)
        if np.abs(positions - even).max() > MAX_MISPLACEMENT * np.linalg.norm(step):
            return None
    return affine


def _volume(slices: list[Bools], affine: Floats, description: str) -> nibabel.Nifti1Image:
    volume = nibabel.Nifti1Image(np.stack(slices).view(np.uint8).T, LPS_TO_RAS @ affine)
    volume.set_sform(volume.affine, "scanner")
    # A qform cannot hold the shear of a tilted gantry; without one, readers take the sform.
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    if np.allclose(directions.T @ directions, np.eye(3), atol=1e-3):
        volume.set_qform(volume.affine, "scanner")
    volume.header.set_xyzt_units("mm")
    volume.header["descrip"] = description
    return volume
